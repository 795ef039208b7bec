"""A job as it is stored. The record is the truth; messages only say that it is worth a look."""

import secrets
from typing import Any

from pydantic import BaseModel, Field

from greenfly.schemas.replies import ENDED, ProblemDetails, Progress, Status

FORMAT_VERSION = 1

# A job of a lower tier interrupts one of a higher tier between two steps.
PREDICTION, SHORT, MEDIUM, LONG = range(4)
TIER_SPAN = 1e10
_SHORT_GRADIENTS, _MEDIUM_GRADIENTS = 50, 500
# A job's deadline is its arrival plus this, by tier. The earliest goes first, so long jobs wait but never starve.
DEADLINE_SECONDS = (0, 1, 10, 60)
WAIT_AND_RUN_BUCKETS = (0.01, 0.05, 0.25, 1, 5, 30, 120, 900, 3600, float("inf"))


def tier_of(gradients: float) -> int:
    return SHORT if gradients <= _SHORT_GRADIENTS else MEDIUM if gradients <= _MEDIUM_GRADIENTS else LONG


def new_id() -> str:
    return secrets.token_hex(16)


class Record(BaseModel):
    version: int = FORMAT_VERSION
    id: str = Field(default_factory=new_id)
    kind: str  # One of `kinds.KINDS`.
    owner: str
    request: dict[str, Any]
    name: str | None = None  # The upload's.
    sent: dict[str, str] | None = None  # The fields before defaults were filled in.
    attached: list[str] = []  # The further images that came with it.
    tier: int
    batch_key: str | None = None  # Jobs with the same key can run as one batch.
    retry_key: str | None = None
    fingerprint: str | None = None  # Of the request, to catch a retry key used for another.
    models: dict[str, str | None] = {}  # Those that it needs, each with the fingerprint that it is tied to, if any.

    status: Status = "queued"
    progress: Progress = Progress()
    created_at: float = 0
    started_at: float | None = None
    ended_at: float | None = None
    due_at: float | None = None  # When the lease runs out or, once ended, the job expires; the sweep looks then.
    listed: bool = True

    worker: str | None = None
    lease: str | None = None  # New for each try; it also names the folder of that try's files.
    alone: bool = False  # Whether a crash now could be no other job's doing.
    crashes: int = 0
    lost_leases: int = 0
    blamed: str | None = None  # The last of them.
    unserved_since: float | None = None  # While workers run, and none of them can take it.
    notice: str | None = None  # Why that is.

    parent: str | None = None  # A shard's evaluation.
    shards: int = 0
    shard_tier: int = LONG
    waiting: bool = False  # For its shards; no worker may take it yet.

    result: dict[str, Any] | None = None
    error: ProblemDetails | None = None

    @property
    def ended(self) -> bool:
        return self.status in ENDED

    @property
    def model(self) -> str:
        return str(self.request["model"])

    @property
    def folder(self) -> str:
        return self.parent or self.id

    @property
    def output_folder(self) -> str:
        return f"{self.folder}/{self.lease}"

    def indexes(self) -> dict[str, float]:
        """Returns the sorted indexes that list this record, with its score in each."""
        created = self.created_at
        scores = {
            "due": self.due_at,
            f"owner:{self.owner}": created if self.listed else None,
            f"retry:{self.retry_key}": created if self.retry_key else None,
            f"shards:{self.parent}": created if self.parent else None,
        }
        if not (self.ended or self.parent):
            scores |= {"active": created, f"active:{self.owner}": created, "unserved": self.unserved_since}
        if self.status == "queued" and not self.waiting:
            scores |= {
                "queued": created + DEADLINE_SECONDS[self.tier],
                "queued-by-tier": created + TIER_SPAN * self.tier,
                f"batch:{self.batch_key}": created if self.batch_key else None,
            }
        if self.status == "running" and self.worker:
            scores |= {"running": created, f"held:{self.worker}": created}
        return {index: score for index, score in scores.items() if score is not None}

    def tallies_since(self, earlier: "Record | None") -> dict[str, float]:
        """Returns what to add to the service's counters when this record replaces `earlier`."""
        if earlier is None or earlier.ended or self.ended_at is None:
            return {}
        tallies = {f"ended:{self.kind}:{self.status}": 1.0}
        if self.started_at is not None and not self.parent:
            spans = {"wait": self.started_at - self.created_at, "run": self.ended_at - self.started_at}
            for name, seconds in spans.items():
                bucket = next(bound for bound in WAIT_AND_RUN_BUCKETS if seconds <= bound)
                tallies |= {f"{name}:{bucket}": 1, f"{name}:sum": seconds}
        return tallies

"""An evaluation waits while its shards run as jobs of their own, and is then queued to sum them up."""

from greenfly.jobs.kinds import new_record, request_of
from greenfly.jobs.lifecycle import Changes, Lifecycle
from greenfly.jobs.record import Record
from greenfly.schemas.evaluation_requests import ShardRequest
from greenfly.schemas.replies import Progress

_LOOK_AGAIN_SECONDS = 1
_STAGGER_SECONDS = 5  # Later shards queue as if sent later, so two evaluations take turns.


def gather(jobs: Lifecycle, evaluation_id: str) -> None:
    """Brings an evaluation into line with its shards. It is safe to repeat, and to be cut short."""
    store = jobs.backend.store
    evaluation = store.get(evaluation_id)
    if evaluation is None or evaluation.ended:
        jobs.remove_shards(evaluation_id)
        return
    if not evaluation.waiting:
        return
    shards = store.scan(f"shards:{evaluation_id}")
    for index in sorted(set(range(evaluation.shards)) - {request_of(shard).index for shard in shards}):
        _add_shard(jobs, evaluation, index)

    done = sum(shard.progress.done for shard in shards)
    changes: Changes = {"progress": Progress(done=done, total=evaluation.progress.total)}
    if failed := next((shard for shard in shards if shard.status == "failed"), None):
        changes = jobs.ending("failed") | {"error": failed.error, "waiting": False}
    elif sum(shard.status == "done" for shard in shards) == evaluation.shards:
        changes |= {"status": "queued", "waiting": False, "due_at": None}
    else:
        changes["due_at"] = store.now() + _LOOK_AGAIN_SECONDS
        if evaluation.status == "queued" and any(shard.started_at for shard in shards):
            changes |= {"status": "running", "started_at": store.now()}
    jobs.change(evaluation_id, lambda record: changes if record.waiting and not record.ended else None)
    if failed:
        jobs.remove_shards(evaluation_id)


def _add_shard(jobs: Lifecycle, evaluation: Record, index: int) -> None:
    shard = new_record(
        "shard", evaluation.owner, ShardRequest(model=evaluation.model, index=index), tier=evaluation.shard_tier
    )
    shard.id, shard.parent = f"{evaluation.id}-{index}", evaluation.id
    shard.created_at = evaluation.created_at + index * _STAGGER_SECONDS
    jobs.backend.store.transact(shard.id, lambda existing: existing or shard)
    jobs.backend.signals.wake_worker()

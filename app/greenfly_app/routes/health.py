"""For probes and monitoring."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, product

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from pydantic import BaseModel

from greenfly.errors import StorageFull, Unavailable
from greenfly.file_store import check_disk_room
from greenfly.jobs.kinds import KINDS
from greenfly.jobs.record import WAIT_AND_RUN_BUCKETS
from greenfly.jobs.registry import LOADING
from greenfly.schemas.replies import ENDED
from greenfly_app.context import Service, TheService

router = APIRouter(tags=["health"])


class Health(BaseModel):
    status: str


class Readiness(Health):
    workers: int
    devices: list[str]


@router.get("/healthz")
async def healthz() -> Health:
    """The API process is alive."""
    return Health(status="ok")


@router.get("/readyz")
def readyz(service: TheService) -> Readiness:
    """The stores are reachable and have room, and a worker is ready; 503 with the reason if not."""
    try:
        service.files.check_room()
        check_disk_room(service.settings.data_dir)
        service.store.put_note("probes", "readyz", "")
    except StorageFull as full:
        raise Unavailable(full.detail) from None
    workers = service.registry.workers()
    if not workers:
        raise Unavailable("No worker is running. Start one with `greenfly worker`; jobs wait until then.")
    if not (ready := [worker for worker in workers if worker.ready]):
        states = [state for worker in workers for state in worker.models.values()]
        if LOADING in states or not states:
            raise Unavailable("No worker is ready yet: models are still loading or downloading.")
        raise Unavailable(f"No model could be loaded. {states[0]}")
    return Readiness(status="ready", workers=len(ready), devices=[worker.device for worker in ready])


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(service: TheService) -> Response:
    """For Prometheus. The figures come from the store, so every API process reports the same."""
    return Response(generate_latest(_StoreCollector(service)), media_type=CONTENT_TYPE_LATEST)


@dataclass
class _StoreCollector(Collector):
    service: Service

    def collect(self) -> Iterator[Metric]:
        store, counters = self.service.store, self.service.store.counters()
        yield GaugeMetricFamily("greenfly_queue_depth", "Jobs waiting for a worker.", store.count("queued"))
        yield GaugeMetricFamily("greenfly_jobs_running", "Jobs that a worker holds.", store.count("running"))
        ready = sum(worker.ready for worker in self.service.registry.workers())
        yield GaugeMetricFamily("greenfly_workers_ready", "Workers with their models loaded.", ready)
        outcomes = CounterMetricFamily("greenfly_jobs", "Jobs that have ended.", labels=["kind", "outcome"])
        for kind, outcome in product(KINDS, ENDED):
            outcomes.add_metric([kind, outcome], counters.get(f"ended:{kind}:{outcome}", 0))
        yield outcomes
        for name, meaning in (
            ("wait", "From acceptance to the last start."),
            ("run", "From the last start to the end."),
        ):
            totals = accumulate(counters.get(f"{name}:{bound}", 0) for bound in WAIT_AND_RUN_BUCKETS)
            buckets = list(zip(map(floatToGoString, WAIT_AND_RUN_BUCKETS), totals, strict=True))
            yield HistogramMetricFamily(
                f"greenfly_job_{name}_seconds", meaning, buckets, counters.get(f"{name}:sum", 0)
            )

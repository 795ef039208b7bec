"""Puts the API together."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version

from fastapi import FastAPI, Response
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.types import Scope

from greenfly.jobs.backend import Backend
from greenfly.jobs.sweep import sweep_until
from greenfly_app.context import Service
from greenfly_app.guard import Guard
from greenfly_app.openapi import document_keys
from greenfly_app.problems import DOCUMENTED, serve_errors_as_problems
from greenfly_app.routes import attack, catalogue, comparisons, evaluations, health, jobs, page


class _PageFiles(StaticFiles):
    """Browsers must ask again each time, or an upgrade would leave them with a mix of old and new scripts."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        (response := await super().get_response(path, scope)).headers["Cache-Control"] = "no-cache"
        return response


def create_app(backend: Backend) -> FastAPI:
    service = Service(backend)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        loop, stop = asyncio.get_running_loop(), threading.Event()

        def on_change(job_id: str) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(service.waiters.notify, job_id)

        threading.Thread(target=backend.signals.listen, args=[on_change], daemon=True).start()
        threading.Thread(target=sweep_until, args=[stop, service.jobs], daemon=True).start()
        yield
        stop.set()

    app = FastAPIOffline(
        title="Greenfly",
        summary="Adversarial examples as a service. Every reply is true of the file that it returns.",
        version=version("greenfly"),
        lifespan=lifespan,
        responses=DOCUMENTED,
        docs_url=None,
        redoc_url=None,
        static_url="/static/docs",
    )
    app.state.service = service
    app.add_middleware(Guard, settings=backend.settings)
    serve_errors_as_problems(app)
    for resource in (attack, evaluations, comparisons, jobs, catalogue, health, page):
        app.include_router(resource.router)
    app.mount("/static/page", _PageFiles(directory=page.FOLDER))
    document_keys(app)
    return app

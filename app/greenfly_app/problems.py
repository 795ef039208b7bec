"""Every error is served as application/problem+json."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from greenfly.errors import GreenflyError
from greenfly.schemas.replies import ProblemDetails

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "2"}}

DOCUMENTED: dict[int | str, dict[str, Any]] = {
    status: {"description": description, "content": {MEDIA_TYPE: {"schema": ProblemDetails.model_json_schema()}}}
    for status, description in {
        "4XX": "The request was refused; `detail` says what to change.",
        "5XX": "The store, a model or the disk is not available; 503 comes with Retry-After.",
    }.items()
}


def problem_response(problem: ProblemDetails, headers: dict[str, str] | None = None) -> Response:
    headers = _HEADERS.get(problem.status, {}) | (headers or {})
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)


def serve_errors_as_problems(app: FastAPI) -> None:
    @app.exception_handler(GreenflyError)
    async def ours(request: Request, error: GreenflyError) -> Response:
        return problem_response(ProblemDetails.from_error(error))

    @app.exception_handler(HTTPException)
    async def routing(request: Request, error: HTTPException) -> Response:
        details = {
            404: "There is nothing at this address; /docs lists the routes.",
            405: f"This address does not take {request.method}; /docs lists the routes.",
        }
        problem = ProblemDetails.of(error.status_code, details.get(error.status_code, error.detail))
        return problem_response(problem, dict(error.headers or {}))

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        name = str(first["loc"][-1])
        return problem_response(ProblemDetails.of(422, f"{name}: {first['msg']}.", name))

    @app.exception_handler(ClientDisconnect)
    async def cut_short(request: Request, error: ClientDisconnect) -> Response:
        return problem_response(ProblemDetails.of(400, "The upload was cut short. Send it again."))

    @app.exception_handler(Exception)
    async def unexpected(request: Request, error: Exception) -> Response:
        return problem_response(ProblemDetails.of(500, "Greenfly met an unexpected error; see the server's log."))

"""Checks that come before a request's body is read: its Host, its Origin, its key and its size."""

import hashlib
import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from greenfly.errors import Forbidden, GreenflyError, TooLarge, Unauthorized
from greenfly.jobs.lifecycle import ANONYMOUS
from greenfly.schemas.replies import ProblemDetails
from greenfly.settings import MEGABYTE, Settings
from greenfly_app.problems import problem_response

_LOOPBACK_NAMES = {"localhost", "127.0.0.1", "::1"}
_OPEN_PATHS = {"/", "/docs", "/openapi.json", "/healthz", "/readyz"}
_OPEN_FOLDER = "/static/"
_FIELDS_ALLOWANCE = 64 * 1024  # The other fields and the multipart framing.


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings
        self._hosts = _LOOPBACK_NAMES | {_host_name(host) for host in settings.allowed_hosts}
        self._key_digests = [_digest(key.encode()) for key in settings.api_keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers, received = Headers(scope=scope), 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            self._check_size(scope, received)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update({"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"})
            await send(message)

        try:
            self._check_host_and_origin(scope, headers)
            if _route(scope) not in _OPEN_PATHS and not _route(scope).startswith(_OPEN_FOLDER):
                scope["owner"] = self._identify(headers)
            self._check_size(scope, int(headers.get("content-length", 0)))
        except GreenflyError as error:
            await problem_response(ProblemDetails.from_error(error))(scope, receive, send_with_headers)
        else:
            await self._app(scope, receive_within_limit, send_with_headers)

    def _check_host_and_origin(self, scope: Scope, headers: Headers) -> None:
        """Any web site can post a form to localhost, or point its own name at it."""
        host, own_address = headers.get("host", "").lower(), (scope.get("server") or [None])[0]
        if _host_name(host) not in {*self._hosts, own_address} - {None}:
            raise Forbidden(
                f"The Host {host[:80]!r} is not this server's. Its operator can add it to GREENFLY_ALLOWED_HOSTS."
            )
        origin = headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise Forbidden(f"Requests from the Origin {origin[:80]!r} are refused. Use this server's own pages.")

    def _identify(self, headers: Headers) -> str:
        if not self._key_digests:
            return ANONYMOUS
        scheme, _, key = headers.get("authorization", "").partition(" ")
        offered = _digest(key.strip().encode("latin-1"))
        matches = [hmac.compare_digest(offered, known) for known in self._key_digests]
        if scheme.lower() != "bearer" or not any(matches):
            raise Unauthorized("Send a valid API key, as the header `Authorization: Bearer KEY`.")
        return offered

    def _check_size(self, scope: Scope, size: int) -> None:
        dataset = _route(scope) in ("/evaluations", "/universal")
        limit = self._settings.max_dataset_mb if dataset else self._settings.max_upload_mb
        if size > limit * MEGABYTE + _FIELDS_ALLOWANCE:
            raise TooLarge(
                f"The upload is over the limit of {limit:g} MB. Send a smaller file.", "dataset" if dataset else "image"
            )


def _route(scope: Scope) -> str:
    return str(scope["path"].removeprefix(scope.get("app_root_path", scope["root_path"])))


def _digest(key: bytes) -> str:
    """Equal lengths for the comparison, and an owner's name that does not give the key away."""
    return hashlib.sha256(b"greenfly owner " + key).hexdigest()


def _host_name(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None

"""HTTP to a Greenfly server, with retries. Every request sent through here is safe to repeat."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import httpx

from greenfly.errors import GreenflyError, InvalidInput, Unavailable
from greenfly.schemas.replies import ProblemDetails

_WORTH_RETRYING = (429, 502, 503, 504)
_NO_CONTACT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.UnsupportedProtocol)
_LONGEST_PAUSE_SECONDS = 5
_FIRST_CONTACT_SECONDS = 3  # A server that has never answered is more likely mistyped than restarting.


def error_of(problem: ProblemDetails) -> GreenflyError:
    error = GreenflyError(problem.detail, problem.field)
    error.status = problem.status
    return error


class Transport:
    def __init__(self, url: str, key: str | None, retry_seconds: float) -> None:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        try:
            base = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise InvalidInput(f"{url!r} is not a server's address: {error}.") from None
        self.http = httpx.Client(base_url=base, headers=headers, timeout=httpx.Timeout(120, connect=10))
        self._retry_seconds, self._has_answered = retry_seconds, False

    def json(self, method: str, path: str, **options: Any) -> bytes:
        with self.open(method, path, **options) as response:
            return response.content

    @contextmanager
    def open(self, method: str, path: str, stream: bool = False, **options: Any) -> Iterator[httpx.Response]:
        started, pause = time.monotonic(), 0.1
        while True:
            try:
                response = self.http.send(self.http.build_request(method, path, **options), stream=stream)
            except httpx.TransportError as error:
                server = self.http.base_url.netloc.decode()
                failure: GreenflyError = Unavailable(f"{server} cannot be reached: {error}.")
                self._has_answered |= not isinstance(error, _NO_CONTACT)
            else:
                self._has_answered = True
                if response.is_success:
                    break
                failure = _refusal(response)
                if response.status_code not in _WORTH_RETRYING:
                    raise failure
                if (asked := response.headers.get("Retry-After", "")).isdigit():
                    pause = max(pause, int(asked))
            patience = self._retry_seconds if self._has_answered else min(self._retry_seconds, _FIRST_CONTACT_SECONDS)
            if time.monotonic() + pause - started > patience:
                raise failure
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        with closing(response):
            yield response


def _refusal(response: httpx.Response) -> GreenflyError:
    try:
        return error_of(ProblemDetails.model_validate_json(response.read()))
    except ValueError:  # A proxy's page, say.
        detail = f"The server answered {response.status_code} {response.reason_phrase}. Check its address."
        return error_of(ProblemDetails(title=response.reason_phrase, status=response.status_code, detail=detail))

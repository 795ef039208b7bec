"""Errors whose message tells the user what to change."""


def as_unicode(text: str) -> str:
    """Escapes lone surrogates, which file names and JSON can hold but no reply can be encoded with."""
    return text.encode(errors="backslashreplace").decode()


class GreenflyError(Exception):
    """`status` is the HTTP status it is served with; `field` is the form field at fault, if one is."""

    status = 422

    def __init__(self, detail: str, field: str | None = None) -> None:
        super().__init__(detail)
        self.detail = as_unicode(detail)
        self.field = field


class InvalidInput(GreenflyError):
    pass


class Malformed(GreenflyError):
    status = 400


class Unauthorized(GreenflyError):
    status = 401


class Forbidden(GreenflyError):
    status = 403


class NotFound(GreenflyError):
    status = 404


class TooLarge(GreenflyError):
    status = 413


class UnsupportedFormat(GreenflyError):
    status = 415


class TooManyJobs(GreenflyError):
    status = 429


class Unavailable(GreenflyError):
    status = 503


class StorageFull(GreenflyError):
    status = 507

    def __init__(self, what: str = "disk") -> None:
        super().__init__(f"The server's {what} is full. Delete some jobs, or ask its operator to free space.")

"""The store for several machines."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from greenfly.errors import InvalidInput, StorageFull, Unavailable
from greenfly.jobs.record import Record
from greenfly.jobs.stores.base import Edit, Store, index_changes, parse_record

TIMEOUT_SECONDS = 2
_LEAST_VERSION = (6, 2)  # For ZRANGE with BYSCORE.


def connect(url: str) -> Any:
    """Returns a client that fails at once rather than retrying, so that a request gets its 503 quickly."""
    return redis.Redis.from_url(
        url,
        decode_responses=True,
        socket_timeout=TIMEOUT_SECONDS,
        socket_connect_timeout=TIMEOUT_SECONDS,
        socket_keepalive=True,
        retry=Retry(NoBackoff(), 0),
    )


class RedisStore(Store):
    def __init__(self, url: str) -> None:
        self._client = connect(url)
        # Threads that read the same indexes would only make each other's transactions start over.
        self._index_readers = threading.Lock()

    def check_server(self) -> None:
        """Raises if the server is of a kind that cannot hold the jobs. One that is down may yet come up."""
        with suppress(Unavailable), self._redis() as client:
            server = client.info("server")
            version, mode = str(server["redis_version"]), server.get("redis_mode", server.get("server_mode"))
            if tuple(map(int, version.split(".")[:2])) < _LEAST_VERSION:
                raise InvalidInput(f"GREENFLY_REDIS_URL names Redis {version}. Greenfly needs 6.2 or later.")
            if mode in ("cluster", "sentinel"):
                raise InvalidInput(f"GREENFLY_REDIS_URL names Redis in {mode} mode. Greenfly needs a single server.")

    @contextmanager
    def _redis(self) -> Iterator[Any]:
        try:
            yield self._client
        except (redis.ConnectionError, redis.TimeoutError) as error:
            raise Unavailable("Redis cannot be reached. Try again shortly.") from error
        except redis.RedisError as error:
            if isinstance(error, redis.OutOfMemoryError) or "maxmemory" in str(error):
                raise StorageFull("Redis") from error
            raise Unavailable(f"Redis refuses to work: {str(error)[-200:]}") from error

    def now(self) -> float:
        with self._redis() as client:
            seconds, microseconds = client.time()
        return float(seconds + microseconds / 1e6)

    def get_many(self, job_ids: Sequence[str]) -> list[Record]:
        with self._redis() as client:
            bodies = client.mget([_key("job", job_id) for job_id in job_ids]) if job_ids else []
        return [parse_record(body) for body in bodies if body]

    def transact(self, job_id: str, edit: Edit, reading: Sequence[str] = ()) -> Record | None:
        key = _key("job", job_id)

        def attempt(pipeline: Any) -> Record | None:
            old = parse_record(body) if (body := pipeline.get(key)) else None
            new = edit(old)
            pipeline.multi()
            if new is old:
                return new
            left, scores = index_changes(old, new)
            for index in left:
                pipeline.zrem(_key("index", index), job_id)
            for index, score in scores.items():
                pipeline.zadd(_key("index", index), {job_id: score})
            if new is None:
                pipeline.delete(key)
            else:
                pipeline.set(key, new.model_dump_json())
                for name, amount in new.tallies_since(old).items():
                    pipeline.hincrbyfloat(_key("counters"), name, amount)
            return new

        watched = [key, *(_key("index", index) for index in reading)]
        with self._redis() as client, self._index_readers if reading else threading.Lock():
            result: Record | None = client.transaction(attempt, *watched, value_from_callable=True)
            return result

    def remove(self, job_id: str) -> None:
        try:
            self.transact(job_id, lambda _: None)
        except StorageFull:  # A full Redis refuses any transaction, but not these commands by themselves.
            with self._redis() as client:
                for index in index_changes(self.get(job_id), None)[0]:
                    client.zrem(_key("index", index), job_id)
                client.delete(_key("job", job_id))

    def scan_ids(self, index: str, below: float, offset: int, limit: int, descending: bool) -> list[str]:
        start, end = (f"({below}", "-inf") if descending else ("-inf", f"({below}")
        with self._redis() as client:
            return list(
                client.zrange(_key("index", index), start, end, descending, byscore=True, offset=offset, num=limit)
            )

    def count(self, index: str) -> int:
        with self._redis() as client:
            return int(client.zcard(_key("index", index)))

    def counters(self) -> dict[str, float]:
        with self._redis() as client:
            return {name: float(value) for name, value in client.hgetall(_key("counters")).items()}

    def put_note(self, topic: str, name: str, text: str | None) -> None:
        with self._redis() as client:
            if text is None:
                client.hdel(_key("notes", topic), name)
            else:
                client.hset(_key("notes", topic), name, text)

    def notes(self, topic: str) -> dict[str, str]:
        with self._redis() as client:
            return dict(client.hgetall(_key("notes", topic)))


def _key(*parts: str) -> str:
    return ":".join(["greenfly", *parts])

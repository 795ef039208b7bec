"""The parts that the API and the workers share, chosen by the settings."""

from dataclasses import dataclass
from typing import Self

from greenfly.file_store import FileStore
from greenfly.jobs.signals import Signals
from greenfly.jobs.stores.base import Store
from greenfly.jobs.stores.sqlite import SqliteStore
from greenfly.settings import Settings


@dataclass(frozen=True)
class Backend:
    settings: Settings
    store: Store
    files: FileStore
    signals: Signals

    @classmethod
    def open(cls, settings: Settings, local_signals: Signals | None = None) -> Self:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        files = FileStore(settings.files_url or str(settings.data_dir / "files"))
        if local_signals:
            return cls(settings, SqliteStore(settings.data_dir / "jobs.sqlite"), files, local_signals)
        # Imported here, as they add a quarter of a second to every start.
        from greenfly.jobs.broker import BrokerSignals
        from greenfly.jobs.stores.redis import RedisStore

        assert settings.redis_url
        (store := RedisStore(settings.redis_url)).check_server()
        return cls(settings, store, files, BrokerSignals(settings.redis_url))

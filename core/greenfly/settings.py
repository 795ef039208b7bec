"""Settings, each read from the environment variable GREENFLY_<NAME>."""

from pathlib import Path
from typing import Annotated

from platformdirs import user_data_path
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from greenfly.errors import InvalidInput

MEGABYTE = 2**20
DAY = 24 * 3600
DEFAULT_MAX_MEGAPIXELS = 128


def split_commas(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


CommaSeparated = Annotated[list[str], NoDecode, BeforeValidator(split_commas)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="GREENFLY_", env_ignore_empty=True, hide_input_in_errors=True)

    data_dir: Path = Field(default_factory=lambda: user_data_path("greenfly"))
    files_url: str | None = Field(default=None, repr=False)
    redis_url: str | None = Field(default=None, pattern=r"^rediss?://", repr=False)
    device: str = "auto"
    batch_size: PositiveInt | None = None
    models: Path | None = None
    model_memory_mb: PositiveFloat = 4096

    api_keys: CommaSeparated = Field(default=[], repr=False)
    allow_no_keys: bool = False
    allowed_hosts: CommaSeparated = []
    root_path: Annotated[str, Field(pattern=r"^(/[\w.~-]+)*$"), BeforeValidator(lambda path: path.rstrip("/"))] = ""

    max_upload_mb: PositiveFloat = 64
    max_megapixels: PositiveFloat = DEFAULT_MAX_MEGAPIXELS
    max_original_megapixels: PositiveFloat = 64
    max_dataset_mb: PositiveFloat = 8192
    max_dataset_files: PositiveInt = 200_000
    max_queue_depth: PositiveInt = 10_000
    max_jobs_per_key: PositiveInt = 2_500
    max_gradients: PositiveInt = 500_000
    max_job_seconds: PositiveFloat = DAY
    unserved_seconds: PositiveFloat = 3600
    job_ttl_seconds: PositiveFloat = 7 * DAY
    lease_seconds: float = Field(default=10, ge=1)


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise InvalidInput(f"GREENFLY_{str(error['loc'][0]).upper()}: {error['msg']}.") from None

"""The operator's own models, from the TOML file that GREENFLY_MODELS names."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, model_validator

from greenfly.descriptions import Decoding, Interpolation, Sides
from greenfly.errors import InvalidInput
from greenfly.schemas.builtin import BUILTIN_MODELS
from greenfly.schemas.parameters import AnyCase
from greenfly.schemas.requests import tidy_fields, validate

FORMAT_VERSION = 1
_SOURCES = ("timm", "torchvision", "huggingface", "architecture", "export", "function")

Side = Annotated[int, Field(ge=1, le=4096)]
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class ModelEntry(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    timm: str | None = None
    torchvision: Annotated[str | None, AnyCase] = None
    huggingface: str | None = None
    architecture: Annotated[Literal["inception_v3", "flower_cnn", "mnist_cnn", "cifar10_cnn"] | None, AnyCase] = None
    export: Path | None = None
    function: str | None = Field(default=None, pattern=r"^[\w.]+:[\w.]+$")
    weights: Path | None = None

    summary: str | None = None
    classes: list[str] | Path | None = None
    size: Side | tuple[Side, Side] | None = None
    resize: Sides | None = None
    always_resize: bool | None = None
    decoding: Annotated[Decoding | None, AnyCase] = None
    channels: Literal[1, 3] | None = None
    interpolation: Annotated[Interpolation | None, AnyCase] = None
    mean: Annotated[list[float] | None, OneOrMore] = None
    std: Annotated[list[PositiveFloat] | None, OneOrMore] = None
    defaults: dict[str, dict[str, Any]] = {}

    _folder: Path = Path()

    @model_validator(mode="after")
    def _be_complete(self) -> Self:
        if sum(getattr(self, source) is not None for source in _SOURCES) != 1:
            raise InvalidInput(f"give exactly one of {', '.join(_SOURCES)}.")
        if self.architecture and not self.weights:
            raise InvalidInput("an architecture needs weights; random ones are never served.")
        if self.function and not (self.size or isinstance(self.resize, tuple)):
            raise InvalidInput("a function needs size, the side of its input in pixels or [height, width].")
        if self.export and self.weights:
            raise InvalidInput("an export holds its own weights; remove weights.")
        if (self.mean is None) != (self.std is None):
            raise InvalidInput("give both mean and std, or neither.")
        if self.mean and self.std and not {len(self.mean), len(self.std)} <= {1, 3}:
            raise InvalidInput("mean and std should each be one number, or three for red, green and blue.")
        return self

    def locate(self, path: Path) -> Path:
        return self._folder / path.expanduser()


def read_model_list(path: Path | None) -> dict[str, ModelEntry]:
    if path is None:
        return {}
    try:
        document = tidy_fields(tomllib.loads(path.read_text("utf-8-sig")).items())
    except (OSError, ValueError) as error:
        raise InvalidInput(f"GREENFLY_MODELS: {path} cannot be read as UTF-8 TOML: {error}") from None
    if (version := document.pop("version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InvalidInput(f"{path} has version {version!r}, and this Greenfly reads version {FORMAT_VERSION}.")
    tables = document.pop("models", {})
    if document or not isinstance(tables, dict):
        raise InvalidInput(f"{path} should hold only [models.NAME] tables, not {next(iter(document), 'a list')!r}.")
    entries: dict[str, ModelEntry] = {}
    for typed_name, table in tables.items():
        name = typed_name.strip().lower()
        try:
            if not re.fullmatch(r"\w[\w.-]{0,63}", name):
                raise InvalidInput("a name may hold only letters, digits, '_', '-' and '.'.")
            if name in BUILTIN_MODELS or name in entries:
                raise InvalidInput("that name is taken; choose another.")
            if not isinstance(table, dict):
                raise InvalidInput('this should be a table, with a line such as timm = "resnet18.a1_in1k".')
            entries[name] = validate(ModelEntry, tidy_fields(table.items()), "a model")
        except InvalidInput as error:
            raise InvalidInput(f"{path}, [models.{typed_name}]: {error.detail}") from None
        entries[name]._folder = path.absolute().parent
    return entries

import pytest

from greenfly.settings import Settings
from greenfly_models.cache import ModelCache


@pytest.fixture
def listed(tmp_path):
    """Returns the models of a list that has this one entry, as `mine`."""

    def listed(entry):
        (tmp_path / "models.toml").write_text(f"[models.Mine]\n{entry}", encoding="utf-8-sig")
        return ModelCache(Settings(models=tmp_path / "models.toml", device="cpu"))

    return listed


@pytest.fixture
def serve(listed):
    return lambda entry: listed(entry).get("mine")

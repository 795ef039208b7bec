import pytest

from greenfly.schemas.parameters import Auto


@pytest.fixture
def short_auto(monkeypatch):
    """All four stages still run on an image that stands."""
    for name, value in {"steps": 12, "candidates": 3, "queries": 40}.items():
        monkeypatch.setattr(Auto, name, value)

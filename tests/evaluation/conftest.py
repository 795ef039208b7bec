import json

import pytest

from greenfly.schemas.requests import tidy_fields
from greenfly_cli.local import evaluate_here


class Workplace:
    """A model list and a dataset in a folder, evaluated as `greenfly evaluate` does."""

    def __init__(self, path):
        self.path = path
        self.model()

    def model(self, more="", function="Greys", size=8):
        self.write(
            {"models.toml": f'[models.mine]\nfunction = "tests.support.greys:{function}"\nsize = {size}\n{more}'}
        )

    def write(self, files):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def evaluate(self, attacks=("fgsm",), output="out", watch=lambda done, total: None, **fields):
        fields = tidy_fields(fields.items()) | {"model": "mine", "attacks": json.dumps(attacks)}
        return evaluate_here(self.path / "set", None, fields, self.path / output, watch)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.setenv("GREENFLY_MODELS", str(tmp_path / "models.toml"))
    return Workplace(tmp_path)

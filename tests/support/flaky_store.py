"""A file store, as `flaky://FOLDER`, on which reading a dataset fails while the file `FOLDER/../outage` exists."""

from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileOpener, LocalFileSystem


class FlakyFile(LocalFileOpener):
    def read(self, *arguments):
        if self.path.endswith("dataset.zip") and (Path(self.path).parents[2] / "outage").exists():
            raise ConnectionError("the store is away")
        return super().read(*arguments)


class FlakyStore(LocalFileSystem):
    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("flaky://"))

    def _open(self, path, mode="rb", **options):
        return FlakyFile(self._strip_protocol(path), mode, fs=self)


fsspec.register_implementation("flaky", FlakyStore)

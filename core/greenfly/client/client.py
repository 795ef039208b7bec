"""The calls that a program makes to a Greenfly server."""

import json
import math
import os
import secrets
import tempfile
import time
import zipfile
from base64 import b64decode
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import IO, Any, Self

from PIL import Image

from greenfly.client.example import Example
from greenfly.client.transport import Transport, error_of
from greenfly.datasets.files import Folder, is_read
from greenfly.descriptions import ModelDescription
from greenfly.errors import GreenflyError, as_unicode
from greenfly.imaging.photos import decoded
from greenfly.imaging.pixels import as_pixels, encode_png
from greenfly.imaging.preprocessing import preprocess
from greenfly.schemas.comparisons import Comparison
from greenfly.schemas.evaluation_results import EvaluationResult
from greenfly.schemas.parameters import plain_name
from greenfly.schemas.replies import ADVERSARIAL_JPEG, ENDED, AttackResult, Job, Prediction, Predictions
from greenfly.schemas.requests import PredictFields, tidy_fields, validate
from greenfly.schemas.universal import UniversalResult

Photo = str | os.PathLike[str] | bytes | Image.Image
Value = str | int | float | bool | Sequence[str | int] | None
Watch = Callable[[Job], None]

_WAIT_SECONDS, _WATCHED_WAIT_SECONDS = 30, 1


class Client:
    """Calls a Greenfly server. Each method waits for its result, and raises `GreenflyError` with the server's words."""

    def __init__(self, url: str = "http://127.0.0.1:8000", key: str | None = None, retry_seconds: float = 60) -> None:
        """Connects to `url` with `key`, or else GREENFLY_API_KEY. A busy server is retried for `retry_seconds`."""
        self._transport = Transport(url, key or os.environ.get("GREENFLY_API_KEY"), retry_seconds)
        self._description = cache(self.model)

    def attack(
        self,
        image: Photo,
        *,
        target_image: Photo | None = None,
        mask: Photo | None = None,
        timeout: float = math.inf,
        watch: Watch | None = None,
        **fields: Value,
    ) -> Example:
        """Attacks one photo, and returns the example with its files.

        Args:
            image: A path, the bytes of a file or a PIL image.
            target_image: An image of the target class, given likewise, from which a targeted `decision` starts.
            mask: An image of the photo's shape, given likewise. Only what is white in it may change.
            timeout: Seconds after which the job is cancelled and `TimeoutError` is raised.
            watch: Called with the job about once a second until it ends.
            **fields: Those of POST /attack, such as model="flower_cnn", attack="pgd" or epsilon="8/255".
        """
        photos, whole = {"image": image, "target_image": target_image}, mask is not None or bool(fields.get("region"))
        uploads = {name: self._upload(photo, fields, whole) for name, photo in photos.items() if photo is not None}
        if isinstance(mask, Image.Image):
            mask = encode_png(as_pixels(decoded(mask, 16, "upright", background="black")), compress=True)
        uploads |= {} if mask is None else {"mask": self._upload(mask, fields)}
        job = self._run("/attack", uploads, fields, timeout, watch)
        assert isinstance(job.result, AttackResult)
        files = {name: b64decode(uri.partition(",")[2]) for name, uri in (job.result.images or {}).items()}
        return Example(job, {ADVERSARIAL_JPEG if name == "jpeg" else f"{name}.png": files[name] for name in files})

    def predict(self, image: Photo, **fields: Value) -> list[Prediction]:
        """Returns the top five classes for `image`, which is as in `attack`. `fields` are those of POST /predict."""
        files = {"image": self._upload(image, fields)}
        reply = self._transport.json("POST", "/predict", files=files, data=_form(fields))
        return Predictions.model_validate_json(reply).predictions

    def evaluate(
        self,
        dataset: str | os.PathLike[str] | Folder,
        attacks: Sequence[str | Mapping[str, Any]] | None = None,
        *,
        labels: str | os.PathLike[str] | None = None,
        timeout: float = math.inf,
        watch: Watch | None = None,
        **fields: Value,
    ) -> EvaluationResult:
        """Runs attacks over a dataset, and returns the figures. Fetch the result's `files` with `download`.

        Args:
            dataset: A ZIP or a folder of images.
            attacks: Names, or mappings of the fields of POST /attack.
            labels: A table of files and labels, if the dataset does not hold one.
            timeout, watch: As in `attack`.
            **fields: The other fields of POST /evaluations, such as model="flower_cnn" or limit=100.
        """
        listed = attacks if attacks is None or isinstance(attacks, str) else json.dumps(attacks)
        job = self._run_on_dataset("/evaluations", dataset, labels, fields | {"attacks": listed}, timeout, watch)
        assert isinstance(job.result, EvaluationResult)
        return job.result

    def universal(
        self,
        dataset: str | os.PathLike[str] | Folder,
        *,
        labels: str | os.PathLike[str] | None = None,
        timeout: float = math.inf,
        watch: Watch | None = None,
        **fields: Value,
    ) -> UniversalResult:
        """Fits one sticker or perturbation on part of a dataset. It is as `evaluate`, with POST /universal's fields."""
        job = self._run_on_dataset("/universal", dataset, labels, fields, timeout, watch)
        assert isinstance(job.result, UniversalResult)
        return job.result

    def compare(self, a: str | EvaluationResult, b: str | EvaluationResult) -> Comparison:
        """Says which of two evaluations on this server, `a` or `b`, shows the more robust model.

        Each is a job's id, or the result that `evaluate` returned.
        """
        ids = [each if isinstance(each, str) else each.files["report.html"].split("/")[-2] for each in (a, b)]
        return Comparison.model_validate_json(
            self._transport.json("GET", "/comparisons", params={"a": ids[0], "b": ids[1]})
        )

    def download(self, link: str, path: str | os.PathLike[str]) -> None:
        """Writes the file at `link`, one of a result's `files`, to `path`. It appears only once it is whole."""
        partial = Path(f"{os.fspath(path)}.partial")
        route = link[max(link.rfind("/jobs/"), 0) :]  # The server's address has any sub-path already.
        with self._transport.open("GET", route, stream=True) as response, partial.open("wb") as file:
            file.writelines(response.iter_bytes())
        partial.replace(path)

    def model(self, name: str) -> ModelDescription:
        """Returns the input size, classes and attack defaults of the served model of that `name`."""
        described = json.loads(self._transport.json("GET", f"/models/{name}"))
        if "input" not in described:
            raise GreenflyError(described["error"] or f"{name} is still loading. Try again shortly.", "model")
        return ModelDescription.model_validate(described)

    def job(self, job_id: str, wait: int = 0) -> Job:
        """Returns the job with that `job_id`, after waiting up to `wait` seconds for it to end."""
        return self._job("GET", f"/jobs/{job_id}", headers={"Prefer": f"wait={wait}"})

    def cancel(self, job_id: str) -> Job:
        """Stops the job with that `job_id`, and returns it."""
        return self._job("POST", f"/jobs/{job_id}/cancel")

    def close(self) -> None:
        """Closes the connections, as leaving a `with` block does."""
        self._transport.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _job(self, method: str, path: str, **options: Any) -> Job:
        return Job.model_validate_json(self._transport.json(method, path, **options))

    def _upload(self, image: Photo, fields: Mapping[str, Value], whole: bool = False) -> bytes:
        if not isinstance(image, Image.Image):
            return image if isinstance(image, bytes) else Path(image).read_bytes()
        shared = validate(PredictFields, tidy_fields((name, fields.get(name)) for name in ("model", "bit_depth")))
        spec = self._description(shared.model).input
        photo = decoded(image, shared.bit_depth, spec.decoding)
        if whole or plain_name(fields.get("resolution")) == "original" or spec.always_resize:
            return encode_png(as_pixels(photo))
        # Far quicker than encoding all of it, and the server would do the same.
        return encode_png(preprocess(photo, spec))

    def _run_on_dataset(
        self,
        path: str,
        dataset: str | os.PathLike[str] | Folder,
        labels: str | os.PathLike[str] | None,
        fields: Mapping[str, Value],
        timeout: float,
        watch: Watch | None,
    ) -> Job:
        if not isinstance(dataset, Folder) and Path(dataset).is_dir():
            dataset = Folder(Path(dataset))
        name = dataset.own_name if isinstance(dataset, Folder) else as_unicode(Path(dataset).name)
        with ExitStack() as opened:
            upload = _zipped(dataset) if isinstance(dataset, Folder) else Path(dataset).open("rb")  # noqa: SIM115
            files: dict[str, Any] = {"dataset": (name or "dataset", opened.enter_context(upload))}
            files |= {"labels": Path(labels).read_bytes()} if labels else {}
            return self._run(path, files, fields, timeout, watch)

    def _run(
        self, path: str, files: Mapping[str, Any], fields: Mapping[str, Value], timeout: float, watch: Watch | None
    ) -> Job:
        deadline = time.monotonic() + timeout

        def wait() -> int:
            longest = _WATCHED_WAIT_SECONDS if watch else _WAIT_SECONDS
            return math.ceil(max(min(longest, deadline - time.monotonic()), 0))

        # With the key, a retry gets the same job. The first wait is short, so that there is soon an id to cancel.
        headers = {"Idempotency-Key": secrets.token_hex(16), "Prefer": f"wait={min(wait(), _WATCHED_WAIT_SECONDS)}"}
        job = self._job("POST", path, files=files, data=_form(fields), headers=headers)
        try:
            while job.status not in ENDED:
                if watch:
                    watch(job)
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"Job {job.id} had not ended after {timeout:g} s, and was cancelled.")
                job = self.job(job.id, wait())
        except (KeyboardInterrupt, TimeoutError):
            self.cancel(job.id)
            raise
        if job.status != "done":
            raise error_of(job.error) if job.error else GreenflyError(f"Job {job.id} was cancelled.")
        return job


def _form(fields: Mapping[str, Value]) -> dict[str, str]:
    given = {name: value for name, value in fields.items() if value is not None}
    return {
        name: ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        for name, value in given.items()
    }


def _zipped(folder: Folder) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        for name in folder.names:
            path, stored_as = folder.paths[name], f"{folder.own_name or 'dataset'}/{name}"
            # Other files go empty: the server only needs their names, to list them as skipped.
            wanted = is_read(name) and path.exists()
            archive.write(path, stored_as) if wanted else archive.writestr(stored_as, b"")
    return file

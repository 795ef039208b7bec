"""Runs every attack on one shard's images, a batch at a time."""

import zipfile
from collections.abc import Callable, Iterator
from pathlib import PurePath

from greenfly.file_store import FileStore
from greenfly.imaging.attachments import shaped_like
from greenfly.imaging.pixels import Pixels, as_image
from greenfly.imaging.preprocessing import preprocess
from greenfly.schemas.defences import is_random
from greenfly.schemas.evaluation_requests import ListedAttack
from greenfly.schemas.fields import MASK, TARGET_IMAGE
from greenfly.schemas.parameters import Pgd
from greenfly.schemas.replies import ADVERSARIAL, LEAST_SURVIVAL
from greenfly.schemas.requests import AttackRequest
from greenfly.schemas.threats import WEB
from greenfly_attacks.pipeline import run_attack
from greenfly_attacks.predict import predict
from greenfly_attacks.steps import Steps
from greenfly_attacks.verified import Verified
from greenfly_evaluation.preflight import check_setup
from greenfly_evaluation.rows import EXTRA, IMAGES, ROWS, Attempt, Evaluation, Mistake, Row, Trial
from greenfly_evaluation.target_images import TargetImages
from greenfly_models.classifier import Classifier

# Free to change every pixel at will, any working attack fools any model that is not constant.
_UNBOUNDED = Pgd(epsilon=1, steps=20, step_size=0.1, restarts=2, stop_early=True)
_IMAGES_TRIED_UNBOUNDED = 4

Load = Callable[[str], Classifier]
Batch = list[tuple[int, AttackRequest]]  # Each request with its image's place in the chunk.


def run_shard(load: Load, evaluation: Evaluation, index: int, files: FileStore, folder: str) -> Steps[None]:
    """Writes the rows and the successes of shard `index` to `folder` in `files`. `load` gives models by name."""
    images, size = evaluation.manifest.shard(index), load(evaluation.request.model).batch_size
    starts = TargetImages(evaluation, load(evaluation.request.model))
    for _ in check_setup(evaluation, load(evaluation.request.model)) if index == 0 else ():
        yield 0, len(images)
    with (
        files.create(f"{folder}/{ROWS}") as rows,
        files.create(f"{folder}/{IMAGES}") as archive_file,
        zipfile.ZipFile(archive_file, "w") as archive,
    ):
        for start in range(0, len(images), size):
            chunk = _Chunk(load, evaluation, images[start : start + size], archive, starts)
            for _ in chunk.run(try_unbounded=index == start == 0):
                yield start, len(images)
            rows.writelines(f"{row.model_dump_json()}\n".encode() for row in chunk.rows)
    yield len(images), len(images)


class _Chunk:
    def __init__(
        self,
        load: Load,
        evaluation: Evaluation,
        images: list[tuple[str, int | None]],
        archive: zipfile.ZipFile,
        starts: TargetImages,
    ) -> None:
        self._starts = starts
        self._load, self._evaluation, self._request, self._archive = load, evaluation, evaluation.request, archive
        self._class_count, self._labelled = len(evaluation.model.classes), evaluation.manifest.labels != "model"
        self._predictions: dict[tuple[str | None, int], list[int]] = {}
        self.rows = [Row(version=2, file=file, label=-1 if label is None else label) for file, label in images]
        self._pixels: list[Pixels] = []
        attacks = self._request.attacks
        self._smaller = [[at for at in range(end) if each.extends(attacks[at])] for end, each in enumerate(attacks)]
        full_size = any(attack.full_size for attack in self._request.attacks)
        for row in self.rows:
            pixels, row.sha256 = evaluation.read(row.file, full_size)
            if isinstance(pixels, str):
                row.skipped = pixels
            else:
                self._pixels.append(preprocess(as_image(pixels), evaluation.model.input) if full_size else pixels)
        self._readable = [row for row in self.rows if not row.skipped]

    def run(self, try_unbounded: bool) -> Steps[None]:
        if not self._readable:
            return
        for number, attack in enumerate(self._request.attacks, 1):
            yield from self._run_attack(number, attack)
        predictions = yield from self._predicted(self._request.defence, self._request.seed)
        for row, predicted in zip(self._readable, predictions, strict=True):
            row.predicted = predicted
        if try_unbounded and self._evaluation.model.gives == "gradients":
            request = AttackRequest(model=self._request.model, parameters=_UNBOUNDED, defence=self._request.defence)
            tried = [(place, request) for place in range(len(self._readable))][:_IMAGES_TRIED_UNBOUNDED]
            for batch in self._batches(tried):
                for (place, _), found in zip(batch, (yield from self._attack(batch)), strict=True):
                    self._readable[place].stands_at_any_epsilon = not found.success

    def _run_attack(self, number: int, attack: ListedAttack) -> Steps[None]:
        defence, seed = attack.defence, attack.seed
        # An untargeted attack starts by predicting, and leaves a misclassified image alone, so it saves a pass.
        if attack.target is not None or (defence, seed) in self._predictions or (defence and not self._labelled):
            if not self._labelled:  # The labels are the undefended model's predictions.
                yield from self._predicted(None, seed)
            yield from self._predicted(defence, seed)
        before = self._predictions.get((defence, seed))
        attempts: list[list[Attempt]] = [[] for _ in self._readable]
        wanted = []
        for place, row in enumerate(self._readable):
            label = None if row.label < 0 else row.label
            for request in (
                attack.for_image(row.file, label, self._class_count) if not before or before[place] == label else ()
            ):
                if earlier := self._reusable(number, row, request):
                    attempts[place].append(earlier)
                else:
                    wanted.append((place, request))
        seen = []
        for batch in self._batches(wanted):
            for (place, _), found in zip(batch, (yield from self._attack(batch)), strict=True):
                row, predicted = self._readable[place], int(found.before.argmax())
                row.label = predicted if row.label < 0 else row.label
                seen.append(predicted)
                if before is not None or predicted == row.label:
                    attempts[place].append(self._record(number, row, found))
        before = self._predictions.setdefault((defence, seed), seen)
        for row, predicted, own in zip(self._readable, before, attempts, strict=True):
            row.trials.append(Trial(predicted=predicted, attempts=sorted(own, key=lambda each: each.target or 0)))

    def _reusable(self, number: int, row: Row, request: AttackRequest) -> Attempt | None:
        """Returns the image's success, if it has one, under the same attack with a smaller budget."""
        for earlier in (attempt for place in self._smaller[number - 1] for attempt in row.trials[place].attempts):
            same_goal = isinstance(request.target, str) or earlier.target == request.target
            if same_goal and earlier.success and earlier.unaware_success is not False:
                copy = {
                    "png": _stem(number, request, row, earlier.target) + ".png",
                    "reused": earlier.reused or earlier.png,
                }
                return earlier.model_copy(
                    update=copy | {"gradients": 0, "queries": 0, "seconds": 0, "zero_gradient": False}
                )
        return None

    def _predicted(self, defence: str | None, seed: int) -> Steps[list[int]]:
        if (defence, seed) not in self._predictions:
            classifier, found = self._load(self._request.model), []
            size = 1 if is_random(defence) else len(self._pixels)  # One image's draws fill a batch.
            for start in range(0, len(self._pixels), size):
                batch = self._pixels[start : start + size]
                found += [top[0].index for top in predict(classifier, batch, defence, [seed] * len(batch))]
                yield 0, 1
            self._predictions[defence, seed] = found
        for row, predicted in zip(self._readable, self._predictions[defence, seed], strict=True):
            row.label = predicted if row.label < 0 else row.label
        return self._predictions[defence, seed]

    def _batches(self, wanted: Batch) -> Iterator[Batch]:
        if wanted:
            size = wanted[0][1].batch_size(self._load(self._request.model).batch_size)
            yield from (wanted[start : start + size] for start in range(0, len(wanted), size))

    def _attack(self, batch: Batch) -> Steps[list[Verified]]:
        # A whole photo is read again when its turn comes, as a batch of them would not fit in memory.
        originals = [
            self._evaluation.pixels(self._readable[place].file, True) if request.full_size else self._pixels[place]
            for place, request in batch
        ]
        requests = [request for _, request in batch]
        attached = [self._start_for(request, original) for request, original in zip(requests, originals, strict=True)]
        for each, (place, request) in zip(attached, batch, strict=True):
            if request.region:
                each[MASK] = self._evaluation.mask(self._readable[place].file, request.region, request.full_size)
        return run_attack(self._load(self._request.model), requests, originals, self._load, attached)

    def _start_for(self, request: AttackRequest, original: Pixels) -> dict[str, Pixels]:
        """Finds an image of the target in the dataset, for an attack that starts from one."""
        if not (request.parameters.starts_from_target and isinstance(target := request.target, int)):
            return {}
        file = self._starts.file_of(target, request.defence, request.seed)
        return {TARGET_IMAGE: shaped_like(original, self._evaluation.pixels(file, request.full_size))} if file else {}

    def _record(self, number: int, row: Row, found: Verified) -> Attempt:
        target = found.request.target
        assert not isinstance(target, str)
        stem = _stem(number, found.request, row, target)
        for name, content in found.files.items() if found.success else ():
            self._archive.writestr(stem + PurePath(name).suffix, content)
        return Attempt(
            target=target,
            success=found.success,
            predicted=int(found.after[0].argmax()),
            norms=found.norms,
            gradients=found.gradients,
            queries=found.queries,
            seconds=found.seconds,
            zero_gradient=found.zero_gradient,
            unaware_success=found.unaware.success if found.unaware else None,
            transferred={each.model: each.transferred for each in found.transfers},
            c=found.details.get("c"),
            png=f"{stem}.png" if found.success else None,
            confidence_missed=found.success and found.confidence_reached is False,
            survival=found.survival,
            size=found.size,
            corruptions=found.corruptions,
            clean_probability=float(found.before[row.label]),
            mistakes=[
                *self._mistakes(row, found, f"{'' if found.success else EXTRA}{stem}.png"),
                *(self._mistakes(row, found.unaware, f"{EXTRA}unaware/{stem}.png") if found.unaware else ()),
            ],
        )

    def _mistakes(self, row: Row, found: Verified, png: str) -> list[Mistake]:
        """Judges a file behind each of the run's defences, whether or not it met its own attack's goal."""
        request, after = found.request, found.after[0]
        tops = {request.defence: (int(after.argmax()), float(after.max()))}
        if found.success and tops[request.defence][0] == row.label:  # Half of a random defence's draws are wrong.
            probability, index = after.index_fill(0, after.argmax(), 0).max(0)
            tops[request.defence] = int(index), float(probability)
        for defence in {
            each.defence for each in self._request.attacks if each.full_size == request.full_size
        } - tops.keys():
            seen = (
                preprocess(as_image(found.pixels), self._evaluation.model.input) if request.full_size else found.pixels
            )
            [[top, *_]] = predict(self._load(self._request.model), [seen], defence, [request.seed])
            tops[defence] = top.index, top.probability
        survives = request.survive != WEB or (found.survival or 0) >= LEAST_SURVIVAL
        mistakes = [
            Mistake(
                defence=defence,
                norms=found.norms,
                size=found.size,
                predicted=index,
                probability=probability,
                png=png,
                survives=survives,
            )
            for defence, (index, probability) in tops.items()
            if index != row.label
        ]
        if mistakes and png.startswith(EXTRA):
            self._archive.writestr(png, found.files[ADVERSARIAL])
        return mistakes


def _stem(number: int, request: AttackRequest, row: Row, target: int | None) -> str:
    return f"{number}-{request.parameters.name}/{row.file}{'' if target is None else f'.to-{target}'}"

"""The one way from pixels to a verified example: prepare, search, encode and verify."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from greenfly.descriptions import Preprocessing
from greenfly.errors import InvalidInput
from greenfly.imaging.attachments import Attachments
from greenfly.imaging.pixels import PNG_COLOUR_TYPES, Pixels, decode_png, encode_png
from greenfly.schemas.fields import MASK, TARGET_IMAGE
from greenfly.schemas.parameters import LEVELS, Budget
from greenfly.schemas.replies import ADVERSARIAL, ADVERSARIAL_JPEG, SUCCESS_MARGIN
from greenfly.schemas.requests import AttackRequest
from greenfly.schemas.suitability import check_access
from greenfly.schemas.threats import WEB
from greenfly_attacks.dispatch import run_method
from greenfly_attacks.metrics import norms_between
from greenfly_attacks.predict import try_transfer
from greenfly_attacks.search.model_access import ModelAccess
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Run, Steps, reporting
from greenfly_attacks.survival import survival
from greenfly_attacks.transforms.defences import transform_of
from greenfly_attacks.transforms.expectation import Transform, TransformedModel
from greenfly_attacks.transforms.photo import PhotoPipeline
from greenfly_attacks.transforms.reshared import ResharedPhotos
from greenfly_attacks.verified import Verified
from greenfly_models.classifier import Classifier
from greenfly_models.precision import float32_precision


def run_attack(
    classifier: Classifier,
    requests: Sequence[AttackRequest],
    originals: Sequence[Pixels],
    load: Callable[[str], Classifier] | None = None,
    attachments: Sequence[Attachments] = (),
) -> Steps[list[Verified]]:
    """Attacks `classifier` on one batch of `originals`, and judges each result on the files that it returns.

    `requests` has one for each image, and they may differ only in their labels, targets and seeds. `load` gives the
    models that `transfer_to` and `surrogates` name. `attachments`, if any, also have an entry for each image.
    """
    check_access(classifier.name or "the model", classifier.gives, parameters := requests[0].parameters)
    for index in {index for request in requests for index in (request.label, request.target)}:
        if isinstance(index, int) and not 0 <= index < len(classifier.classes):
            raise InvalidInput(f"The model has classes 0 to {len(classifier.classes) - 1}, not {index}.")
    surrogates = list(map(load, parameters.surrogate_names)) if load else []
    steps = _in_parts(classifier, requests, originals, surrogates, attachments)
    yield from (run := Run(steps, partial(float32_precision, exact=True)))
    for each in run.result:
        each.seconds = run.seconds / len(requests)
        others = map(load, each.request.transfer_names) if load else ()
        each.transfers = [try_transfer(other, each.original, each.pixels) for other in others]
    return run.result


def _in_parts(
    classifier: Classifier,
    requests: Sequence[AttackRequest],
    originals: Sequence[Pixels],
    surrogates: Sequence[Classifier],
    attachments: Sequence[Attachments],
) -> Steps[list[Verified]]:
    """A batch is sized for the model under attack, and a surrogate may need far more memory for each image."""
    size, results = min((each.batch_size for each in surrogates), default=len(requests)), list[Verified]()
    parts = math.ceil(len(requests) / size)

    def progress(done: int, total: int) -> tuple[int, int]:
        return (len(results) // size * total + done) // parts, total

    for rows in (slice(start, start + size) for start in range(0, len(requests), size)):
        steps = _attack(classifier, requests[rows], originals[rows], surrogates, attachments[rows])
        results += yield from reporting(steps, progress)
    return results


def _attack(
    classifier: Classifier,
    requests: Sequence[AttackRequest],
    originals: Sequence[Pixels],
    surrogates: Sequence[Classifier],
    attachments: Sequence[Attachments],
) -> Steps[list[Verified]]:
    request, seeds = requests[0], [each.seed for each in requests]
    photos = _photos_for(classifier, requests, originals, [each[MASK] for each in attachments if MASK in each])
    model = TransformedModel(classifier, transform_of(request.defence))
    targets = [each.target for each in requests if each.target is not None]

    def search_on(model: TransformedModel, labels: Sequence[int | None], targets: Sequence[int | str]) -> Search:
        search = Search(ModelAccess(model, photos, seeds), labels, targets)
        search.surrogates = surrogates
        if any(TARGET_IMAGE in each for each in attachments):
            given = [each.get(TARGET_IMAGE, original) for each, original in zip(attachments, originals, strict=True)]
            search.target_images = torch.from_numpy(photos.grid_of(given)).flatten(1).to(search.originals)
        return search

    start = search_on(model, [each.label for each in requests], targets)
    start.needs_attack |= request.perturb_misclassified

    def undefended() -> Search:
        wanted = start.goal.classes[:, 0].tolist() if targets else []
        return search_on(TransformedModel(classifier, Transform()), start.labels, wanted)

    search = undefended() if request.adaptive is False else start
    halves = 2 if request.adaptive else 1  # The unaware attacker's search is the second half of the progress.
    images = yield from reporting(run_method(search, request.parameters), lambda done, total: (done, halves * total))
    results = yield from _verified(start, search, requests, images)
    zero = search.access.zero_gradient
    spent = search.access.queries if search is start else search.access.queries + start.access.queries
    for row, (gradients, queries) in enumerate(torch.cat([search.access.gradients, spent], 1).tolist()):
        (result := results[row]).queries += queries
        result.gradients, result.zero_gradient = gradients, zero is not None and bool(zero[row])
    if request.adaptive:
        unaware = run_method(blind := undefended(), request.parameters)
        images = yield from reporting(unaware, lambda done, total: (total + done, 2 * total))
        for result, beside in zip(results, (yield from _verified(start, blind, requests, images)), strict=True):
            result.unaware = beside
    return results


def _photos_for(
    classifier: Classifier, requests: Sequence[AttackRequest], originals: Sequence[Pixels], masks: Sequence[Pixels]
) -> PhotoPipeline:
    request, spec, (height, width, channels) = requests[0], classifier.preprocessing, originals[0].shape
    if request.survive != WEB:
        return PhotoPipeline(originals, spec if request.full_size else None, request.jpeg_quality, masks)
    spec = spec or Preprocessing.model_validate(
        {"size": (height, width), "resize": (height, width), "channels": channels}
    )
    return ResharedPhotos(originals, spec, request.full_size, masks, [each.seed for each in requests])


def _verified(start: Search, search: Search, requests: Sequence[AttackRequest], found: Tensor) -> Steps[list[Verified]]:
    """Judges what `search` has `found` on the model that `start` has, under fresh random conditions too."""
    results, steps = list(_verify(start, requests, found)), requests[0].parameters.usual_gradients
    for row, result in enumerate(results):
        result.details = {name: float(values[row]) for name, values in search.details.items()}
        result.corruptions = {name: values[row].tolist() for name, values in search.corruptions.items()}
        trial = survival(start, row, result.request, result.pixels, result.details)
        result.survived = yield from reporting(trial, lambda *_: (steps, steps))
        result.queries += result.survived[1] if result.survived else 0
    return results


def _verify(start: Search, requests: Sequence[AttackRequest], found: Tensor) -> Iterator[Verified]:
    """Saves the `found` levels as files, and judges what is read back from those with a fresh pass of the model."""
    model, photos, goal, parameters = start.access.model, start.access.photos, start.goal, requests[0].parameters
    found = torch.where(start.needs_attack, start.batch.confined(found), start.originals).round_().clamp_(0, LEVELS)
    painted = [photos.paint(*each) for each in enumerate(found.byte().view(-1, *start.batch.shape).cpu().numpy())]
    pngs = [encode_png(each) if each.shape[2] in PNG_COLOUR_TYPES else None for each in painted]
    returned = [decode_png(png) if png else each for png, each in zip(pngs, painted, strict=True)]
    del painted
    jpegs = [photos.jpeg(each) for each in returned]
    logits = model.judge(photos.model_inputs(returned, jpegs), start.batch.seeds)
    if not (logits.isfinite().all() and start.before.isfinite().all()):
        raise ArithmeticError("the model returned logits that are not finite")

    before, after = (draws.softmax(3).mean(2).cpu() for draws in (start.before, logits))
    rates = (goal.margins(logits) >= SUCCESS_MARGIN).cpu().double().mean(2).amin(1).tolist()
    margins = goal.median_margin(logits)
    margins = margins.sign() - (margins == 0).long() if model.classifier.gives == "labels" else margins
    goals = torch.cat([goal.classes, start.already_adversarial], 1).tolist()
    for row, (request, label, (wanted, already)) in enumerate(zip(requests, start.labels, goals, strict=True)):
        target, norms = wanted if goal.targeted else None, norms_between(photos.originals[row], returned[row])
        if isinstance(parameters, Budget) and getattr(norms, parameters.norm) > parameters.epsilon * (1 + 1e-9):
            raise ArithmeticError(f"{parameters.name} returned an image outside its budget")
        yield Verified(
            request=request.model_copy(update={"label": None if label == target else label, "target": target}),
            original=photos.originals[row],
            pixels=returned[row],
            files={name: file for name, file in ((ADVERSARIAL, pngs[row]), (ADVERSARIAL_JPEG, jpegs[row])) if file},
            margins=margins[row].tolist(),
            success_rate=rates[row] if model.random else None,
            already_adversarial=bool(already),
            before=before[row, 0],
            after=after[row],
            norms=norms,
            queries=logits.shape[1:3].numel(),
        )

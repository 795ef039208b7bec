"""From requests and pixels to replies. It knows nothing of the store, so the command line uses it too."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass

from greenfly.artifacts import amplification
from greenfly.pixels import Pixels, decode_jpeg, encode_jpeg
from greenfly.replies import AttackResult, Jpeg, Unaware
from greenfly.requests import AttackRequest, jpeg_quality
from greenfly_attacks.likeness import norms_between, psnr, ssim
from greenfly_attacks.passes import SUCCESS_MARGIN
from greenfly_attacks.steps import Run, Step
from greenfly_attacks.verify import Verdict
from greenfly_models.served import Served
from greenfly_worker.finding import find_examples
from greenfly_worker.predicting import top_predictions, try_transfer
from greenfly_worker.shelf import Shelf


@dataclass(frozen=True)
class Attacked:
    request: AttackRequest
    result: AttackResult
    files: dict[str, bytes]


def attack_batch(
    shelf: Shelf, requests: Sequence[AttackRequest], originals: Sequence[Pixels]
) -> Generator[Step, None, list[Attacked]]:
    served = shelf.get(requests[0].model)
    yield from (run := Run(find_examples(served, requests, originals)))
    attacked = []
    for found, original in zip(run.result, originals, strict=True):
        verdict, request = found.verdict, found.request
        result = AttackResult(
            success=verdict.success,
            success_rate=verdict.success_rate,
            already_adversarial=verdict.already_adversarial,
            margin=verdict.margins[0],
            before=top_predictions(verdict.before, served.description),
            after=top_predictions(verdict.after[0], served.description),
            norms=verdict.norms,
            psnr=psnr(verdict.norms, original.size),
            ssim=ssim(original, found.pixels),
            gradients=verdict.gradients,
            seconds=run.seconds / len(requests),
            perturbation_scale=amplification(verdict.norms.linf),
            details=verdict.details,
            zero_gradient=verdict.zero_gradient,
            unaware=Unaware.model_validate(found.unaware, from_attributes=True) if found.unaware else None,
            transfers=[try_transfer(shelf.get(name), original, found.pixels) for name in request.other_models],
            jpeg=_jpeg_result(served, request, original, verdict),
        )
        attacked.append(Attacked(request, result, found.files))
    return attacked


def _jpeg_result(served: Served, request: AttackRequest, original: Pixels, verdict: Verdict) -> Jpeg | None:
    if not (verdict.jpeg and (quality := jpeg_quality(request.survive))):
        return None
    norms = norms_between(decode_jpeg(encode_jpeg(original, quality)), decode_jpeg(verdict.jpeg))
    return Jpeg(
        quality=quality,
        fooled=verdict.margins[1] >= SUCCESS_MARGIN,
        margin=verdict.margins[1],
        after=top_predictions(verdict.after[1], served.description),
        psnr=psnr(norms, original.size),
    )

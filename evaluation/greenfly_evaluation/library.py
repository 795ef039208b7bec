"""Evaluations for use from Python, on a module and its data."""

import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from greenfly.client.example import refuse_to_overwrite
from greenfly.comparison.runs import SavedRun
from greenfly.datasets.manifest import manifest_of
from greenfly.descriptions import ModelDescription, Preprocessing
from greenfly.errors import InvalidInput
from greenfly.schemas.evaluation_requests import ATTACK_OPTIONS, EvaluationRequest, resolve_evaluation
from greenfly.schemas.evaluation_results import RESULT_FILES, RESULT_JSON, EvaluationResult
from greenfly.schemas.model_defaults import defaults_for
from greenfly.schemas.parameters import Parameters
from greenfly.schemas.requests import AttackFields, tidy_fields
from greenfly.schemas.suitability import default_attack
from greenfly_evaluation.local import evaluate_locally
from greenfly_evaluation.rows import Evaluation
from greenfly_evaluation.user_data import UserData
from greenfly_models.batch_size import batch_size_for
from greenfly_models.classifier import Assumptions, Classifier, example_images, hash_weights
from greenfly_models.sources.module import Model, borrowed, borrowed_surrogates, owner_of

Attack = str | Mapping[str, Any] | Parameters

_FIELDS = ("defence", "seed", "limit", "resolution", "survive", "region")


class Report(EvaluationResult):
    """An evaluation's result, which holds on to its files until they are saved."""

    _folder: tempfile.TemporaryDirectory[str]

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Writes to `folder` the same files as `greenfly evaluate`. It replaces none unless `overwrite`."""
        if not overwrite:
            refuse_to_overwrite(Path(folder), (*RESULT_FILES, RESULT_JSON))
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name in (*RESULT_FILES, RESULT_JSON):
            shutil.copyfile(Path(self._folder.name, name), Path(folder, name))

    def as_run(self) -> SavedRun:
        """Returns it in the form that comparisons take."""
        return SavedRun.in_folder(Path(self._folder.name))


def evaluate(
    model: Model,
    data: Any,
    attacks: Attack | Sequence[Attack] | None = None,
    *,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    classes: Sequence[str] | None = None,
    preprocessing: Preprocessing | None = None,
    surrogates: Model | Sequence[Model] = (),
    batch_size: int | None = None,
    progress: bool = True,
    **fields: Any,
) -> Report:
    """Runs attacks over a dataset, and returns the same figures and report as `greenfly evaluate`.

    Wrong arguments raise `GreenflyError`.

    Args:
        model: A module or a function, as for `greenfly_attacks.attack`.
        data: A DataLoader, a Dataset, or (images, labels). Images are uint8 or in [0, 1], unless `mean` is given.
            With images alone, the model's own predictions stand in for labels.
        attacks: Names, mappings such as {"attack": "auto", "epsilon": "4/255"}, or instances of your own attacks.
            The default is that of POST /evaluations, which goes by what the model gives.
        mean, std: The normalisation that `data` applies and `model` expects. Budgets stay in [0, 1] pixel units.
        classes: The names of the model's classes, for the report. The default is the dataset's `classes`.
        preprocessing: The model's resize and crop, if `data` does not apply them.
        surrogates: For `transfer`, modules that take the same input and have the same classes as `model`.
        batch_size: How many images to attack at once. The default goes by the memory that one takes.
        progress: Whether to show a progress bar.
        **fields: `defence`, `seed`, `limit`, `resolution`, `survive` and `region`, as in POST /evaluations, and
            attacks' parameters such as epsilon="2/255,4/255", which go to each attack that takes them.
    """
    if unknown := (fields := tidy_fields(fields.items())).keys() - {*_FIELDS, *ATTACK_OPTIONS}:
        raise InvalidInput(
            f"evaluate() does not take {min(unknown)!r}. It takes {', '.join(_FIELDS)} and the attacks' own."
        )
    if not (batch_size is None or (isinstance(batch_size, int) and batch_size > 0)):
        raise InvalidInput(f"batch_size should be a whole number above 0, not {batch_size!r}.")
    mean, std = _normalisation(mean, std)
    with tempfile.TemporaryFile() as spool:
        dataset = UserData(data, spool, mean, std)
        spec = _input_of(dataset, preprocessing)
        normalisation = (mean, std) if mean and std else None
        named = next((each for each in (classes, dataset.classes) if isinstance(each, list | tuple)), ())
        with ExitStack() as stack:
            classifier = stack.enter_context(borrowed(model, spec, torch.empty(0), normalisation, len(named)))
            description = _described(model, classifier, spec, classes, dataset)
            example = example_images(spec.shape, classifier.device, 1).to(classifier.dtype)
            size = batch_size or batch_size_for(classifier, example, classifier.gives)
            classifier = replace(classifier, name=description.name, classes=description.classes, batch_size=size)
            others = stack.enter_context(borrowed_surrogates(surrogates, classifier, spec, normalisation))
            request = _resolved(attacks, fields | tidy_fields([("surrogates", ",".join(others))]), description, others)
            classifier.weights = hash_weights(owner_of(model), classifier, example)
            classifier.assumptions = Assumptions(mean=mean or [0], std=std or [1])
            source = "model" if dataset.labelled[0][1] is None else "data"
            manifest = manifest_of(dataset.labelled, source, description, request.limit)  # type: ignore[arg-type]
            manifest.name = dataset.own_name
            folder = tempfile.TemporaryDirectory(prefix="greenfly-")
            with tqdm(total=len(manifest.images), unit="image", desc="Evaluating", disable=not progress) as bar:
                evaluation = Evaluation(request, description, dataset, manifest)
                result = evaluate_locally(
                    lambda name: others.get(name, classifier),
                    evaluation,
                    Path(folder.name),
                    lambda done, _: bar.update(done - bar.n),
                )
    report = Report(**dict(result))
    report._folder = folder
    return report


def _normalisation(mean: Any, std: Any) -> tuple[list[float] | None, list[float] | None]:
    if mean is None and std is None:
        return None, None
    try:
        mean, std = (torch.as_tensor(each).double().flatten().tolist() for each in (mean, std))
    except (TypeError, ValueError, RuntimeError):
        mean = std = []
    if not ({len(mean), len(std)} <= {1, 3} and min(std) > 0):
        raise InvalidInput("Give both mean and std, each as one number or three, and std above 0.")
    return mean, std


def _input_of(dataset: UserData, preprocessing: Preprocessing | None) -> Preprocessing:
    if isinstance(preprocessing, Preprocessing):
        return preprocessing
    if preprocessing is not None or len(dataset.shapes) > 1:
        raise InvalidInput("Give images of one size, or preprocessing=greenfly.descriptions.Preprocessing(…).")
    [(height, width, channels)] = dataset.shapes
    return Preprocessing.model_validate({"size": (height, width), "resize": (height, width), "channels": channels})


def _described(
    model: Model, classifier: Classifier, spec: Preprocessing, classes: Sequence[str] | None, dataset: UserData
) -> ModelDescription:
    count = len(classifier.classes)
    if classes is not None and (not isinstance(classes, list | tuple) or len(classes) != count):
        raise InvalidInput(f"classes should list a name for each of the model's {count} classes.")
    if wrong := {label for _, label in dataset.labelled if label is not None and not 0 <= label < count}:
        raise InvalidInput(f"The model has classes 0 to {count - 1}, but data has the label {max(wrong)}.")
    own = dataset.classes if isinstance(dataset.classes, list) and len(dataset.classes) == count else None
    names = [str(each[0] if isinstance(each, tuple) else each) for each in classes or own or classifier.classes]
    name = getattr(model, "__name__", type(model).__name__).lower()
    return ModelDescription(
        name=name, summary="", input=spec, classes=names, gives=classifier.gives, defaults=defaults_for(spec)
    )


def _resolved(
    attacks: Any, fields: dict[str, Any], model: ModelDescription, surrogates: Mapping[str, Classifier]
) -> EvaluationRequest:
    def describe(name: str) -> ModelDescription:
        if name in surrogates:
            return ModelDescription(name=name, summary="", input=model.input, classes=surrogates[name].classes)
        if name != model.name:
            raise InvalidInput(
                "evaluate() knows no models by name. It takes no transfer_to, and modules as surrogates."
            )
        return model

    def resolve(text: str | None, fields: dict[str, Any]) -> EvaluationRequest:
        given = fields | tidy_fields([("model", model.name), ("attacks", text)])
        return resolve_evaluation(given, describe, max_gradients=2**62)

    if attacks is None:
        return resolve(None, fields)
    listed = (
        attacks.split(",") if isinstance(attacks, str) else attacks if isinstance(attacks, list | tuple) else [attacks]
    )
    own, named = ([each for each in listed if isinstance(each, Parameters) == wanted] for wanted in (True, False))
    try:
        text = json.dumps(named)
    except TypeError as error:
        raise InvalidInput(f"attacks should hold names, numbers and text: {error}.") from None

    # The user's own attacks come last. They hold their parameters, and take the other fields as a named attack would.
    shared = {name: value for name, value in fields.items() if name in _FIELDS or name in AttackFields.model_fields}
    request = resolve(default_attack(model.gives), shared)
    template, request.attacks = request.attacks[0], resolve(text, fields).attacks if named or not own else []
    request.attacks += [template.model_copy(update={"parameters": each}) for each in own]
    return request

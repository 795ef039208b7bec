"""Each attack's parameters, declared once. The form, OpenAPI and the command line derive from these."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from greenfly.access import Access
from greenfly.errors import InvalidInput

LEVELS = 255
Norm = Literal["l0", "l1", "l2", "linf"]
Corruption = Literal["noise", "blur", "fog", "brightness", "contrast", "pixelation", "jpeg"]


def parse_fraction(value: object) -> object:
    """Turns text such as "8/255" or "0.03" into a number, and leaves anything else as it is."""
    if not isinstance(value, str):
        return value
    numerator, slash, denominator = value.partition("/")
    try:
        return float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise ValueError("should be a decimal such as 0.03 or a fraction such as 8/255") from None


def plain_name(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Fractional = BeforeValidator(parse_fraction)
Number = Annotated[float, Fractional]
AnyCase = BeforeValidator(plain_name)
Steps = Annotated[int, Field(ge=1, le=1_000_000, description="Number of steps.")]
Epsilon = Annotated[float, Field(ge=0, le=1000, description="The budget, in [0, 1] pixel units."), Fractional]
Confidence = Annotated[float, Field(ge=0, le=1000, description="The logit margin to reach (κ)."), Fractional]
StepSize = Annotated[
    float | None,
    Field(ge=0, le=2500, description="The length of a step, or of the first if they shrink, in [0, 1] pixel units."),
    Fractional,
]
Gamma = Annotated[float, Field(gt=0, lt=1, description="The radius's relative change in a step (γ)."), Fractional]
Restarts = Annotated[int, Field(ge=1, le=1000, description="Random starts to try while the model is not fooled.")]
Candidates = Annotated[int, Field(ge=2, le=1000, description="Top classes to consider, the label included.")]
Queries = Annotated[int, Field(ge=3, le=1_000_000, description="The most images to put through the model.")]
StopEarly = Annotated[bool, Field(description="Stop at the first step that fools the model."), AnyCase]
NORM = Field(description="How the perturbation is measured.")


def whole_levels(value: float) -> int:
    """Returns the levels in a size given in [0, 1] units, rounded down. An allowance lets 0.03137 mean 8."""
    return math.floor(LEVELS * value + 0.01)


def _check_pixel_units(field: str, value: float, at_most_one: bool = True) -> None:
    if value > 1 and at_most_one:
        hint = f": did you mean {value:g}/255?" if value <= LEVELS else "."
        raise InvalidInput(f"{field} is in [0, 1] pixel units, so {value:g} is too large{hint}", field)


def _check_one_level(field: str, value: float) -> None:
    if value > 0 and whole_levels(value) == 0:
        raise InvalidInput(
            f"{field} {value:g} is under one 8-bit level, so no pixel could change: did you mean 1/255 or 8/255?", field
        )


def _check_near_miss(epsilon: float) -> None:
    """Refuses a decimal that was probably meant as the next whole level, if rounding it down would lose much."""
    asked, used = LEVELS * epsilon, whole_levels(epsilon)
    if asked >= 0.985 * (used + 1) and used < 0.95 * asked:
        raise InvalidInput(
            f"epsilon {epsilon:g} is just under {used + 1}/255, so 8-bit images could use only {used}/255 of it. "
            f"Write {used + 1}/255 or {used}/255.",
            "epsilon",
        )


class Parameters(BaseModel):
    """An attack's parameters, and what it declares of itself. Other code goes by that, and never by its name."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    name: ClassVar[str]
    needs: ClassVar[Access] = "gradients"
    kind: ClassVar[Literal["budget", "minimal", "physical"]] = "minimal"
    unbounded: ClassVar[bool] = True  # Nothing limits its perturbation, so it should always succeed.
    takes_scores: ClassVar[bool] = False  # It needs only labels, but uses scores where there are some.
    starts_from_target: ClassVar[bool] = False  # With a target, it needs an image of that class.
    targeted_defaults: ClassVar[dict[str, Any]] = {}
    norm_defaults: ClassVar[dict[str, dict[str, Any]]] = {}
    web_defaults: ClassVar[dict[str, Any]] = {}  # In L2, with survive=web.

    norm: Norm = "l2"

    @property
    def most_gradients(self) -> int:
        """The most that one image can cost. A query that takes no gradient counts as one too."""
        return int(getattr(self, "steps", 1))

    @property
    def usual_gradients(self) -> int:
        """What one image usually costs, which decides which jobs go first."""
        return self.most_gradients

    @property
    def surrogate_names(self) -> list[str]:
        return []


class Budget(Parameters):
    kind = "budget"
    unbounded = False

    epsilon: Epsilon = 8 / 255

    @model_validator(mode="after")
    def _fit_whole_levels(self) -> Self:
        if self.norm == "l2" and "epsilon" not in self.model_fields_set:
            self.epsilon = 3.0
        _check_pixel_units("epsilon", self.epsilon, at_most_one=self.norm == "linf")
        _check_one_level("epsilon", self.epsilon)
        if self.norm == "linf":
            _check_near_miss(self.epsilon)
            self.epsilon = whole_levels(self.epsilon) / LEVELS
        return self


class Fgsm(Budget):
    """One step of ε along the gradient's sign (Goodfellow et al. 2015)."""

    name = "fgsm"

    norm: Annotated[Literal["linf"], NORM, AnyCase] = "linf"


class Iterated(Budget):
    steps: Steps = 10
    step_size: StepSize = None
    stop_early: StopEarly = False

    @model_validator(mode="after")
    def _choose_step_size(self) -> Self:
        if self.step_size is None:
            self.step_size = min(2.5 * self.epsilon / self.steps, 1 if self.norm == "linf" else math.inf)
        _check_pixel_units("step_size", self.step_size, at_most_one=self.norm == "linf")
        return self


class Bim(Iterated):
    """Repeated sign steps inside the ε ball (Kurakin et al. 2017)."""

    name = "bim"

    norm: Annotated[Literal["linf"], NORM, AnyCase] = "linf"


class Pgd(Iterated):
    """Projected steps from a random start, with restarts (Madry et al. 2018)."""

    name = "pgd"

    norm: Annotated[Literal["linf", "l2"], NORM, AnyCase] = "linf"
    restarts: Restarts = 1

    @property
    def most_gradients(self) -> int:
        return self.steps * self.restarts


class Jsma(Parameters):
    """Changes few values, a salient pair at a time (Papernot et al. 2016)."""

    name = "jsma"
    unbounded = False

    norm: Annotated[Literal["l0"], NORM, AnyCase] = "l0"
    steps: Steps = 160
    theta: Number = Field(
        default=1.0, gt=0, le=1, description="How far a value moves in a step (θ), in [0, 1] pixel units."
    )
    max_share: Number = Field(default=0.1, gt=0, le=1, description="The largest share of the values that may change.")

    @model_validator(mode="after")
    def _fit_whole_levels(self) -> Self:
        _check_one_level("theta", self.theta)
        return self

    @property
    def most_gradients(self) -> int:
        return 2 * self.steps


class Cw(Parameters):
    """Adam on the distance plus c times the logit margin, searching over c (Carlini and Wagner 2017)."""

    name = "cw"

    norm: Annotated[Literal["l2"], NORM, AnyCase] = "l2"
    steps: Steps = 25
    search_steps: int = Field(default=4, ge=1, le=30, description="Values of c to try, each with a full run of steps.")
    initial_c: Number = Field(default=1.0, gt=0, le=1e10, description="The first value of c.")
    learning_rate: Number = Field(default=0.05, gt=0, le=10, description="Adam's learning rate.")
    confidence: Confidence = 0.0
    squared: Annotated[bool, Field(description="Square the L2 distance in the loss."), AnyCase] = True
    stop_early: StopEarly = False

    @property
    def most_gradients(self) -> int:
        return self.steps * self.search_steps


class Deepfool(Parameters):
    """Steps to the nearest linearised decision boundary (Moosavi-Dezfooli et al. 2016)."""

    name = "deepfool"

    norm: Annotated[Literal["l2", "linf"], NORM, AnyCase] = "l2"
    steps: Steps = 50
    overshoot: Number = Field(
        default=0.02, ge=0, le=10, description="How far to go past the boundary, as a share of the way."
    )
    candidates: Candidates = 10

    @property
    def most_gradients(self) -> int:
        return self.steps * (self.candidates - 1)


class Ddn(Parameters):
    """Gradient steps on a sphere that shrinks when the model is fooled and grows when not (Rony et al. 2019)."""

    name = "ddn"

    norm: Annotated[Literal["l2"], NORM, AnyCase] = "l2"
    steps: Steps = 100
    initial_radius: Number = Field(default=1.0, gt=0, le=1000, description="The first radius (ε₀).")
    gamma: Gamma = 0.05


class Apgd(Budget):
    """PGD that chooses its own step size, on the cross-entropy or the targeted DLR loss (Croce and Hein 2020)."""

    name = "apgd"

    norm: Annotated[Literal["linf", "l2"], NORM, AnyCase] = "linf"
    steps: Steps = 100
    loss: Annotated[
        Literal["ce", "dlr"],
        Field(description="Cross-entropy, or the difference-of-logits ratio towards each candidate class in turn."),
        AnyCase,
    ] = "ce"
    candidates: Candidates = 10
    restarts: Restarts = 1
    stop_early: StopEarly = True

    @property
    def usual_gradients(self) -> int:
        return self.steps

    @property
    def most_gradients(self) -> int:
        return self.steps * self.restarts * (self.candidates - 1 if self.loss == "dlr" else 1)


class Square(Budget):
    """A random search over squares that takes no gradient, so it exposes masking (Andriushchenko et al. 2020)."""

    name = "square"
    needs = "scores"

    norm: Annotated[Literal["linf", "l2"], NORM, AnyCase] = "linf"
    steps: Steps = 5000
    initial_share: Number = Field(
        default=0.8, gt=0, le=1, description="The share of the image that the first squares cover (p)."
    )


class Auto(Budget):
    """The worst case over APGD, targeted APGD, lattice and Square, with nothing to tune: for robustness figures."""

    name = "auto"
    steps: ClassVar[int] = 100
    candidates: ClassVar[int] = 10
    queries: ClassVar[int] = 5000

    norm: Annotated[Literal["linf", "l2"], NORM, AnyCase] = "linf"

    @property
    def most_gradients(self) -> int:
        return self.steps * (self.candidates + 1) + self.queries

    @property
    def usual_gradients(self) -> int:
        return 4 * self.steps


class Fmn(Parameters):
    """Projected steps inside a ball that shrinks to the decision boundary, in any norm (Pintor et al. 2021)."""

    name = "fmn"
    norm_defaults: ClassVar = {"linf": {"step_size": 10}, "l1": {"step_size": 3}, "l0": {"step_size": 10}}

    norm: Annotated[Literal["l2", "linf", "l1", "l0"], NORM, AnyCase] = "l2"
    steps: Steps = 100
    step_size: StepSize = 1.0
    gamma: Gamma = 0.05


class SigmaZero(Parameters):
    """Changes few values, by descending a smooth stand-in for their count (Cinà et al. 2025)."""

    name = "sigma_zero"

    norm: Annotated[Literal["l0"], NORM, AnyCase] = "l0"
    steps: Steps = 300
    step_size: StepSize = 1.0
    sigma: Number = Field(default=0.001, ge=1e-9, le=1, description="How smooth the stand-in for the count is (σ).")
    threshold: Number = Field(
        default=0.3, ge=0, le=1, description="Changes under this are dropped at first (τ); it then adapts."
    )


class Lattice(Parameters):
    """Greenfly's own search among 8-bit images: a small perturbation from few gradients, in any norm."""

    name = "lattice"
    targeted_defaults: ClassVar = {"steps": 20}
    web_defaults: ClassVar = {"steps": 60}
    norm_defaults: ClassVar = {"linf": {"steps": 30}, "l1": {"steps": 100}, "l0": {"steps": 100}}

    norm: Annotated[Literal["l2", "linf", "l1", "l0"], NORM, AnyCase] = "l2"
    steps: Steps = 8
    max_steps: int = Field(
        default=300, ge=1, le=1_000_000, description="Go on up to this many steps while the search has not converged."
    )
    confidence: Confidence = 0.0

    @model_validator(mode="after")
    def _agree_on_steps(self) -> Self:
        if self.steps > self.max_steps:
            if {"steps", "max_steps"} <= self.model_fields_set:
                raise InvalidInput(f"max_steps must be at least steps, which is {self.steps}.", "max_steps")
            self.steps = self.max_steps = self.max_steps if "max_steps" in self.model_fields_set else self.steps
        return self

    @property
    def usual_gradients(self) -> int:
        return self.steps

    @property
    def most_gradients(self) -> int:
        return self.max_steps


class Transfer(Budget):
    """Makes the example on other models, and asks this one only before and after."""

    name = "transfer"
    needs = "labels"

    norm: Annotated[Literal["linf", "l2"], NORM, AnyCase] = "linf"
    epsilon: Epsilon = 16 / 255
    steps: Steps = 200
    surrogates: str = Field(default="", description="Served models that give gradients, with commas between.")

    @property
    def surrogate_names(self) -> list[str]:
        return self.surrogates.split(",") if self.surrogates else []

    @property
    def most_gradients(self) -> int:
        return self.steps * max(len(self.surrogate_names), 1)


class Decision(Parameters):
    """Looks for a small L2 while it sees only the model's top class (after Reza et al. 2023)."""

    name = "decision"
    needs = "labels"
    starts_from_target = True

    norm: Annotated[Literal["l2"], NORM, AnyCase] = "l2"
    steps: Queries = 1000


class BlackBox(Budget):
    """The worst case over the searches that take no gradients: for a model that gives none."""

    name = "black_box"
    needs = "labels"
    takes_scores = True

    norm: Annotated[Literal["linf", "l2"], NORM, AnyCase] = "linf"
    steps: Queries = 5000


class Physical(Parameters):
    """A change that is plain to see, and has a size in its own unit. `norm` names that unit."""

    kind = "physical"
    unbounded = False


class Patch(Physical):
    """A square sticker that fools the model wherever it lands on this photo (after Brown et al. 2017)."""

    name = "patch"

    norm: Annotated[Literal["area"], NORM, AnyCase] = "area"  # type: ignore[assignment]
    area: Number = Field(default=0.1, gt=0, le=1, description="The share of the image that the sticker covers.")
    steps: Steps = 150


class Spatial(Physical):
    """The worst turn and shift within the limits (after Engstrom et al. 2019)."""

    name = "spatial"
    needs = "labels"
    takes_scores = True

    norm: Annotated[Literal["rotation"], NORM, AnyCase] = "rotation"  # type: ignore[assignment]
    max_rotation: Number = Field(default=30.0, ge=0, le=180, description="The largest turn, in degrees.")
    max_shift: Number = Field(default=0.1, ge=0, le=0.5, description="The largest shift, as a share of the side.")
    steps: Annotated[int, Field(ge=1, le=100_000, description="The most poses to try.")] = 60


class Corrupt(Physical):
    """The mildest noise, blur, fog, brightness, contrast, pixelation or JPEG that fools the model."""

    name = "corrupt"
    needs = "labels"

    norm: Annotated[Literal["severity"], NORM, AnyCase] = "severity"  # type: ignore[assignment]
    corruption: Annotated[Literal["all", Corruption], Field(description="Which to try."), AnyCase] = "all"
    severity: int = Field(default=5, ge=1, le=5, description="The worst to try, from 1 to 5.")

    @property
    def corruptions(self) -> tuple[Corruption, ...]:
        return get_args(Corruption) if self.corruption == "all" else (self.corruption,)

    @property
    def most_gradients(self) -> int:
        return len(self.corruptions) * self.severity


_WHITE_BOX = Lattice, Fgsm, Bim, Pgd, Jsma, Cw, Deepfool, Ddn, Apgd, Auto, Fmn, SigmaZero
ATTACKS: dict[str, type[Parameters]] = {
    attack.name: attack for attack in (*_WHITE_BOX, Square, Transfer, Decision, BlackBox, Patch, Spatial, Corrupt)
}
DEFAULT_ATTACK = Lattice.name


def budget_defaults(l2: float, linf: float | None = None) -> dict[str, dict[str, Any]]:
    """Returns defaults that set a model's own ε for every attack that takes one."""
    defaults: dict[str, dict[str, Any]] = {}
    for name, attack in ATTACKS.items():
        if attack.kind == "budget" and linf:
            defaults[name] = {"epsilon": linf}
        if attack.kind == "budget" and "l2" in get_args(attack.model_fields["norm"].annotation):
            defaults[f"{name}:l2"] = {"epsilon": l2}
    return defaults

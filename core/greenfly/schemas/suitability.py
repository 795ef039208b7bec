"""Which attacks suit a model, going by what it gives."""

from collections.abc import Iterable

from greenfly.access import IN_WORDS, Access, suffices
from greenfly.errors import InvalidInput
from greenfly.schemas.parameters import ATTACKS, DEFAULT_ATTACK, Decision, Parameters


def default_attack(gives: Access) -> str:
    return DEFAULT_ATTACK if gives == "gradients" else Decision.name


def attacks_for(gives: Access) -> list[str]:
    return [name for name, attack in ATTACKS.items() if suffices(gives, attack.needs)]


def access_used(attacks: Iterable[Parameters], gives: Access) -> Access:
    """Returns the most that any of the `attacks` takes from a model that `gives` that."""
    used = {"scores" if each.takes_scores and gives != "labels" else each.needs for each in attacks}
    return "gradients" if "gradients" in used else "scores" if "scores" in used else "labels"


def check_access(model: str, gives: Access, attack: Parameters | type[Parameters]) -> None:
    if not suffices(gives, attack.needs):
        raise InvalidInput(
            f"{attack.name} needs {attack.needs}, and {model} gives {IN_WORDS[gives]}. "
            f"It takes {', '.join(attacks_for(gives))}.",
            "attack",
        )

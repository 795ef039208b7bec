import pytest
from hypothesis import given
from hypothesis import strategies as st

from greenfly.descriptions import ModelDescription
from greenfly.errors import InvalidInput
from greenfly.schemas.builtin import BUILTIN_MODELS, FLOWER_CNN, INCEPTION_V3, MNIST_CNN
from greenfly.schemas.formatting import settings
from greenfly.schemas.model_defaults import overridden
from greenfly.schemas.parameters import ATTACKS
from greenfly.schemas.requests import AttackRequest, resolve_attack, resolve_parameters, tidy_fields
from greenfly.settings import Settings


def resolved(**fields):
    return resolve_attack(
        tidy_fields(fields.items()), BUILTIN_MODELS.__getitem__, Settings().max_gradients
    ).model_dump()


@pytest.mark.parametrize("text", ["8/255", " 8 / 255 ", "0.03137", "0.033", "3.2e-2"])
def test_epsilon_is_a_whole_number_of_levels(text):
    assert resolved(attack="pgd", epsilon=text)["epsilon"] == 8 / 255


@pytest.mark.parametrize(("text", "levels"), [("0.03", 7), ("0.05", 12), ("0.3", 76), ("0.0039", 1), ("0.1", 25)])
def test_usual_decimals_keep_working_and_are_shown_as_used(text, levels):
    assert settings(resolved(attack="pgd", epsilon=text), ["epsilon"]) == [f"ε {levels}/255"]


def test_a_stored_default_just_short_of_a_level_still_opens():
    defaults = overridden({}, {"pgd": {"epsilon": 0.0078}})
    assert resolve_parameters("pgd", {}, False, defaults).epsilon == 1 / 255


@pytest.mark.parametrize(
    ("stated", "attack", "given", "expected"),
    [
        ({"pgd": {"steps": 40}}, "pgd", {}, {"steps": 40, "epsilon": 76 / 255}),
        ({"pgd": {"epsilon": "4/255"}}, "pgd", {"norm": "l2"}, {"epsilon": 2}),
        ({"pgd": {"norm": "l2"}}, "pgd", {}, {"norm": "l2", "epsilon": 2}),
        ({"pgd": {"norm": "l2", "epsilon": 1}}, "pgd", {}, {"norm": "l2", "epsilon": 1}),
        ({"pgd": {"norm": "l2", "epsilon": 1}}, "pgd", {"norm": "linf"}, {"epsilon": 76 / 255}),
        ({"lattice": {"steps": 50}}, "lattice", {}, {"steps": 50}),
    ],
)
def test_one_default_leaves_the_others(stated, attack, given, expected):
    defaults = overridden(MNIST_CNN.defaults, stated)
    assert resolve_parameters(attack, given, False, defaults).model_dump(include=set(expected)) == expected


def test_a_request_repeats_where_classes_are_named_by_numbers():
    model = ModelDescription(name="mine", summary="", input=FLOWER_CNN.input, classes=["1", "10", "2", "003"])
    request = resolve_attack({"label": "10", "target": "3"}, lambda _: model, 1000)
    stored = AttackRequest.model_validate(request.model_dump())
    again = resolve_attack(stored.model_dump(), lambda _: model, 1000)
    assert [(each.label, each.target) for each in (request, stored, again)] == [(1, 3)] * 3
    with pytest.raises(InvalidInput, match="index:0"):
        model.class_index("0")


def test_names_ignore_case_and_spaces_and_empty_fields_are_absent():
    typed = {
        " Model ": " Flower_CNN",
        "ATTACK": "PGD ",
        "norm": "LInf",
        "target": " Tulip ",
        "steps": " ",
        "theta": "",
    }
    assert resolved(**typed) == resolved(model="flower_cnn", attack="pgd", target="4")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"attack": "pgd", "epsilon": "8"}, "did you mean 8/255"),
        ({"attack": "fgsm", "epsilon": "0.001"}, "under one 8-bit level"),
        ({"attack": "pgd", "epsilon": "0.0078"}, "Write 2/255 or 1/255"),
        ({"attack": "auto", "epsilon": "0.031"}, "Write 8/255 or 7/255"),
        ({"attack": "pgd", "step_size": "2"}, "did you mean 2/255"),
        ({"attack": "pgd", "epsilon": "nan"}, "epsilon should be"),
        ({"attack": "pgd", "epsilon": "1/0"}, "a fraction such as"),
        ({"attack": "pgd", "epsilon": "0,03"}, "a decimal such as"),
        ({"attack": "pgd", "epsilon": "-0.1"}, "greater than or equal to 0"),
        ({"attack": "pgd", "norm": "l0"}, "'linf' or 'l2'"),
        ({"attack": "fgsm", "steps": "3"}, "fgsm does not take 'steps'"),
        ({"epsilon": "0.1"}, "Attacks that take it: fgsm, bim, pgd"),
        ({"taget": "3"}, "Did you mean target"),
        ({"attack": "nope"}, "Choose from lattice"),
        ({"steps": "1e99"}, "steps should be"),
        ({"attack": "cw", "steps": "1000000"}, "over the limit"),
        ({"steps": "50", "max_steps": "20"}, "max_steps must be at least"),
        ({"target": "crane"}, r"134 \(crane bird\), 517 \(crane machine\)"),
        ({"target": "retriev"}, r"Near matches: 205 \(flat-coated retriever\), 206"),
        ({"target": "goldfsh"}, r"Near matches: 1 \(goldfish\)"),
        ({"target": "1000"}, "classes 0 to 999"),
        ({"label": "-1"}, "classes 0 to 999"),
        ({"label": "3", "target": "3"}, "Choose another target"),
        ({"steps": "3", "STEPS": "4"}, "given twice"),
    ],
)
def test_a_wrong_field_says_what_to_change(fields, message):
    with pytest.raises(InvalidInput, match=message):
        resolved(**fields)


@pytest.mark.parametrize(
    ("model", "name", "index"),
    [
        (FLOWER_CNN, "Roses", 2),
        (FLOWER_CNN, "daisies", 0),
        (INCEPTION_V3, "golden_retriever", 207),
        (INCEPTION_V3, "n01443537", 1),
        (INCEPTION_V3, "tabby cat", 281),
    ],
)
def test_a_class_is_found_by_any_of_its_names(model, name, index):
    assert model.class_index(name) == index


def test_the_published_cw_budget_is_within_the_default_limit():
    assert resolved(attack="cw", search_steps="9", steps="10000")["steps"] == 10_000


@pytest.mark.parametrize("target", [None, "1"])
def test_one_of_steps_and_max_steps_moves_the_other(target):
    assert resolved(steps="1000", target=target)["max_steps"] == 1000
    assert resolved(max_steps="3", target=target)["steps"] == 3


@pytest.mark.parametrize("attack", ATTACKS)
@given(st.data())
def test_a_request_is_refused_or_resolves_to_itself(attack, data):
    values = st.one_of(st.floats(), st.floats(0, 1), st.integers(-1, 400), st.text(max_size=5), st.just("l2")).map(str)
    names = [name for name in ATTACKS[attack].model_fields if name != "surrogates"]
    needed = {"model": "flower_cnn", "surrogates": "flower_cnn_robust"} if attack == "transfer" else {}
    fields = needed | data.draw(st.dictionaries(st.sampled_from(names), values, max_size=2))
    try:
        dumped = resolved(attack=attack, **fields)
    except InvalidInput as refusal:
        dumped, field = resolved(attack=attack, **needed), refusal.field
        assert field in ATTACKS[attack].model_fields
    assert resolved(**{name: str(value) for name, value in dumped.items()}) == dumped
    assert AttackRequest.model_validate(dumped).model_dump() == dumped

"""Descriptions of the models that ship with Greenfly."""

from importlib.resources import files

from greenfly.descriptions import ModelDescription, Preprocessing
from greenfly.schemas.parameters import budget_defaults

DEFAULT_MODEL = "inception_v3"

_IMAGENET = [
    line.replace("\t", ", ").split(", ")
    for line in files("greenfly.schemas").joinpath("imagenet_classes.tsv").read_text("utf-8").splitlines()
]
IMAGENET_CLASSES = [lemma for _wordnet_id, lemma, *_synonyms in _IMAGENET]
IMAGENET_ALIASES = [[wordnet_id, *synonyms] for wordnet_id, _lemma, *synonyms in _IMAGENET]

INCEPTION_V3 = ModelDescription(
    name="inception_v3",
    summary="Inception v3 with torchvision's ImageNet weights.",
    input=Preprocessing(size=299, resize=342),
    classes=IMAGENET_CLASSES,
    aliases=IMAGENET_ALIASES,
    defaults={"cw": {"search_steps": 3, "steps": 20, "learning_rate": 0.003}} | budget_defaults(l2=3),
)
FLOWER_CNN = ModelDescription(
    name="flower_cnn",
    summary="A three-layer convolutional network for five kinds of flower.",
    input=Preprocessing(size=128, resize=128),
    classes=["daisy", "dandelion", "rose", "sunflower", "tulip"],
    defaults={"cw": {"learning_rate": 0.01}} | budget_defaults(l2=3),
)
MNIST_CNN = ModelDescription(
    name="mnist_cnn",
    summary="Carlini and Wagner's network for handwritten digits, white on black.",
    input=Preprocessing(size=28, resize=28, channels=1),
    classes=[str(digit) for digit in range(10)],
    aliases=[[word] for word in ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]],
    defaults={"cw": {"learning_rate": 0.3}, "lattice:l2": {"steps": 30}} | budget_defaults(l2=2, linf=0.3),
)
CIFAR10_CNN = ModelDescription(
    name="cifar10_cnn",
    summary="Carlini and Wagner's network for CIFAR-10.",
    input=Preprocessing(size=32, resize=32),
    classes=["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"],
    defaults={"cw": {"learning_rate": 0.01, "initial_c": 0.1}} | budget_defaults(l2=0.5),
)

FLOWER_CNN_ROBUST = FLOWER_CNN.model_copy(
    update={"name": "flower_cnn_robust", "summary": "flower_cnn, trained on PGD examples of ε 0.05."}
)
MNIST_CNN_ROBUST = MNIST_CNN.model_copy(
    update={"name": "mnist_cnn_robust", "summary": "mnist_cnn, trained on DDN examples of L2 up to 2.4."}
)
CIFAR10_CNN_ROBUST = CIFAR10_CNN.model_copy(
    update={"name": "cifar10_cnn_robust", "summary": "cifar10_cnn, trained on PGD examples of ε 8/255."}
)

BUILTIN_MODELS = {
    model.name: model
    for model in (
        INCEPTION_V3,
        FLOWER_CNN,
        FLOWER_CNN_ROBUST,
        MNIST_CNN,
        MNIST_CNN_ROBUST,
        CIFAR10_CNN,
        CIFAR10_CNN_ROBUST,
    )
}

"""The peers' attacks, each as a function of (model, images, classes, targeted)."""

import sys
from unittest.mock import MagicMock

sys.modules["visdom"] = MagicMock()  # adversarial-library imports it only to plot.

import foolbox  # noqa: E402
import numpy as np  # noqa: E402
import torch  # noqa: E402
import torchattack  # noqa: E402
import torchattacks  # noqa: E402
from adv_lib import attacks as adv_lib  # noqa: E402
from art.attacks import evasion  # noqa: E402
from art.estimators.classification import PyTorchClassifier  # noqa: E402
from pyautoattack import AutoAttack  # noqa: E402


def adversarial_library(name, **options):
    attack = getattr(adv_lib, name)
    return lambda model, images, classes, targeted: attack(model, images, classes, targeted=targeted, **options)


def fmn(norm, **options):
    return adversarial_library("fmn", norm={"l0": 0, "l1": 1, "l2": 2, "linf": torch.inf}[norm], **options)


def with_foolbox(name, epsilon=None, **options):
    def attack(model, images, classes, targeted):
        criterion = foolbox.TargetedMisclassification if targeted else foolbox.Misclassification
        budget = {} if epsilon is None else {"epsilon": epsilon}
        wrapped = foolbox.PyTorchModel(model, (0, 1), device=images.device)
        # `run` leaves out Foolbox's own check of the result, as the other peers make none.
        return getattr(foolbox.attacks, name)(**options).run(wrapped, images, criterion(classes), **budget)

    return attack


def with_torchattacks(name, **options):
    def attack(model, images, classes, targeted):
        built = getattr(torchattacks, name)(model, **options)
        if targeted:
            built.set_mode_targeted_by_label(quiet=True)
        return built(images, classes)

    return attack


def with_torchattack(name, **options):
    def attack(model, images, classes, targeted):
        return getattr(torchattack, name)(model, None, images.device, targeted=targeted, **options)(images, classes)

    return attack


def art_patch(model, images, target, class_count, width):
    """Returns a sticker of that `width` from ART's Adam, after 6,000 gradients: three times as many as ours takes."""
    side, shape = images.shape[2], (images.shape[1], width, width)
    options = {"rotation_max": 20.0, "scale_min": width / side / 1.15, "scale_max": width / side * 1.15}
    options |= {"learning_rate": 0.03, "max_iter": 6000 // len(images), "batch_size": 4, "patch_shape": shape}
    built = evasion.AdversarialPatchPyTorch(_art_classifier(model, images, class_count), verbose=False, **options)
    labels = np.eye(class_count, dtype=np.float32)[[target] * len(images)]
    return torch.from_numpy(built.generate(images.cpu().numpy(), labels)[0])


def _art_classifier(model, images, class_count):
    device, loss = "gpu" if images.is_cuda else "cpu", torch.nn.CrossEntropyLoss()
    return PyTorchClassifier(model, loss, images.shape[1:], class_count, clip_values=(0, 1), device_type=device)


def with_art(name, class_count, **options):
    def attack(model, images, classes, targeted):
        classifier = _art_classifier(model, images, class_count)
        built = getattr(evasion, name)(classifier, batch_size=len(images), **options)
        found = built.generate(images.cpu().numpy(), np.eye(class_count, dtype=np.float32)[classes.cpu().numpy()])
        return torch.from_numpy(found).to(images)

    return attack


def autoattack(norm, epsilon, class_count):
    """The authors' standard version."""

    def attack(model, images, classes, _targeted):
        built = AutoAttack(model, norm={"linf": "Linf", "l2": "L2"}[norm], eps=epsilon, device=images.device, seed=0)
        built.logger.setLevel("ERROR")  # It warns of masked gradients on every batch.
        built.apgd_targeted.n_target_classes = built.fab.n_target_classes = min(class_count - 1, 9)
        return built.run_standard_evaluation(images, classes, batch_size=len(images))[0]

    return attack


def then_checked(attack):
    def checked(model, images, classes, targeted):
        found = attack(model, images, classes, targeted)
        model(found.detach())
        return found

    return checked


def behind_rounding(attack):
    """Shows the model only 8-bit images. Without this, FMN's results do not survive saving."""

    def rounded(model, *arguments):
        return attack(lambda images: model(images + ((images * 255).round() / 255 - images).detach()), *arguments)

    return rounded


def tuned_fmn(steps):
    return behind_rounding(fmn("l2", steps=steps, γ_init=0.3))


DDN_100 = adversarial_library("ddn", steps=100)

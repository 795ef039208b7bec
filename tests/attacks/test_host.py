"""Greenfly changes nothing in the program that imports or calls it."""

import subprocess
import sys

import pytest

STATE = """
import logging, signal, sys, numpy, torch
from PIL import Image

def state():
    b = torch.backends
    levels = b, b.cudnn, b.cudnn.conv, b.cuda.matmul, b.mkldnn, b.mkldnn.conv, b.mkldnn.matmul
    return {
        "pillow": (Image.MAX_IMAGE_PIXELS, "HEIF" in Image.OPEN),
        "precision": [level.fp32_precision for level in levels],
        "torch": (b.cudnn.deterministic, b.cudnn.benchmark, torch.is_grad_enabled(), torch.get_num_threads()),
        "random": (torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist()),
        "logging": (logging.root.handlers[:], logging.root.level),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "path": sys.path[:],
    }

def changed(before):
    return [name for name, value in state().items() if value != before[name]]
"""
IMPORTS = """
import importlib, pkgutil
before = state()
for name in ["", *"_app _attacks _cli _evaluation _models _training _worker".split()]:
    package = importlib.import_module("greenfly" + name)
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
        assert not changed(before), (module.name, changed(before))
"""
CALLS = """
from greenfly_attacks import attack

class Watchful(torch.nn.Linear):
    def forward(self, images):
        assert {torch.backends.cudnn.conv.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision} == {"ieee"}
        return super().forward(images.flatten(1))

model, images = Watchful(48, 3), torch.rand(2, 3, 4, 4)
for setting in (
    "pass",
    "torch.backends.fp32_precision = 'tf32'",
    "torch.set_float32_matmul_precision('medium')",
    "torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.benchmark = True",
):
    exec(setting)
    before = state()
    assert attack(model, images).success.all()
    assert not changed(before), (setting, changed(before))
"""


@pytest.mark.parametrize("program", [IMPORTS, CALLS], ids=["imports", "calls"])
@pytest.mark.slow
def test_the_host_program_keeps_its_settings(program):
    ran = subprocess.run([sys.executable, "-c", STATE + program], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr

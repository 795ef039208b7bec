"""Devices that this machine may lack."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from greenfly.errors import InvalidInput
from greenfly_attacks import attack, pipeline
from greenfly_models.devices import choose_device, has_fast_bfloat16
from tests.support.toys import Toy, images_of


def test_an_old_gpu_is_named_and_not_used(monkeypatch, caplog):
    answers = {
        "is_available": True,
        "get_arch_list": ["sm_75", "sm_100"],
        "device_count": 1,
        "get_device_capability": (7, 0),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    assert (choose_device().type, "Turing" in caplog.text) == ("cpu", True)
    with pytest.raises(InvalidInput, match=r"capability 7\.0"):
        choose_device("cuda:0")


def test_a_torch_without_the_private_call_has_no_bfloat16(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    assert not has_fast_bfloat16(torch.device("cpu"))


class WithoutFloat64(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        assert getattr(result, "dtype", None) != torch.float64, operation
        return result


@pytest.mark.parametrize("name", ["pgd", "apgd", "square", "auto"])
def test_the_searches_need_no_float64_which_apples_gpus_lack(name, monkeypatch):
    def run_method(*arguments, run=pipeline.run_method):
        with WithoutFloat64():
            return (yield from run(*arguments))

    monkeypatch.setattr(pipeline, "run_method", run_method)
    steps = {} if name == "auto" else {"steps": 3}
    assert len(attack(Toy().float(), images_of(4).float(), name, norm="l2", epsilon=0.2, **steps).images) == 4

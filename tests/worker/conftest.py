import subprocess

import pytest

from tests.conftest import program, skip_unless
from tests.support.stack import Stack


@pytest.fixture
def start(tmp_path):
    def start(on_redis=True, **settings):
        stacks.append(Stack(tmp_path, on_redis and bool(program("redis-server")), **settings))
        return stacks[-1]

    stacks = []
    yield start
    for stack in stacks:
        stack.__exit__()


@pytest.fixture
def start_small(start, tmp_path):
    """Without Inception v3, which takes most of a worker's start."""
    offline = {"HF_HOME": tmp_path / "empty", "HF_HUB_OFFLINE": 1, "OMP_NUM_THREADS": 1}
    return lambda *arguments, **settings: start(*arguments, **offline | settings)


@pytest.fixture
def mount(tmp_path):
    def mount(megabytes):
        mounted = subprocess.run(
            ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", disk], capture_output=True
        )
        skip_unless(mounted.returncode == 0, "mounting a small disk needs root")
        return disk

    (disk := tmp_path / "disk").mkdir()
    yield mount
    subprocess.run(["umount", "--lazy", disk], capture_output=True)

"""Builds the image, with Docker or else Buildah, and serves an attack from it."""

import os
import shutil
import subprocess
from contextlib import ExitStack

import httpx
import pytest

from tests.conftest import program
from tests.deployment.test_containers import ROOT
from tests.support.photos import jpeg
from tests.support.stack import Process, free_port, start_redis, wait_until

IMAGE, USER = "greenfly:test", 10001


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@pytest.mark.image
@pytest.mark.timeout(3600)
def test_the_images_api_and_worker_serve_an_attack(tmp_path):
    program("redis-server")
    docker = shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0
    tool, variant = "docker" if docker else program("buildah"), os.environ.get("VARIANT", "cpu")
    run(tool, "build", "--network", "host", "--build-arg", f"VARIANT={variant}", "--tag", IMAGE, ROOT)
    (data := tmp_path / "data").mkdir()
    data.chmod(0o777)
    with ExitStack() as cleanup:
        (redis, url), port = start_redis(tmp_path), free_port()
        cleanup.callback(redis.kill)
        options = ["--network", "host", "--volume", f"{data}:/data", "--env", f"GREENFLY_REDIS_URL={url}"]
        options += ["--env", "HF_HUB_OFFLINE=1"]  # The shipped models are enough.
        for name, arguments in {"api": ["serve", "--port", str(port)], "worker": ["worker"]}.items():
            container = f"greenfly-test-{name}-{port}"
            if docker:
                command = [tool, "run", "--name", container, *options, IMAGE]
            else:
                command = [tool, "run", *options, run(tool, "from", "--name", container, IMAGE), "--"]
            cleanup.callback(run, tool, "rm", *["--force"] * bool(docker), container)
            cleanup.callback(Process([*command, "greenfly", *arguments], None, tmp_path / f"{name}.log").stop)
        wait_until(lambda: httpx.get(f"http://127.0.0.1:{port}/readyz").is_success, 300, 1)
        job = httpx.post(
            f"http://127.0.0.1:{port}/attack", files={"image": jpeg()}, data={"model": "flower_cnn"}, timeout=70
        )
        assert job.json()["result"]["success"]
        assert (data / "files").stat().st_uid == USER or os.getuid() != 0  # A rootless engine maps users to others.

"""What can be checked of the containers without a Docker engine."""

import json
import re
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.conftest import program
from tests.support.photos import jpeg
from tests.support.stack import GREENFLY, Process, clean_environment, free_port, wait_until

ROOT = Path(__file__).parents[2]


def services(*files):
    options = [option for file in ("docker-compose.yml", *files) for option in ("-f", file)]
    command = [program("docker-compose"), *options, "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=clean_environment()))["services"]


def test_the_dockerfile_passes_hadolint():
    ran = subprocess.run([program("hadolint"), ROOT / "Dockerfile"], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, "")


def test_the_workflow_passes_actionlint():
    ran = subprocess.run([program("actionlint"), ROOT / ".github/workflows/ci.yml"], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, "")


def test_only_the_api_is_published_and_only_on_loopback():
    ports = [(name, port["host_ip"]) for name, service in services().items() for port in service.get("ports", [])]
    assert ports == [("api", "127.0.0.1")]


def test_the_gpu_override_gives_the_worker_a_gpu_and_the_cuda_image():
    worker = services("docker-compose.gpu.yml")["worker"]
    assert f"AS torch-{worker['build']['args']['VARIANT']}" in (ROOT / "Dockerfile").read_text()
    assert worker["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert worker["environment"]["GREENFLY_REDIS_URL"]


@pytest.mark.slow
def test_each_services_own_command_runs_the_main_job(tmp_path):
    program("redis-server")
    api_port, redis_port, processes = str(free_port()), str(free_port()), []

    def on_this_machine(text, service):
        """Volumes become folders, and the network's names and ports become free loopback ones."""
        for volume in service["volumes"]:
            (folder := tmp_path / volume["source"]).mkdir(exist_ok=True)
            if text == volume["target"]:
                return str(folder)
        ports = {"8000": api_port, "6379": redis_port, "//redis:": "//127.0.0.1:"}
        return re.sub("|".join(ports), lambda match: ports[match[0]], text)

    try:
        for name, service in sorted(services().items(), key=lambda item: "depends_on" in item[1]):
            environment = clean_environment(PATH=f"{Path(GREENFLY).parent}:{clean_environment()['PATH']}")
            environment |= {key: on_this_machine(text, service) for key, text in service.get("environment", {}).items()}
            command, check = (
                [on_this_machine(word, service) for word in words]
                for words in (service["command"], service["healthcheck"]["test"][1:])
            )

            def healthy(check=check, environment=environment):
                return subprocess.run(check, env=environment, capture_output=True).returncode == 0

            assert not healthy()
            processes.append(Process(command, environment, tmp_path / f"{name}.log"))
            wait_until(healthy, pause=1)
            assert service["restart"] == "unless-stopped"
        job = httpx.post(f"http://127.0.0.1:{api_port}/attack", files={"image": jpeg()}, timeout=70).json()
        assert job["result"]["success"]
        assert any((tmp_path / "redis").rglob("*.aof"))
    finally:
        for process in processes:
            process.kill()

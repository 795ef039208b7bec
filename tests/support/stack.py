"""Real Greenfly and Redis processes on free loopback ports, for the tests and the benchmarks."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import redis

GREENFLY = str(Path(sys.executable).with_name("greenfly"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=90, pause=0.05):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError, redis.RedisError):
            if value := condition():
                return value
        time.sleep(pause)
    raise TimeoutError(f"Still false after {seconds} s")


def clean_environment(**settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GREENFLY_")}
    return inherited | {
        name if name.isupper() else f"GREENFLY_{name.upper()}": str(value) for name, value in settings.items()
    }


class Process:
    def __init__(self, command, environment, log):
        self.command, self.environment, self.log = command, environment, log
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.popen = subprocess.Popen(
                self.command,
                env=self.environment,
                cwd=self.log.parent,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill(self):
        """kill -9, children included."""
        if self.popen.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.popen.pid, signal.SIGKILL)
            self.popen.wait()

    def stop(self):
        self.popen.terminate()
        return self.popen.wait(20)

    def computing_child(self):
        children = psutil.Process(self.popen.pid).children()
        return next(child for child in children if "spawn_main" in " ".join(child.cmdline()))


def start_redis(folder, more_options=""):
    port = free_port()
    options = f"--port {port} --bind 127.0.0.1 --appendonly yes --appendfsync always --maxmemory-policy noeviction"
    options += f" {more_options}"
    process, url = (
        Process(["redis-server", *options.split()], None, folder / "redis.log"),
        f"redis://127.0.0.1:{port}/0",
    )
    wait_until(redis.Redis.from_url(url).ping)
    return process, url


class Stack:
    """Settings in lower case become GREENFLY_ variables; those in upper case are passed as they are."""

    def __init__(self, folder, on_redis=False, workers=1, greenfly=GREENFLY, **settings):
        self.folder, self.greenfly, self.processes, self.workers = Path(folder), greenfly, [], []
        self.settings = {"data_dir": self.folder / "data"} | settings
        self.files = self.settings["data_dir"] / "files"
        if on_redis:
            self.redis, self.settings["redis_url"] = start_redis(self.folder)
            self.processes.append(self.redis)
        self.api, self.url = self.start_api()
        key = str(settings.get("api_keys", "")).split(",")[0]
        self.http = httpx.Client(
            base_url=self.url, timeout=120, headers={"Authorization": f"Bearer {key}"} if key else {}
        )
        for _ in range(workers if "redis_url" in self.settings else 0):
            self.start_worker()

    def run(self, name, command, **settings):
        log = self.folder / f"{name}-{len(self.processes)}.log"
        self.processes.append(Process(command, clean_environment(**self.settings | settings), log))
        return self.processes[-1]

    def start_api(self, **settings):
        port = free_port()
        return self.run("api", [self.greenfly, "serve", "--port", str(port)], **settings), f"http://127.0.0.1:{port}"

    def start_worker(self, **settings):
        self.workers.append(self.run("worker", [self.greenfly, "worker"], **settings))
        return self.workers[-1]

    def ready(self, workers=1):
        try:
            wait_until(lambda: self.http.get("/readyz").json().get("workers", 0) >= workers, 200, 0.1)
        except TimeoutError:
            raise TimeoutError(self.logs()) from None
        return self

    def attack(self, image, headers=None, inline=False, **fields):
        query = {"inline": str(inline).lower()}
        return self.http.post("/attack", files={"image": image}, data=fields, headers=headers, params=query)

    def submit(self, image, **fields):
        return self.attack(image, {"Prefer": "respond-async"}, **fields).raise_for_status().json()["id"]

    def job(self, job_id, wait=0):
        reply = self.http.get(f"/jobs/{job_id}?inline=false", headers={"Prefer": f"wait={wait}"})
        return reply.raise_for_status().json()

    def under_way(self, job_id):
        return wait_until(lambda: (job := self.job(job_id))["status"] == "running" and job["progress"]["done"])

    def logs(self):
        return "\n".join(process.log.read_text() for process in self.processes)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.http.close()
        for process in self.processes:
            process.kill()

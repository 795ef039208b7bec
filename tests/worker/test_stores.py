"""The service on real stores: full ones, Redis with TLS and options, and S3."""

import io
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import fsspec
import numpy as np
import psutil
import pytest
import redis
from PIL import Image

import greenfly
from greenfly.datasets.files import Archive
from greenfly.errors import InvalidInput, Unavailable
from greenfly.file_store import FileStore
from greenfly.jobs.backend import Backend
from greenfly.jobs.broker import WORK_TASK, celery_app
from greenfly.settings import Settings
from tests.conftest import program
from tests.support.datasets import zipped
from tests.support.photos import jpeg, photo, saved
from tests.support.service import QUICK, assert_problem, evaluate, unlabelled
from tests.support.stack import Process, free_port, start_redis, wait_until


@pytest.fixture
def redis_with(tmp_path):
    def start(options=""):
        server, url = start_redis(tmp_path, options)
        servers.append(server)
        return url

    servers, _ = [], program("redis-server")
    yield start
    for server in servers:
        server.kill()


def test_celery_verifies_the_certificate_before_it_sends_the_password(redis_with, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=redis -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *request.split(), "-keyout", key, "-out", certificate], check=True)
    plain = redis.Redis.from_url(
        redis_with(f"--tls-port {port} --tls-cert-file {certificate} --tls-key-file {key} --tls-auth-clients no")
    )
    plain.acl_setuser("someone", enabled=True, passwords=["+p@ss"], commands=["+@all"], keys=["*"], channels=["*"])

    def publish(host, query):
        app = celery_app(f"rediss://someone:p%40ss@{host}:{port}/0{query}")
        app.conf.broker_transport_options["max_retries"] = 0
        with app.connection_for_write() as connection:  # Celery's pool would reuse the first one's settings.
            app.send_task(WORK_TASK, connection=connection)

    for host, query in (("127.0.0.1", ""), ("localhost", f"?ssl_ca_certs={certificate}")):
        with pytest.raises(Exception, match="certificate verify failed"):
            publish(host, query)
    publish("127.0.0.1", f"?ssl_ca_certs={certificate}")
    assert plain.llen("greenfly") == 1


def test_celery_and_the_store_read_an_address_alike(redis_with, tmp_path):
    url = redis_with().removesuffix("/0") + "?db=1&health_check_interval=30"
    Backend.open(Settings(data_dir=tmp_path, redis_url=url)).signals.wake_worker()
    assert redis.Redis.from_url(url).llen("greenfly") == 1


def test_a_redis_cluster_is_refused(redis_with, tmp_path):
    url = redis_with(f"--cluster-enabled yes --cluster-port {free_port()}")
    with pytest.raises(InvalidInput, match="cluster mode"):
        Backend.open(Settings(data_dir=tmp_path, redis_url=url))


@pytest.mark.slow
def test_a_full_store_says_so_and_jobs_can_still_be_deleted_and_expire(start_small, on_redis, mount):
    disk = None if on_redis else mount(8)
    stack = start_small(on_redis, job_ttl_seconds=12, **{"data_dir": disk} if disk else {}).ready()
    deleted, expiring = (stack.attack(jpeg(), model="mnist_cnn", attack="fgsm").json()["id"] for _ in range(2))
    if disk:
        subprocess.run(["dd", "if=/dev/zero", f"of={disk / 'filler'}"], capture_output=True)
    else:
        redis.Redis.from_url(stack.settings["redis_url"]).config_set("maxmemory", 1)
    assert_problem(stack.http.get("/readyz"), 503, "is full")
    assert_problem(stack.attack(jpeg(), **QUICK), 507, "is full")
    assert stack.http.delete(f"/jobs/{deleted}").status_code == 204
    wait_until(lambda: stack.http.get("/jobs").json()["jobs"] == [], 30)
    assert not (stack.files / expiring).exists()


@pytest.mark.slow
def test_a_finished_job_waits_for_room_in_redis(start_small):
    stack = start_small().ready()
    job_id = stack.submit(jpeg(), model="flower_cnn", attack="ddn", steps=200)
    stack.under_way(job_id)
    (server := redis.Redis.from_url(stack.settings["redis_url"])).config_set("maxmemory", 1)
    wait_until(lambda: any((stack.files / job_id).glob("*/adversarial.png")), 30)
    time.sleep(1)
    server.config_set("maxmemory", 0)
    assert stack.job(job_id, wait=30)["status"] == "done"


@pytest.fixture
def s3(tmp_path):
    ports = [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    ports += [f"-s3.port={(port := free_port())}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"]
    keys = {"AWS_ACCESS_KEY_ID": "greenfly", "AWS_SECRET_ACCESS_KEY": "only-for-this-test"}
    options = ["-ip=127.0.0.1", f"-dir={tmp_path}", "-s3", "-volume.minFreeSpace=0", "-master.volumeSizeLimitMB=64"]
    server = Process([program("weed"), "server", *options, *ports], os.environ | keys, tmp_path / "s3.log")
    environment = keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_MAX_ATTEMPTS": "1"}
    environment |= {"AWS_EC2_METADATA_DISABLED": "true"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)

        def make_bucket():
            with suppress(Exception):
                fsspec.filesystem("s3").mkdirs("jobs", exist_ok=True)
                return fsspec.filesystem("s3").pipe("jobs/probe", b"0") or True

        try:
            yield server, wait_until(make_bucket, 120, 0.5) and "s3://jobs/greenfly"
        finally:
            server.kill()


@pytest.mark.slow
def test_two_workers_share_an_evaluation_on_s3(start_small, s3):
    server, url = s3
    stack = start_small(workers=2, files_url=url).ready(workers=2)
    job = evaluate(stack, unlabelled(90), [{"attack": "bim", "steps": 3}], {"Prefer": "wait=110"}).json()
    assert (job["status"], job["result"]["images"]) == ("done", 90)
    assert all(re.search(rf"job={job['id']}-\d done", worker.log.read_text()) for worker in stack.workers)
    assert (
        len(Archive(io.BytesIO(stack.http.get(job["result"]["files"]["adversarial.zip"]).content), Settings()).names)
        == 90
    )

    files, fetched = FileStore(url), []
    files.write("large.zip", zipped({f"{index}.png": os.urandom(10**5) for index in range(200)}))
    with files.open("large.zip") as file:
        fetch = file.raw._file.cache.fetcher
        file.raw._file.cache.fetcher = lambda start, end: fetched.append(end - start) or fetch(start, end)
        archive = Archive(file, Settings())
        assert sum(len(archive.read(name)) for name in archive.names[::10]) == 2 * 10**6
        assert 2 * 10**6 < sum(fetched) < 5 * 10**6

        server.kill()
        with pytest.raises(Unavailable):
            file.read(10**6)
    assert_problem(stack.attack(jpeg(), **QUICK), 503, "file store")


@pytest.mark.slow
def test_many_readers_of_a_large_job_take_the_memory_of_few(start_small):
    stack = start_small(False).ready()
    noise = np.random.default_rng(0).integers(0, 8, (2000, 3000, 3), np.uint8)
    upload = saved(Image.fromarray(np.asarray(photo().resize((3000, 2000))) // 2 + noise), compress_level=1)
    job = stack.attack(upload, **QUICK, resolution="original").json()
    api = psutil.Process(stack.api.popen.pid)

    def peak_during(links):
        with ThreadPoolExecutor(len(links)) as threads:
            replies, peak = [threads.submit(stack.http.get, link) for link in links], 0
            while not all(reply.done() for reply in replies):
                peak = max(peak, api.memory_info().rss)
                time.sleep(0.01)
        assert all(reply.result().is_success for reply in replies)
        return peak

    links = [f"/jobs/{job['id']}", *job["result"]["files"].values()]
    one = peak_during(links[:1])
    assert peak_during(links * 2) < 1.6 * one


@pytest.mark.slow
def test_links_the_page_and_the_client_work_under_a_sub_path(start_small, tmp_path):
    stack = start_small(False, root_path="/tools/greenfly/", api_keys="a-key").ready()
    reply = stack.attack(jpeg(), **QUICK)  # As the proxy passes it on, without the sub-path.
    link = reply.json()["result"]["files"]["adversarial.png"]
    assert link == f"{reply.headers['Location']}/adversarial.png"
    assert link.startswith("/tools/greenfly/jobs/")
    greenfly.Client(stack.url, key="a-key").download(link, tmp_path / "file.png")
    assert Image.open(tmp_path / "file.png").size == (128, 128)
    page, script, docs = (
        stack.http.get(path, headers={"Authorization": ""}) for path in ("/", "/static/page/main.js", "/docs")
    )
    assert (script.status_code, re.findall('(?:src|href)="/', page.text + docs.text)) == (200, [])
    assert stack.http.get("/openapi.json").json()["servers"] == [{"url": "/tools/greenfly"}]

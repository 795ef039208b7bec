import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from kombu.exceptions import ContentDisallowed
from kombu.serialization import dumps, loads, prepare_accept_content

from greenfly.jobs.broker import celery_app
from tests.conftest import program
from tests.support.photos import jpeg
from tests.support.service import QUICK
from tests.support.stack import GREENFLY, Stack, clean_environment, wait_until

FIRST, SECOND = "first-secret-key", "second-secret-key"


def bearing(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    program("redis-server")
    settings = {"api_keys": f"{FIRST}, {SECOND}", "allowed_hosts": "greenfly.example", "max_jobs_per_key": 3}
    with Stack(tmp_path_factory.mktemp("guarded"), on_redis=True, workers=0, **settings) as stack:
        wait_until(lambda: stack.http.get("/healthz"))
        yield stack


@pytest.mark.parametrize("headers", [{}, bearing("wrong"), bearing(FIRST[:-1]), {"Authorization": f"Basic {FIRST}"}])
@pytest.mark.parametrize("path", ["/jobs", "/models", "/metrics", "/attack", "/static/../jobs"])
def test_a_request_without_a_valid_key_is_refused(guarded, path, headers):
    reply = httpx.get(guarded.url + path, headers=headers)
    assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize("path", ["/healthz", "/docs", "/openapi.json"])
def test_probes_and_pages_need_no_key(guarded, path):
    assert httpx.get(guarded.url + path).status_code == 200


def test_the_key_is_checked_before_the_body_is_read(guarded):
    with socket.create_connection(("127.0.0.1", guarded.http.base_url.port), timeout=10) as connection:
        connection.sendall(b"POST /attack HTTP/1.1\r\nHost: localhost\r\nContent-Length: 5000\r\n\r\n")
        assert connection.recv(1000).startswith(b"HTTP/1.1 401")


def test_a_key_has_its_own_jobs_retry_keys_and_limit(guarded):
    def submit(key, **headers):
        return guarded.attack(jpeg(), bearing(key) | {"Prefer": "respond-async"} | headers, **QUICK)

    mine, theirs = (submit(key, **{"Idempotency-Key": "same"}).json()["id"] for key in (FIRST, SECOND))
    assert mine != theirs
    assert [job["id"] for job in guarded.http.get("/jobs").json()["jobs"]] == [mine]
    for method, ending in (
        ("GET", ""),
        ("GET", "/events"),
        ("GET", "/original.png"),
        ("POST", "/cancel"),
        ("DELETE", ""),
    ):
        known, unknown = (guarded.http.request(method, f"/jobs/{job_id}{ending}") for job_id in (theirs, "0" * 32))
        assert (known.status_code, known.json()) == (404, unknown.json())

    replies = [submit(FIRST) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [202, 202, 429]
    assert int(replies[2].headers["Retry-After"]) > 0
    assert submit(SECOND).status_code == 202

    guarded.http.get(f"/jobs?key={FIRST}")
    assert mine in guarded.logs()
    assert "secret" not in guarded.logs()
    assert b"secret" not in b"".join(path.read_bytes() for path in guarded.folder.rglob("*.aof"))


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9"}, 200),
        ({"Host": "[::1]:9"}, 200),
        ({"Host": "Greenfly.example", "Origin": "https://greenfly.example"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "[broken"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:9"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_a_foreign_host_or_origin_is_refused(guarded, headers, status):
    assert guarded.http.get("/attacks", headers=headers).status_code == status


@pytest.mark.parametrize("host", ["0.0.0.0", ""])
def test_it_will_not_listen_beyond_loopback_without_keys(tmp_path, host):
    environment = clean_environment(data_dir=tmp_path, api_keys=" , ")
    ran = subprocess.run(
        [GREENFLY, "serve", "--host", host], env=environment, capture_output=True, text=True, timeout=30
    )
    assert (ran.returncode, "GREENFLY_API_KEYS" in ran.stderr) == (1, True)


def test_a_worker_accepts_no_pickle():
    accepted = prepare_accept_content(celery_app("redis://127.0.0.1:1").conf.accept_content)
    content_type, encoding, body = dumps([], "pickle")
    with pytest.raises(ContentDisallowed):
        loads(body, content_type, encoding, accept=accepted)


@pytest.mark.slow
def test_the_api_keeps_to_its_openapi_document(tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--seed", "1", "--max-examples", "10", "--phases", "examples,fuzzing"]
    with Stack(tmp_path, max_job_seconds=1) as stack:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{stack.ready().url}/openapi.json"]
        ran = subprocess.run(command + options, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout

import os
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from greenfly_models.sources.builtin import stock_model
from tests.support.stack import Stack

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

FAULTY_MODELS = Path(__file__).parent / "support" / "faulty_models.toml"


def skip_unless(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("GREENFLY_TEST_NO_SKIPS") else pytest.skip)(reason)


def program(name):
    skip_unless(
        path := shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent),
        f"{name} is not installed",
    )
    return path


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("GREENFLY_TEST_DATA", "")
    skip_unless(folder and Path(folder).is_dir(), "GREENFLY_TEST_DATA does not name the data folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def stock():
    """The unfolded, eager models that returned files are judged by."""
    return cache(stock_model)


@pytest.fixture(scope="session")
def local(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("local"), models=FAULTY_MODELS) as stack:
        yield stack.ready()


@pytest.fixture(scope="session")
def distributed(tmp_path_factory):
    program("redis-server")
    with Stack(tmp_path_factory.mktemp("distributed"), on_redis=True, models=FAULTY_MODELS) as stack:
        yield stack.ready()


@pytest.fixture(params=["local", "distributed"])
def service(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "redis"])
def on_redis(request):
    return request.param == "redis" and bool(program("redis-server"))


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright  # A GPU machine need not have it.

    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=quiet)


@pytest.fixture
def page(browser):
    """A page that fails the test if it throws or reaches for another machine."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.on("pageerror", faults.append)
    page.route(
        lambda url: url.startswith("http") and "//127.0.0.1:" not in url,
        lambda route: (faults.append(route.request.url), route.abort()),
    )
    yield page
    page.close()
    assert faults == []

import pytest
from playwright.sync_api import expect

expect.set_options(timeout=30_000)


@pytest.fixture
def home(page, local):
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(local.url)
    page.select_option("#model", "flower_cnn")
    return page

"""What a user does on the page."""

from tests.support.photos import jpeg

PHONE = {"width": 390, "height": 720}


def choose(page, name="cat.jpg", content=None, field="[name=image]"):
    page.set_input_files(field, {"name": name, "mimeType": "", "buffer": content or jpeg()})


def run(page, words="Run attack"):
    before = page.url
    page.get_by_role("button", name=words).click()
    page.wait_for_url(lambda url: url != before)


def jobs_shown(page, stack):
    return [stack.job(job_id, wait=60) for job_id in page.url.rpartition("/")[2].split(",")]


def drop(page, selector, *paths):
    """Drops real files or folders, as the system's file manager does."""
    box, tools = page.locator(selector).bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    for stage in ("dragEnter", "dragOver", "drop"):
        tools.send("Input.dispatchDragEvent", {"type": stage, "x": box["x"] + 20, "y": box["y"] + 10, "data": data})

import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import program
from tests.support.photos import jpeg
from tests.support.stack import Stack

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_wheel_and_an_install_from_git_run_the_main_job(tmp_path):
    program("git")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    scripts = tmp_path / "venv" / "bin"
    for index, source in enumerate((next(tmp_path.glob("*.whl")), f"git+file://{ROOT}")):
        subprocess.run([scripts / "pip", "install", "--quiet", source], check=True, cwd=tmp_path)
        (folder := tmp_path / str(index)).mkdir()
        with Stack(folder, greenfly=scripts / "greenfly") as stack:
            for model in ("inception_v3", "flower_cnn"):
                result = stack.ready().attack(jpeg(), model=model).json()["result"]
                assert result["success"]
            for link in ("/", "/docs", result["files"]["figure.png"]):
                assert stack.http.get(link, follow_redirects=True).status_code == 200
        subprocess.run([scripts / "pip", "uninstall", "--quiet", "--yes", "greenfly"], check=True)
    subprocess.run(["rm", "-rf", tmp_path / "venv"], check=True)  # Several gigabytes.

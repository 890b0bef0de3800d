"""insitu works when it is installed, away from the checkout, without the extras that it was not given."""

import subprocess
import sys
import urllib.request
import zipfile
from pathlib import Path

import pytest

from tests.support.postgres import free_port, wait_until

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def uv(*arguments):
    return run(sys.executable, "-m", "uv", "--quiet", *arguments)


@pytest.fixture
def environment(tmp_path):
    uv("venv", "--python", sys.executable, tmp_path / "venv")
    return tmp_path / "venv" / "bin"


def check_main_job(environment):
    insitu, folder = environment / "insitu", environment.parents[1]
    assert "R²" in run(insitu, "fit", "linear", "example", "--target", "price", "-o", "m.json", cwd=folder)
    run(insitu, "show", "m.json", "--html", "m.html", cwd=folder)
    assert "<svg" in (folder / "m.html").read_text()


def check_service(environment):
    port, folder = free_port(), environment.parents[1]

    def front_page():
        assert service.poll() is None
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://127.0.0.1:{port}/"
            ) as reply:
                return reply.read()
        except OSError:
            return None

    command = [environment / "insitu", "serve", "--port", str(port), "--data-dir", folder / "data"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as service:
        try:
            assert b"insitu" in wait_until(front_page, 120)
        finally:
            service.terminate()


def test_the_wheel(environment, tmp_path):
    uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    sources = {name.removeprefix("src/") for name in run("git", "ls-files", "src", cwd=ROOT).splitlines()}
    assert sources <= set(zipfile.ZipFile(wheel).namelist())
    uv("pip", "install", "--python", environment / "python", wheel)
    check_main_job(environment)
    for extra, command in (
        ("service", ["serve"]),
        ("postgres", ["describe", f"postgresql://127.0.0.1:{free_port()}/x"]),
    ):
        refused = subprocess.run(
            [environment / "insitu", *command], capture_output=True, text=True, check=False, cwd=tmp_path
        )
        assert (refused.returncode, f"'{extra}' extra" in refused.stderr) == (2, True)
    uv("pip", "install", "--python", environment / "python", f"{wheel}[service]")
    check_service(environment)


def test_a_git_url(environment):
    uv("pip", "install", "--python", environment / "python", f"insitu[service] @ git+{ROOT.as_uri()}")
    check_main_job(environment)
    check_service(environment)

"""The Python package as users get it: installed by pip, and through its examples."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import harness
import numpy as np
import pytest
from harness import PIXELS, Events, Process
from numpy.testing import assert_allclose

pytestmark = pytest.mark.no_sanitizer  # Only Python is under test.

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "tools/python"
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def checkout(folder):
    """A copy of the package's sources, since a build leaves files beside them."""
    if not importlib.util.find_spec("pip") or not importlib.util.find_spec("setuptools"):
        pytest.skip("this Python lacks pip or setuptools")
    litter = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
    shutil.copytree(PACKAGE, folder / "checkout/tools/python", ignore=litter)
    return folder / "checkout"


def assert_installs(requirement, folder):
    site = folder / "site"
    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, requirement)
    assert (site / "pixhist/py.typed").exists()
    version = run(sys.executable, "-m", "pixhist", "--version", cwd=site)
    assert version == harness.pixhist("--version").stdout


def test_it_installs_from_a_wheel(checkout, folder):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, checkout / "tools/python")
    assert_installs(next(folder.glob("pixhist-*-py3-none-any.whl")), folder)


@pytest.mark.skipif(not shutil.which("git"), reason="there is no git")
def test_it_installs_from_a_git_url(checkout, folder):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    outside = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        run("git", *command, cwd=checkout, env=outside)
    assert_installs(f"git+file://{checkout}#subdirectory=tools/python", folder)


@pytest.fixture
def example(start_daemon, rng):
    """Runs an example while a daemon finds returns at 100 and 180 bins, or 25 and 45 m."""
    pytest.importorskip("matplotlib")
    daemon = start_daemon({"calibration.scale": 0.25, "calibration.unit": "m"})
    events = Events.returns(rng, [100] * PIXELS, 3000, 1) + Events.returns(rng, [180] * PIXELS)
    frames = iter(range(10**9))

    def run_example(name, *arguments):
        words = [str(word).format(daemon=daemon) for word in arguments]
        environment = {"PYTHONPATH": str(PACKAGE / "src"), "MPLBACKEND": "agg"}
        with Process([sys.executable, PACKAGE / "examples" / name, *words], environment) as process:

            def has_ended():
                daemon.send(events.encode(frame=next(frames)))
                daemon.wait_for_sent()
                return process.popen.poll() is not None

            harness.wait_until(has_ended, name, timeout=120)
            process.wait()
            return process.log

    return run_example


def test_the_live_plot(example, folder):
    example("live_plot.py", "{daemon.publish}", "--frames", 2, "--save", folder / "plot.png")
    assert (folder / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_point_cloud(example, folder):
    example("point_cloud.py", folder / "cloud.ply", "{daemon.publish}")
    points = np.loadtxt(folder / "cloud.ply", skiprows=8)[:, :3]
    assert_allclose(np.linalg.norm(points, axis=1), [25, 45] * PIXELS, atol=0.25)


def test_the_spectrum(example, folder):
    log = example("spectrum.py", "{daemon.control}", "--pixel", 3, "--save", folder / "plot.png")
    assert "3200 counts; the fullest bin is at 25 m" in log
    assert (folder / "plot.png").exists()

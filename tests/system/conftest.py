"""Fixtures for the system tests. The `harness` package says how to write one."""

import contextlib
import os
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest

pytest.register_assert_rewrite("harness")

from harness import Daemon, Process, program, sanitizer  # noqa: E402


def pytest_runtest_setup(item):
    if item.get_closest_marker("no_sanitizer") and sanitizer():
        pytest.skip(f"cannot run under {sanitizer()}")


@pytest.fixture
def folder():
    """A temporary folder whose path, unlike tmp_path's, is short enough for ipc sockets."""
    with tempfile.TemporaryDirectory(prefix="pixhist-") as name:
        yield Path(name)


@pytest.fixture
def start_daemon(folder):
    """Starts a Daemon, with that class's arguments. Each must stop cleanly when the test ends."""
    with contextlib.ExitStack() as cleanup:

        def start(settings=None, **options):
            own_folder = Path(tempfile.mkdtemp(dir=folder))
            daemon = cleanup.enter_context(Daemon(own_folder, settings, **options))
            daemon.start()
            return daemon

        yield start


@pytest.fixture
def daemon(start_daemon):
    """A daemon with the harness's default settings."""
    return start_daemon()


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def backend(request):
    """The compute.backend setting that gives each back end."""
    if request.param == "cuda":
        with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder)) as daemon:
            daemon.start()
            if daemon.status()["backend"] != "cuda":
                pytest.skip("there is no GPU")
    return request.param


@pytest.fixture
def start_pixhist():
    """Starts `pixhist ARGUMENTS` as a Process, which must stop cleanly when the test ends."""
    with contextlib.ExitStack() as cleanup:

        def start(*arguments, **options):
            return cleanup.enter_context(Process([program("pixhist"), *arguments], **options))

        yield start


@pytest.fixture
def spy():
    """The environment that loads spy.c into a program."""
    if sanitizer() or not program("libspy.so").exists():
        pytest.skip("libspy.so needs a build with the tests and without a sanitizer")
    return {"LD_PRELOAD": str(program("libspy.so"))}


@pytest.fixture
def rng(request):
    """Random numbers seeded by the test's name, so that a failure repeats, on either back end."""
    return np.random.default_rng(zlib.crc32(request.node.name.replace("cuda", "cpu").encode()))


@pytest.fixture(scope="session")
def data():
    """The folder of real measurements."""
    if not os.environ.get("PIXHIST_DATA"):
        pytest.skip("PIXHIST_DATA does not name a folder of real measurements")
    return Path(os.environ["PIXHIST_DATA"])

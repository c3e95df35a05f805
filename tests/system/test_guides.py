"""The guides in docs/guides run as typed, and give what their simulated instruments measured."""

import os
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import program
from harness.sandbox import Sandbox

pytestmark = pytest.mark.no_sanitizer  # Only the guides are under test.

ROOT = Path(__file__).resolve().parents[2]
h5py = pytest.importorskip("h5py")


def follow(name, folder):
    """Runs a guide's blocks in one shell, in a sandbox since they use the default ports."""
    pytest.importorskip("matplotlib")
    page = (ROOT / f"docs/guides/{name}.md").read_text()
    assert (ROOT / "docs/guides" / re.search(r"!\[.*\]\((.*)\)", page)[1]).exists()
    script = "".join(
        text if language == "sh" else f"python -c {shlex.quote(text)}\n"
        for language, text in re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL)
    )
    (folder / "tools").symlink_to(ROOT / "tools")
    variables = {
        "PATH": f"{program('pixhist').parent}:{Path(sys.executable).parent}:/usr/bin:/bin",
        "PYTHONPATH": ROOT / "tools/python/src",
        "HOME": os.environ.get("HOME", folder),  # For matplotlib's list of fonts.
        "MPLBACKEND": "agg",
    }
    shell = ["env", f"--chdir={folder}", *(f"{k}={v}" for k, v in variables.items()), "bash", "-ec"]
    with Sandbox() as host:
        output = host.run(*shell, f"trap 'kill $(jobs -p)' ERR\n{script}wait")
    assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    return output


def test_the_lidar(folder):
    output = follow("lidar", folder)
    assert "Hot: 40 (" in output and "Dead: 20 (" in output
    x, y, z, _ = np.loadtxt(folder / "scene.ply", skiprows=8).T
    places = np.column_stack([x, y, z])
    balls = [([-0.35, -0.3, 10], 0.5), ([0.5, 0.3, 12], 0.4)]
    errors = [np.linalg.norm(places - centre, axis=1) - radius for centre, radius in balls]
    error = np.abs([z - 14, y + 0.8, *errors]).min(axis=0)
    assert len(error) > 3900 and np.quantile(error, 0.9) < 0.06
    with h5py.File(folder / "scene.nxs") as file:
        assert np.count_nonzero(file["entry/image/valid"][()] == 0) in range(60, 63)


def test_the_lifetime_image(folder):
    pytest.importorskip("ptufile")
    follow("lifetime", folder)
    with h5py.File(folder / "cells.nxs") as file:
        start = float(file["entry/map_mean/names"].asstr()[1].removesuffix(".."))
        mean = file["entry/map_mean/value"][-1, 1] - start
        g, s = file["entry/map_phasor/g"][-1], file["entry/map_phasor/s"][-1]
        photons = file["entry/map_counts/counts"][-1, 0]
    for part, lifetime, by_mean in (np.s_[21:31, 23:33], 2.5, 2.35), (np.s_[8:15, 22:34], 0.8, 0.8):
        assert mean[part].mean() == pytest.approx(by_mean, abs=0.05)
        phasor = (g + 1j * s)[part].mean()
        assert phasor == pytest.approx(1 / (1 - 2j * np.pi * lifetime / 12.5), abs=0.01)
    with h5py.File(folder / "decays.nxs") as file:
        assert np.array_equal(file["entry/exposures/valid"][0].sum(axis=-1), photons)

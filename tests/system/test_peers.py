"""The script that times other libraries: what it checks and reports, never how fast they are."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

PEERS = Path(__file__).resolve().parents[2] / "tools/bench/peers"


def run_peers(*arguments, status=0):
    command = [sys.executable, PEERS, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def test_a_peer_that_is_absent_or_fails_does_not_stop_the_others(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("import os; os._exit(3)")
    (tmp_path / "cupy.py").write_text("raise ModuleNotFoundError(name='cupy')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    options = ["--pixels", "8", "--only", "torch", "cupy", "numpy", "scipy"]
    saved = tmp_path / "saved.json"
    saved.write_text(run_peers(*options, "--json", status=1))
    states = {row["peer"]: row["state"] for row in json.loads(saved.read_text())["rows"]}
    assert states == {"PyTorch": "failed", "CuPy": "absent", "numpy": "ok", "numpy + scipy": "ok"}
    shown = run_peers("--load", saved, status=1)
    assert "CuPy: absent (cupy is not installed)" in shown
    assert "exact" in shown


def test_wrong_results_are_refused():
    scene = runpy.run_path(PEERS / "scene.py")["Scene"].make(4)
    counts = np.zeros((4, 2, 8192))
    np.add.at(counts, (np.arange(4)[:, None], scene.words >> 15, scene.words & 0x7FFF), 1)
    assert scene.check_histograms(counts) == "exact"
    with pytest.raises(ValueError, match="wrong"):
        scene.check_histograms(counts[:, ::-1])
    with pytest.raises(ValueError, match="only 0"):
        scene.check_peaks(scene.returns + 1.5)


def test_pixhist_is_set_beside_the_peers_on_the_same_load_only(tmp_path):
    load = {"pixels": 8, "events": 1000, "bins": 8192}
    peer = {"peer": "numpy + scipy", "state": "ok", "job": "peaks", "scope": "one core"}
    peer |= {"method": "find_peaks", "us_per_frame": 3000, "note": ""}
    saved, bench, chart = tmp_path / "peers.json", tmp_path / "bench.json", tmp_path / "chart.png"
    saved.write_text(json.dumps({"load": load, "rows": [peer]}))
    figures = {"cpu_1": {"value": 2000}, "global": {"value": 4000}}
    bench.write_text(json.dumps({"backend": "cpu", "load": load, "figures": figures}))
    lines = run_peers("--load", saved, "--beside", bench, "--chart", chart).splitlines()
    assert [line.split()[0] for line in lines if " us " in line] == ["pixhist", "numpy"]
    assert "6.0 x" in lines[4]
    assert chart.read_bytes().startswith(b"\x89PNG")
    bench.write_text(json.dumps({"backend": "cpu", "load": load | {"bins": 512}}))
    assert not run_peers("--load", saved, "--beside", bench, status=1)


def test_large_loads_are_summed_checked_and_set_beside_pixhist(tmp_path, monkeypatch):
    (tmp_path / "scipp.py").write_text("raise ModuleNotFoundError(name='scipp')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    saved, bench, chart = tmp_path / "peers.json", tmp_path / "bench.json", tmp_path / "chart.png"
    report = json.loads(run_peers("--large", "cpu_128", "--only", "scipp", "numpy", "--json"))
    found = [(row["peer"], row["state"], row["note"]) for row in report["rows"]]
    assert found == [("scipp", "absent", "scipp is not installed"), *[("numpy", "ok", "exact")] * 2]

    saved.write_text(json.dumps(report | {"large": ["sparse_512", "neutron_1024", "cpu_128"]}))
    figures = {"sparse_512": {"value": 80}, "neutron_1024": {"error": ""}, "cpu_128": {"value": 50}}
    bench.write_text(json.dumps({"backend": "cuda", "figures": figures}))
    lines = run_peers("--load", saved, "--beside", bench, "--chart", chart).splitlines()
    on_gpu, on_cpu = (" ".join(line.split()) for line in lines if "pixhist" in line)
    assert "CUDA back end, with copies 80 us 1,250.00 M events/s" in on_gpu
    assert "CPU back end, one core 20,000 us 50.00 M events/s" in on_cpu
    assert chart.read_bytes().startswith(b"\x89PNG")
    bench.write_text(json.dumps({"backend": "cuda", "figures": {"global": {"value": 4000}}}))
    assert not run_peers("--load", saved, "--beside", bench, status=1)


def test_a_wrong_sum_is_refused(monkeypatch):
    monkeypatch.syspath_prepend(PEERS)
    large, on_cpu = (runpy.run_path(PEERS / name) for name in ("large.py", "on_cpu.py"))
    lists = large["Lists"].make(large["Load"](4, 16, 100), cycle_events=300)
    for make in on_cpu["sums_with_numpy"]().methods.values():
        kept = make(lists)
        for _ in range(7):
            kept.add_next()
        assert kept.check() == "exact"
        kept.histograms[:] = kept.histograms.reshape(16, 16)[:, ::-1].ravel()
        with pytest.raises(ValueError, match="histograms are wrong"):
            kept.check()
        kept.counts[3] += 1
        with pytest.raises(ValueError, match="map is wrong"):
            kept.check()

"""Prometheus' view of the daemon, and the example alerts."""

import http.client
import json
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE_S, Events, free_port, idle_connections, wait_until

ROOT = Path(__file__).resolve().parents[2]
RULES = ROOT / "packaging/prometheus/pixhist.rules.yml"

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")

# For each alert, series (a sample a minute, in promtool's notation) that should set it off.
TROUBLE = {
    "PixhistDown": {"up": "0x10"},
    "PixhistRestarting": {"pixhist_start_time_seconds": "0+60x10"},
    "PixhistOnCpu": {"pixhist_cpu_fallback": "1x10"},
    "PixhistStalled": {"pixhist_stalled_seconds": "9x10"},
    "PixhistLosingEvents": {"pixhist_events_late_total": "0+1x10"},
    "PixhistIncompleteFrames": {"pixhist_frames_incomplete_total": "0+100x10"},
    "PixhistMissingFrames": {"pixhist_frames_dropped_total": "0+1x10"},
    "PixhistMalformedMessages": {"pixhist_messages_malformed_total": "0+1x10"},
    "PixhistEventsOutOfRange": {"pixhist_events_out_of_range_total": "0+100x10"},
    "PixhistRingNearlyFull": {"pixhist_ring_used": "15x10"},
    "PixhistHighLatency": {'pixhist_latency_seconds_bucket{le="0.001"}': "0x10"},
    "PixhistReloadFailed": {"pixhist_reload_failed": "1x10"},
}
HEALTH = {
    "up": "1x10",
    "pixhist_ring_size": "16x10",
    "pixhist_frames_published_total": "0+6000x10",
    "pixhist_events_received_total": "0+6000x10",
} | {f'pixhist_latency_seconds_bucket{{le="{le}"}}': "0+6000x10" for le in (0.001, 1, "+Inf")}


@pytest.fixture
def daemon(start_daemon):
    return start_daemon({"metrics.listen": f"127.0.0.1:{free_port()}"}, by_file=True)


def fetch(daemon, path="/metrics", method="GET"):
    connection = http.client.HTTPConnection(daemon.settings["metrics.listen"], timeout=PATIENCE_S)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def scrape(daemon):
    daemon.status()  # Which also renews the figures behind the page.
    status, page = fetch(daemon)
    assert status == 200
    return {name: float(value) for name, value in re.findall(r"^(\w.*) (\S+)$", page, re.M)}


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_metrics_agree_with_status_and_the_results(daemon, rng):
    peaks = daemon.subscribe("peaks")
    daemon.send(b"junk", *(Events.random(rng).encode(frame=frame) for frame in range(5)))
    latencies = [result.latency_ns / 1e9 for result in peaks.take(5)]
    counters = daemon.settle()
    wait_until(lambda: scrape(daemon)["pixhist_latency_seconds_count"] == 5, "the last latency")
    samples = scrape(daemon)
    assert {name: samples[f"pixhist_{name}_total"] for name in counters} == counters
    assert samples["pixhist_cpu_fallback"] == (daemon.status()["backend"] == "cpu")
    assert samples["pixhist_latency_seconds_sum"] == pytest.approx(sum(latencies))
    buckets = {float(name.split('"')[1]): n for name, n in samples.items() if "_bucket" in name}
    assert len(buckets) > 10
    assert buckets == {edge: sum(latency < edge for latency in latencies) for edge in buckets}


def test_the_cpu_by_choice_is_no_fallback(start_daemon):
    daemon = start_daemon({"metrics.listen": f"127.0.0.1:{free_port()}", "compute.backend": "cpu"})
    assert scrape(daemon)["pixhist_cpu_fallback"] == 0


def test_a_bad_file_shows_until_a_good_one_is_loaded(daemon):
    for count, outcome in [(0, "reload failed"), (4, "reloaded")]:
        daemon.write_config({"peaks.count": count})
        daemon.signal(signal.SIGHUP)
        daemon.wait_for_line(outcome)
        assert scrape(daemon)["pixhist_reload_failed"] == (count == 0)


def test_it_serves_nothing_else_and_a_silent_client_holds_nothing_up(daemon):
    with socket.create_connection(daemon.settings["metrics.listen"].split(":")) as silent:
        silent.send(b"GET /met")
        assert fetch(daemon, "/")[0] == 404
        assert fetch(daemon, method="DELETE")[0] == 405
        assert fetch(daemon, method="HEAD") == (200, "")
        daemon.stop()


def test_a_scrape_does_not_wait_for_idle_connections_to_end(daemon):
    with idle_connections(int(daemon.settings["metrics.listen"].split(":")[1])):
        assert fetch(daemon)[0] == 200


def test_the_alerts_and_the_manual_name_metrics_that_exist(daemon):
    served = {name.partition("{")[0] for name in scrape(daemon)}
    in_alerts = set(re.findall(r"pixhist_\w+", RULES.read_text()))
    assert in_alerts
    assert in_alerts <= served
    manual = (ROOT / "docs/control.md").read_text()
    others = {re.sub("_(bucket|sum|count)$", "", n) for n in served if not n.endswith("_total")}
    assert set(re.findall(r"^\| `(pixhist_[a-z_]+)`", manual, re.M)) == others


@needs_promtool
def test_promtool_accepts_the_page(daemon):
    promtool("check", "metrics", input=fetch(daemon)[1])


@needs_promtool
def test_each_alert_fires_on_its_own_trouble_and_no_other(folder):
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == set(TROUBLE)
    quiet = {name: "0x10" for name in re.findall(r"pixhist_\w+(?<!bucket)\b", RULES.read_text())}

    def case(alerts, trouble):
        series = [
            {"series": 'up{job="pixhist"}' if name == "up" else name, "values": values}
            for name, values in (quiet | HEALTH | trouble).items()
        ]
        check = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "10m",
            "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts],
        }
        return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}

    cases = [case([], {})] + [case([alert], trouble) for alert, trouble in TROUBLE.items()]
    (folder / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": cases}))
    promtool("check", "rules", RULES)
    promtool("test", "rules", folder / "test.yml")

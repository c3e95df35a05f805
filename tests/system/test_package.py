"""The Debian package, installed by apt in a sandbox, and its units under a real systemd."""

import contextlib
import functools
import json
import re
import shutil
import subprocess
import sys

import pytest
from harness import config_text, program, wait_until
from harness.process import TESTS
from harness.pva import LOOPBACK
from harness.sandbox import AS_NOBODY, Sandbox

pytestmark = pytest.mark.no_sanitizer

UNITS = ["pixhistd.service", "pixhistd@upper.service", "pixhistd@lower.service"]
EPICS_UNIT = "pixhist-epics@main.service"
CONFIG = "/etc/pixhist/pixhistd.conf"
LOG = "/run/user/daemon.log"
SMALL = {"detector.rows": 4, "detector.columns": 4, "frames.slot_mib": 1}

# A user's manager cannot switch accounts, drop capabilities or mount. The filters on system calls,
# namespaces and address families, which are what could break the daemon, stay in force.
FOR_A_USER = f"""[Service]
User=
DynamicUser=no
CapabilityBoundingSet=~
PrivateDevices=no
PrivateTmp=no
ProtectClock=no
ProtectControlGroups=no
ProtectHome=no
ProtectHostname=no
ProtectKernelLogs=no
ProtectKernelModules=no
ProtectKernelTunables=no
ProtectProc=default
ProtectSystem=no
StandardOutput=append:{LOG}
ExecStopPost=/bin/sh -c 'echo "result: $SERVICE_RESULT"'
RestartSec=0.1
"""


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    recipe = program("pixhist").parents[1] / "CPackConfig.cmake"
    if not recipe.exists() or not all(map(shutil.which, ["dpkg-shlibdeps", "file", "apt-get"])):
        pytest.skip("cannot make a package: run `tools/install-deps packaging`, and build again")
    folder = tmp_path_factory.mktemp("package")
    subprocess.run(["cpack", "--config", recipe, "-B", folder], check=True)
    (deb,) = folder.glob("pixhist_*.deb")
    return deb


@contextlib.contextmanager
def installed(package):
    if not all(map(shutil.which, ["unshare", "ip", "systemctl"])):
        pytest.skip("needs unshare, ip and systemd")
    with Sandbox() as sandbox:
        sandbox.run("dpkg", "--purge", "pixhist")
        sandbox.run("apt-get", "install", "--yes", package)
        yield sandbox


@pytest.fixture(scope="module")
def booted(package):
    with installed(package) as sandbox:
        for unit in ("pixhistd.service", "pixhistd@.service", "pixhist-epics@.service"):
            sandbox.run("cp", f"/usr/lib/systemd/system/{unit}", "/usr/lib/systemd/user")
            write(sandbox, f"/usr/lib/systemd/user/{unit}.d/user.conf", FOR_A_USER)
        sandbox.start_systemd(*UNITS, EPICS_UNIT)
        yield sandbox


@pytest.fixture
def host(booted):
    """A sandbox with the package as it comes, and a systemd on which no daemon is running."""
    yield booted
    print(booted.systemctl("status", *UNITS, status=None))
    booted.systemctl("stop", *UNITS)
    print(booted.run("sh", "-c", f"cat {LOG}; rm -f {LOG}"))
    booted.systemctl("reset-failed")
    booted.run("cp", "/usr/share/pixhist/config/pixhistd.conf", CONFIG)


def write(host, path, text):
    host.path(path).parent.mkdir(exist_ok=True)
    host.path(path).write_text(text)


def show(host, name):
    return host.systemctl("show", "pixhistd", "--value", f"--property={name}")


def status(host, *arguments):
    return json.loads(host.run("pixhist", "ctl", "status", "--json", *arguments))


def test_the_service_carries_the_reference_load_with_nothing_configured(host):
    host.systemctl("enable", "--now", "pixhistd")
    assert show(host, "StatusText")
    host.run("pixhist", "sim", "--frames", 2, "--rate", 0)
    wait_until(lambda: status(host)["counters"]["events_binned"] == 2 * 4096 * 1000)
    host.systemctl("stop", "pixhistd")
    assert (show(host, "Result"), show(host, "ExecMainStatus")) == ("success", "0")


def test_the_service_takes_datagrams(host):
    write(host, CONFIG, config_text(SMALL | {"ingest.bind": ["udp://127.0.0.1:5710"]}))
    host.systemctl("start", "pixhistd")
    host.run("pixhist", "sim", "--to", "udp://127.0.0.1:5710", "--frames", 1, "--events", 1)
    wait_until(lambda: status(host)["counters"]["events_received"] == 4096)


def test_the_service_shares_memory_at_a_socket_in_its_runtime_directory(host):
    endpoint = "shm:///run/user/pixhist/events"
    write(host, CONFIG, config_text(SMALL | {"ingest.bind": [endpoint]}))
    host.systemctl("start", "pixhistd")
    assert host.run("stat", "-c", "%A", endpoint.removeprefix("shm://")) == "srwxrwx---\n"
    host.run("pixhist", "sim", "--to", endpoint, "--frames", 1, "--events", 1)
    assert status(host)["counters"]["events_received"] == 4096


def test_reload_applies_a_good_file_and_fails_on_a_bad_one(host):
    write(host, CONFIG, config_text(SMALL))
    host.systemctl("start", "pixhistd")
    pid = show(host, "MainPID")
    write(host, CONFIG, config_text(SMALL | {"peaks.threshold": 9.5}))
    host.systemctl("reload", "pixhistd")
    wait_until(lambda: status(host)["config"]["peaks"]["threshold"] == 9.5)

    wait_until(lambda: show(host, "ActiveState") == "active")
    write(host, CONFIG, config_text(SMALL | {"peaks.treshold": 3}))
    host.systemctl("reload", "pixhistd", status=1)
    wait_until(lambda: "reload failed" in host.path(LOG).read_text(), "the daemon to notice")
    assert status(host)["config"]["peaks"]["threshold"] == 9.5
    assert show(host, "MainPID") == pid


def test_the_watchdog_restarts_a_daemon_that_hangs(host):
    write(host, CONFIG, config_text(SMALL))
    drop_in = "/usr/lib/systemd/user/pixhistd.service.d/watchdog.conf"
    write(host, drop_in, "[Service]\nWatchdogSec=2\nLimitCORE=0\n")
    host.systemctl("daemon-reload")
    host.systemctl("start", "pixhistd")
    first_feed = show(host, "WatchdogTimestampMonotonic")
    wait_until(lambda: show(host, "WatchdogTimestampMonotonic") != first_feed, "a feed")
    instance = status(host)["instance"]

    host.run("sh", "-c", f"kill -STOP {show(host, 'MainPID')}")
    wait_until(lambda: show(host, "NRestarts") == "1" and show(host, "ActiveState") == "active")
    assert "result: watchdog" in host.path(LOG).read_text()
    assert status(host)["instance"] != instance
    host.path(drop_in).unlink()
    host.systemctl("daemon-reload")


def test_a_start_that_fails_for_another_reason_is_retried(host):
    write(host, CONFIG, config_text(SMALL | {"control.bind": "ipc:///run/user/taken"}))
    write(host, "/run/user/taken", "")
    host.systemctl("start", "pixhistd", status=1)
    host.path("/run/user/taken").unlink()
    wait_until(lambda: show(host, "ActiveState") == "active")
    assert int(show(host, "NRestarts")) > 0


def test_a_configuration_error_is_not_retried(host):
    write(host, CONFIG, config_text({"detector.bins": 3}))
    host.systemctl("start", "pixhistd", status=1)
    found = [show(host, name) for name in ("SubState", "ExecMainStatus", "NRestarts")]
    assert found == ["failed", "78", "0"]


def test_the_kafka_unit_is_sound_and_confined(host):
    unit = "pixhist-kafka@main.service"
    assert host.run("systemd-analyze", "verify", "--man=no", unit) == ""
    host.run("systemd-analyze", "security", "--offline=yes", "--threshold=20", unit)


def test_two_template_instances_split_the_detector(host):
    for name in ("upper", "lower"):
        example = host.path(f"/usr/share/pixhist/config/shards/{name}.conf").read_text()
        write(host, f"/etc/pixhist/{name}.conf", example.replace('"cuda"', '"cpu"'))
    host.systemctl("start", "pixhistd@upper", "pixhistd@lower")
    lanes = "--to", "tcp://127.0.0.1:5720", "--to", "tcp://127.0.0.1:5730"
    host.run("pixhist", "sim", *lanes, "--frames", 1, "--events", 100)
    for port in (5722, 5732):
        ask = functools.partial(status, host, "--control", f"tcp://127.0.0.1:{port}")
        wait_until(lambda ask=ask: ask()["counters"]["events_binned"] == 2048 * 100)
        assert ask()["counters"]["events_foreign"] == 0


def test_the_units_are_sound_and_leave_the_gpu_in_reach(host):
    for unit in UNITS[:2]:
        assert host.run("systemd-analyze", "verify", "--man=no", unit) == ""
        text = host.path(f"/usr/lib/systemd/system/{unit.replace('upper', '')}").read_text()
        harmful = "PrivateDevices|DevicePolicy|ProtectClock|ProcSubset|MemoryDenyWriteExecute"
        assert not re.search(f"^({harmful})=", text, re.MULTILINE)
    host.run("systemd-analyze", "security", "--offline=yes", "--threshold=25", UNITS[0])


def test_the_epics_unit_serves_the_daemon(host):
    assert host.run("systemd-analyze", "verify", "--man=no", EPICS_UNIT) == ""
    host.run("systemd-analyze", "security", "--offline=yes", "--threshold=20", EPICS_UNIT)
    if "found" not in host.run(
        *AS_NOBODY, sys.executable, "-c", "import p4p; print('found')", status=None
    ).split("\n"):
        pytest.skip("this Python lacks p4p, or other users cannot run it")
    shutil.copytree(TESTS.parent / "tools/python/src", host.path("/run/user/python"))
    example = host.path("/usr/share/pixhist/config/epics-example.env").read_text()
    own = f"PYTHON={sys.executable}\nPYTHONPATH=/run/user/python\n"
    write(host, "/etc/pixhist/epics-main.env", example + own)
    write(host, CONFIG, config_text(SMALL))
    host.systemctl("start", "pixhistd", EPICS_UNIT)
    put = "from p4p.client.thread import Context; Context().put('BL1:PX:Peaks:Pool', 3, timeout=30)"
    host.run("env", *(f"{k}={v}" for k, v in LOOPBACK.items()), sys.executable, "-c", put)
    assert status(host)["config"]["peaks"]["pool"] == 3
    host.systemctl("stop", EPICS_UNIT)
    assert "result: success" in host.path(LOG).read_text()


def test_the_account_has_the_groups_of_a_jetsons_device_nodes(host):
    assert {"video", "render"} <= set(host.run("id", "--groups", "--name", "pixhist").split())


def test_an_upgrade_keeps_the_configuration_and_a_purge_leaves_nothing(package):
    with installed(package) as host:
        assert "pixhist" in host.run("id", "pixhist")
        write(host, CONFIG, "# Edited.\n")
        host.run("dpkg", "--install", package)
        assert host.path(CONFIG).read_text() == "# Edited.\n"
        host.run("systemctl", "enable", *UNITS[:2], EPICS_UNIT)
        host.run("dpkg", "--purge", "pixhist")
        assert host.run("find", "/etc", "/usr/lib/systemd", "/usr/bin", "-name", "*pixhist*") == ""

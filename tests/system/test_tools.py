"""The `pixhist` command itself, and its ctl, watch and keygen."""

import fcntl
import json
import os
import pty
import re
import select
import struct
import termios

import pytest
import zmq
from harness import (
    LAST,
    PIXELS,
    Events,
    decode,
    histogram,
    open_socket,
    pixhist,
    wait_until,
)

COMMANDS = ("sim", "watch", "ctl", "soak", "keygen")


def ctl(daemon, *arguments, **options):
    return pixhist("ctl", "--control", daemon.control, *arguments, **options)


def test_every_command_has_help_that_fits_a_line():
    listed = re.findall(r"^  (\w+) ", pixhist("--help").stdout, re.MULTILINE)
    assert set(COMMANDS) <= set(listed)
    for command in listed:
        lines = pixhist(command, "--help").stdout.splitlines()
        assert lines[0].startswith(f"Usage: pixhist {command} ")
        assert max(map(len, lines)) <= 100
    assert re.fullmatch(r"pixhist \d+\.\d+\.\d+\n", pixhist("--version").stdout)


@pytest.mark.parametrize(
    "arguments",
    [(), ("simulate",), ("ctl",), ("ctl", "stop"), ("ctl", "set", "x"), ("ctl", "reset", "x")],
)
def test_bad_usage_exits_with_64(arguments):
    done = pixhist(*arguments, status=64)
    assert "--help" in done.stderr
    assert not done.stdout


def test_keygen_makes_a_pair_and_overwrites_nothing(folder):
    pixhist("keygen", folder / "a")
    secret, public = ((folder / f"a.{end}").read_bytes() for end in ("key", "pub"))
    assert zmq.curve_public(secret.strip()) + b"\n" == public
    assert (folder / "a.key").stat().st_mode & 0o777 == 0o600
    pixhist("keygen", folder / "a", status=1)
    assert (folder / "a.key").read_bytes() == secret
    (folder / "a.key").unlink()
    pixhist("keygen", folder / "a", status=1)
    assert [path.read_bytes() for path in folder.iterdir()] == [public]


def test_ctl_shows_the_status(daemon, rng):
    events = Events.random(rng)
    daemon.send(events.encode(), b"junk")
    counters = daemon.settle()
    assert json.loads(ctl(daemon, "status", "--json").stdout)["counters"] == counters
    text = ctl(daemon, "status").stdout
    assert re.search(rf"events_binned +{len(events)}\n", text)
    assert re.search(r"messages_malformed +1 +<- loss", text)
    assert re.search(r"ledger +balanced", text)


def test_ctl_sets_values_of_each_type_or_none(daemon):
    typed = ("peaks.threshold=6.5", "detector.mask=1,3", "histogram.mode=block")
    assert ctl(daemon, "set", *typed).stdout == "ok\n"
    refused = ctl(daemon, "--json", "set", "peaks.threshold=9", "detector.rows=2", status=1)
    assert "detector.rows" in json.loads(refused.stdout)["error"]
    config = daemon.status()["config"]
    assert config["peaks"]["threshold"] == 6.5
    assert (config["detector"]["mask"], config["histogram"]["mode"]) == ([1, 3], "block")


def test_ctl_reads_values_as_the_daemons_command_line_does(daemon, folder):
    ctl(daemon, "set", "calibration.scale=.5", "Calibration.Unit = 1", "peaks.first_bin=0x10")
    config = daemon.status()["config"]
    assert (config["calibration"]["scale"], config["calibration"]["unit"]) == (0.5, "1")
    assert config["peaks"]["first_bin"] == 16
    (folder / "knots.csv").write_text("pixel,bin,value\n*,0,0\n*,10,1\n")
    ctl(daemon, "set", "calibration.scale=null", "calibration.file=knots.csv", cwd=folder)
    assert daemon.status()["config"]["calibration"]["file"] == str(folder / "knots.csv")
    assert "not a number" in ctl(daemon, "set", "peaks.sigma=0,5", status=1).stderr
    assert "peaks.sigma" in ctl(daemon, "set", "peaks.sigam=1", status=1).stderr


def test_ctl_saves_a_snapshot_and_resets_the_sum(start_daemon, rng, folder):
    daemon = start_daemon({"histogram.window": 0})
    path = folder / "sum.cbor"
    ctl(daemon, "snapshot", path, status=1)
    assert not path.exists()
    events = Events.random(rng)
    daemon.send(events.encode(frame=0), events.encode(frame=1))
    daemon.settle()
    summary = json.loads(ctl(daemon, "snapshot", path, "--json").stdout)
    assert (summary["frames"], summary["valid"] + summary["invalid"]) == (2, 2 * len(events))

    ctl(daemon, "reset")
    daemon.send(events.encode(frame=2))
    daemon.settle()
    assert "--force" in ctl(daemon, "snapshot", path, status=1).stderr
    histogram(events + events).assert_counts(decode(path.read_bytes(), has_topic=False))
    ctl(daemon, "snapshot", path, "--force")
    histogram(events).assert_counts(decode(path.read_bytes(), has_topic=False))


def test_tools_say_so_when_no_daemon_answers(folder):
    endpoint = f"ipc://{folder}/none"
    done = pixhist("ctl", "status", "--control", endpoint, "--timeout", 0.1, "--json", status=1)
    assert json.loads(done.stdout)["ok"] is False
    assert f"no answer from {endpoint}" in done.stderr
    assert endpoint in pixhist("watch", "--from", endpoint, "--seconds", 0.1, status=1).stderr
    assert "tcp://HOST:PORT" in pixhist("ctl", "status", "--control", "nonsense", status=1).stderr


def test_ctl_refuses_an_answer_that_is_not_the_daemons(folder, start_pixhist):
    with open_socket(zmq.REP) as socket:
        socket.bind(endpoint := f"ipc://{folder}/other")
        request = start_pixhist("ctl", "status", "--control", endpoint)
        socket.recv()
        socket.send(b"[]")
        request.wait(status=1)
    assert "not pixhistd's" in request.log


def test_keys_open_every_socket_and_a_strangers_none(start_daemon, folder):
    for name in ("server", "client", "stranger"):
        pixhist("keygen", folder / name)
    key = {path.name: path.read_bytes().strip() for path in folder.iterdir()}
    settings = {}
    for group in ("ingest", "publish", "control"):
        settings[f"{group}.key_file"] = folder / "server.key"
        settings[f"{group}.allowed_keys"] = folder / "client.pub"
    own_keys = {"curve_publickey": key["client.pub"], "curve_secretkey": key["client.key"]}
    daemon = start_daemon(
        settings, tcp=True, control_options={"curve_serverkey": key["server.pub"], **own_keys}
    )
    keys = ("--server-key", folder / "server.pub", "--key", folder / "client.key")
    pixhist(
        *("sim", "--verify", "--rows", 4, "--columns", 4, "--bins", 256, "--frames", 2, *keys),
        *("--to", daemon.ingest[0], "--from", daemon.publish, "--control", daemon.control),
    )
    ctl(daemon, "status", f"--server-key={key['server.pub'].decode()}", *keys[2:])
    ctl(daemon, "status", *keys[:3], folder / "stranger.key", "--timeout", 0.3, status=1)
    assert "idle" in pixhist("watch", "--from", daemon.publish, "--lines", 1, *keys).stdout


def test_watch_prints_plain_lines_when_piped(daemon, rng, start_pixhist):
    watch = start_pixhist("watch", "--from", daemon.publish)
    daemon.wait_for_topics("peaks", "status")
    daemon.send(b"junk", Events.returns(rng, [100] * PIXELS).encode(flags=LAST))
    watch.wait_for_line(rf"frames/s.*p99.*frame 0: {PIXELS} peaks.*losses: messages_malformed 1$")
    assert "\033" not in watch.log


def test_watch_draws_the_range_image_in_a_terminal(start_daemon, rng, start_pixhist):
    daemon = start_daemon({"detector.mask": [3]})
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 8, 80, 0, 0))
    environment = {"TERM": "xterm", "COLORTERM": "truecolor", "NO_COLOR": ""}
    watch = start_pixhist("watch", "--from", daemon.publish, stdout=terminal, env=environment)
    daemon.wait_for_topics("peaks")
    daemon.send(Events.returns(rng, [50] * 8 + [200] * 8).encode(flags=LAST))
    output = bytearray()

    def shows(pattern):
        if select.select([screen], [], [], 0)[0]:
            output.extend(os.read(screen, 1 << 16))
        return re.search(pattern, output, re.DOTALL)

    picture = wait_until(lambda: shows(rb"losses((?:(?!losses).)*)bins, peak 1"))[1]
    upper = [tuple(map(int, rgb)) for rgb in re.findall(rb"38;2;(\d+);(\d+);(\d+)m", picture)]
    assert len(upper) == 8
    assert all(red > 2 * blue for red, _, blue in upper[:3])
    assert upper[3] == (135, 135, 135)
    assert all(blue > 2 * red for red, _, blue in upper[4:])
    watch.popen.terminate()
    wait_until(lambda: shows(rb"\033\[\?25h\033\[\?1049l$"), "the terminal to be restored")
    watch.wait()
    os.close(screen)
    os.close(terminal)

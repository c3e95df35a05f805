"""The Python package's Subscriber, Sender and Control."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import harness
import numpy as np
import pixhist
import pytest
import zmq
from harness import BINS, PATIENCE_S, PIXELS, Events, histogram
from harness.publisher import Publisher, peaks_fields
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture
def keep():
    """Enters a context manager until the test ends."""
    with contextlib.ExitStack() as cleanup:
        yield cleanup.enter_context


@pytest.fixture
def subscribe(keep):
    def subscribe(daemons, topic="peaks", **options):
        bulk = topic in ("exposure", "cube")
        endpoints = [daemon.bulk if bulk else daemon.publish for daemon in daemons]
        subscriber = keep(pixhist.Subscriber(endpoints, topic, timeout=PATIENCE_S, **options))
        for daemon in daemons:
            daemon.wait_for_topics(topic)
        return subscriber

    return subscribe


@pytest.fixture
def scripted(folder, keep):
    """Stand-in publishers, and one subscriber of them all."""

    def scripted(count=1, **options):
        publishers = [keep(Publisher(f"ipc://{folder}/{n}")) for n in range(count)]
        endpoints = [publisher.endpoint for publisher in publishers]
        subscriber = keep(pixhist.Subscriber(endpoints, timeout=PATIENCE_S, **options))
        for publisher in publishers:
            publisher.wait_for("peaks")
        return subscriber, *publishers

    return scripted


def knots_file(folder, rows):
    (folder / "knots.csv").write_text("pixel,bin,value\n" + rows)
    return {"calibration.file": folder / "knots.csv", "calibration.unit": "keV"}


# ---- Subscriber ----


def test_a_frame_has_every_key_of_the_wire(start_daemon, subscribe, rng):
    daemon = start_daemon({"detector.rows": 2, "detector.columns": 8, "calibration.scale": 2.0})
    frames, independent = subscribe([daemon]), daemon.subscribe("peaks", "sum/all")
    positions = rng.uniform(20, 230, PIXELS)
    daemon.send(Events.returns(rng, positions).encode())
    frame = next(frames)
    for key, value in independent.until(lambda result: result.topic == "peaks")[-1].items():
        assert_array_equal(getattr(frame, key), value, key)
    assert_allclose(frame.image("position")[..., 0], positions.reshape(2, 8), atol=1)
    assert np.shares_memory(frame.image("position"), frame.position)


def test_histograms_exposures_and_cubes(start_daemon, subscribe, rng):
    daemon = start_daemon({"histogram.mode": "block"})
    topics = [subscribe([daemon], topic) for topic in ("hist/5", "sum/all", "exposure", "cube")]
    events = Events.random(rng)
    daemon.send(events.encode())
    one, summed, exposure, cube = map(next, topics)
    expected = histogram(events)
    assert_array_equal(one.invalid, expected.invalid[5])
    assert_array_equal(summed.valid, expected.valid.sum(axis=0))
    expected.assert_counts(exposure)
    assert_array_equal(exposure.axis(3), range(BINS))
    assert_array_equal(cube.valid.toarray(), expected.valid)
    assert_array_equal((cube.invalid * 100_000).toarray(), expected.invalid * 100_000)
    assert_array_equal(cube.flags, exposure.flags)


def test_axes_agree_with_the_daemons_values(start_daemon, subscribe, keep, folder, rng):
    share = {"detector.first_pixel": 4, "detector.pixel_count": 3}
    daemon = start_daemon(share | knots_file(folder, "4,50,0\n4,60,20\n4,200,90\n5,0,9\n5,1,8\n"))
    frames = subscribe([daemon])
    daemon.send(Events.returns(rng, [[20, 55, 130, 230]] * 3, first_pixel=4).encode())
    frame, snapshot = next(frames), keep(pixhist.Control(daemon.control)).snapshot()
    for row in range(3):
        computed = snapshot.calibration.apply(frame.position[row], row)
        assert_allclose(computed, frame.value[row], rtol=1e-5)
    assert_allclose(snapshot.axis(4)[[0, 55, 255]], [-100, 10, 117.5])
    assert np.isnan(snapshot.axis(6)).all()
    assert snapshot.unit == "keV"
    assert_array_equal(np.flatnonzero(frame.image("count")), [4, 5, 6])
    with pytest.raises(IndexError, match="pixel 3 is not among 4 to 6"):
        snapshot.axis(3)


def test_gaps_and_restarts_are_counted(scripted):
    frames, publisher = scripted()
    publisher.send_frames([5, 6, 10])
    publisher.instance = 2
    publisher.send_frames([0, 2])
    assert [next(frames).frame for _ in range(5)] == [5, 6, 10, 0, 2]
    assert (frames.gaps, frames.restarts) == (4, 1)
    with pytest.raises(TimeoutError, match="no peaks message from ipc://"):
        frames.receive(timeout=0.01)


def test_a_bad_message_costs_only_itself(scripted):
    frames, publisher = scripted()
    publisher.socket.send(b"peaks\0\xbf")
    publisher.send("peaks", peaks_fields(0, version=2))
    publisher.send("peaks", {})
    publisher.send_frames([1], image="a key of a later version")
    for cause in ("malformed", "version 2", "lacks a key"):
        with pytest.raises(pixhist.ProtocolError, match=cause):
            next(frames)
    assert next(frames).image("count").shape == (4, 4)


@pytest.mark.parametrize("n_shards", [1, 2])
def test_latest_skips_to_the_newest_frame(scripted, n_shards):
    frames, *publishers = scripted(n_shards, latest=True, join_timeout=PATIENCE_S)
    size = PIXELS // n_shards
    for n, publisher in enumerate(publishers):
        publisher.send_frames(range(50), first_pixel=n * size, pixel_count=size)
    time.sleep(0.1)  # A busy reader. If delivery takes longer, it sees a few frames more.
    seen = [next(frames)]
    while seen[-1].frame < 49:
        seen.append(next(frames))
    assert len(seen) < 50
    assert all(frame.complete for frame in seen)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"topic": "hist/x"}, "is no topic"),
        ({"endpoint": "5711"}, "tcp://HOST:PORT"),
        ({"endpoint": []}, "no endpoint"),
        ({"timeout": -1}, "from 0 up"),
        ({"key": __file__}, "needs server_key"),
        ({"server_key": __file__}, "does not hold a key"),
    ],
)
def test_bad_arguments_name_their_cause(folder, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        pixhist.Subscriber(**{"endpoint": f"ipc://{folder}/none"} | arguments)


# ---- Shards ----


def test_joined_shards_equal_one_daemon(start_daemon, subscribe, folder, rng):
    settings = {"histogram.mode": "block"} | knots_file(folder, "*,0,0\n*,9,3\n12,0,5\n12,2,9\n")
    whole = start_daemon(settings)
    shares = [{"detector.first_pixel": 7}, {"detector.pixel_count": 7}]
    shards = [start_daemon(settings | share) for share in shares]
    keys = {"peaks": ["position", "value", "flags"], "exposure": ["valid", "invalid"]}
    keys |= {"cube": ["indptr", "indices", "data", "flags"], "sum/all": ["valid"]}
    pairs = {t: (subscribe([whole], t), subscribe(shards, t, join_timeout=30)) for t in keys}
    events = Events.returns(rng, rng.uniform(20, 230, PIXELS)) + Events.random(rng)
    for daemon in (whole, *shards):
        daemon.send(events.encode())
    results = {topic: [next(subscriber) for subscriber in pair] for topic, pair in pairs.items()}
    for topic, (one, joined) in results.items():
        for key in (*keys[topic], "first_pixel", "pixel_count", "complete"):
            assert_array_equal(getattr(joined, key), getattr(one, key), f"{topic} {key}")
    for pixel in range(PIXELS):
        assert_array_equal(*(exposure.axis(pixel) for exposure in results["exposure"]))


def shard_frames(frames, count):
    """Each frame's number, and which halves of the detector it has."""
    taken = [next(frames) for _ in range(count)]
    for frame in taken:
        missing = frame.flags == pixhist.MISSING
        assert frame.complete == (not missing.any())
        assert_array_equal(
            frame.position[:, 0], np.where(missing, np.nan, np.arange(16) + frame.frame)
        )
    return [f"{f.frame}{'a' * int(not f.flags[0])}{'b' * int(not f.flags[8])}" for f in taken]


def test_a_frame_that_a_shard_lacks_is_flagged_and_keeps_its_place(scripted):
    frames, a, b = scripted(2, join_timeout=PATIENCE_S)
    a.send_frames([7, 9, 10, 0, 1], pixel_count=8)
    b.send_frames([8, 9, 0, 1], first_pixel=8)
    assert shard_frames(frames, 6) == ["7a", "8b", "9ab", "10a", "0ab", "1ab"]


def test_a_silent_shard_is_given_up_and_rejoins(scripted):
    frames, a, b = scripted(2, join_timeout=0.05)
    a.send_frames([0, 1], pixel_count=8)
    assert shard_frames(frames, 2) == ["0a", "1a"]
    b.send_frames([1, 2], first_pixel=8)
    assert shard_frames(frames, 1) == ["2b"]
    assert frames.gaps == 1


@pytest.mark.parametrize("late", [[], [0, 1]], ids=["never sent", "sent late"])
def test_a_missed_frame_costs_no_later_acquisition_with_the_same_ids(scripted, late):
    frames, a, b = scripted(2, join_timeout=0.5)
    a.send_frames([0, 1], pixel_count=8, received_ns=1000)
    a.send_frames([0, 1], pixel_count=8, received_ns=2000)
    assert shard_frames(frames, 4) == ["0a", "1a", "0a", "1a"]
    b.send_frames(late, first_pixel=8, received_ns=2010)
    b.send_frames([0, 1], first_pixel=8, received_ns=3010)
    assert shard_frames(frames, 2) == ["0b", "1b"]
    assert frames.gaps == len(late)


def test_after_last_the_lowest_frame_comes_first(scripted):
    frames, a, b = scripted(2, join_timeout=PATIENCE_S)
    for publisher, pixels, numbers in (a, {"pixel_count": 8}, [0, 1]), (b, {"first_pixel": 8}, [1]):
        publisher.send_frames([0], last=True, **pixels)
        publisher.send_frames(numbers, **pixels)
    assert shard_frames(frames, 3) == ["0ab", "0a", "1ab"]


def test_shards_that_overlap_are_refused(scripted):
    frames, a, b = scripted(2, join_timeout=PATIENCE_S)
    a.send_frames([0], pixel_count=9)
    b.send_frames([0], first_pixel=8)
    with pytest.raises(ValueError, match="both have pixel 8"):
        next(frames)


# ---- Sender ----


@pytest.mark.parametrize(("per_pixel", "dtype"), [(0, "u2"), (30, "u4"), (40_000, "u2")])
def test_every_layout_arrives_exactly(start_daemon, subscribe, keep, rng, per_pixel, dtype):
    daemon = start_daemon({"histogram.mode": "block", "frames.slot_mib": 8})
    exposures, sender = subscribe([daemon], "exposure"), keep(pixhist.Sender(daemon.ingest[0]))
    events = Events.random(rng, per_pixel=per_pixel, dtype=np.dtype(dtype).type)
    words, shuffled = events.word.reshape(PIXELS, per_pixel), events[rng.permutation(len(events))]
    sender.send(words)
    sender.send_shots(words.T.reshape(per_pixel, 4, 4))
    sender.send_counted([per_pixel] * PIXELS, words)
    sender.send_list(shuffled.pixel, shuffled.word, PIXELS)
    sender.send_list(events.pixel[::2], events.word[::2], PIXELS, more=True)
    sender.send(words[:, 1::2].reshape(4, 4, per_pixel // 2), last=True, time_ns=5)
    for number in range(5):
        exposure = next(exposures)
        histogram(events).assert_counts(exposure)
        assert (exposure.frame, exposure.complete, exposure.last) == (number, True, number == 4)
    sender.send(words)
    following = next(exposures)
    assert (exposure.time_ns, following.run, following.frame) == (5, exposure.run + 1, 0)


def test_a_script_that_never_closes_its_sender_loses_nothing(daemon):
    script = f"import pixhist; pixhist.Sender({daemon.ingest[0]!r}).send([[1, 2, 0x8003]] * 16)"
    source = Path(pixhist.__file__).parents[1]
    subprocess.run([sys.executable, "-c", script], cwd=source, check=True, timeout=PATIENCE_S)
    assert daemon.settle(messages=1)["events_binned"] == 48


def test_the_sender_refuses_what_would_be_misread(folder, keep):
    sender = keep(pixhist.Sender(f"ipc://{folder}/none", timeout=0.01))
    refusals = {
        "integers, not float": lambda: sender.send([[1.5]]),
        "given as uint32": lambda: sender.send([[70_000]]),
        "not -1 to": lambda: sender.send([[-1]]),
        r"\[pixels, n\]": lambda: sender.send([1, 2]),
        "add up to 3": lambda: sender.send_counted([1, 2], [5]),
        "2 pixel numbers for 1": lambda: sender.send_list([0, 1], [5], 2),
        "do not fit the header": lambda: sender.send([[1]], frame=-1),
        "took no events": lambda: sender.send([[1]]),
    }
    for cause, call in refusals.items():
        with pytest.raises((TypeError, ValueError, TimeoutError), match=cause):
            call()


def test_closing_says_when_events_did_not_leave(folder, keep):
    stuck = keep(harness.open_socket(zmq.PULL, rcvhwm=1))
    stuck.bind(f"ipc://{folder}/stuck")
    sender = pixhist.Sender(f"ipc://{folder}/stuck", timeout=0.5)
    sender.send(np.zeros((32, 200_000), "u2"))
    with pytest.raises(TimeoutError, match="did not take the last events"):
        sender.close()


def test_closing_an_ipc_sender_waits_until_all_is_read(folder, keep):
    slow = keep(harness.open_socket(zmq.PULL, rcvhwm=1))
    slow.bind(f"ipc://{folder}/slow")
    sender = pixhist.Sender(f"ipc://{folder}/slow", timeout=0.3)
    for _ in range(20):  # These fit in the kernel's buffer, and not in the receiver's.
        sender.send(np.zeros((1, 1000), "u2"))
    with pytest.raises(TimeoutError, match="did not take the last events"):
        sender.close()


def test_closing_never_waits_on_a_descriptor_that_has_changed_hands(folder, monkeypatch):
    """The peer hangs up just as the sender copies the descriptor, and a file gets its number."""
    real_dup, asked = os.dup, []

    def late_dup(descriptor):
        peer.close()
        harness.wait_until(lambda: not os.path.lexists(f"/proc/self/fd/{descriptor}"), "its end")
        return real_dup(stranger.fileno())

    with harness.open_socket(zmq.PULL) as peer, open(os.devnull) as stranger:
        peer.bind(f"ipc://{folder}/peer")
        sender = pixhist.Sender(f"ipc://{folder}/peer")
        sender.send(np.zeros((1, 1), "u2"))
        peer.recv()
        monkeypatch.setattr(os, "dup", late_dup)
        monkeypatch.setattr("pixhist._handover._unread_bytes", asked.append)
        sender.close()
        monkeypatch.undo()
        assert peer.closed
    assert not asked


def test_a_lagging_daemon_gets_all_that_an_ipc_sender_sent(start_daemon, folder):
    lagging = {"frames.ring": 2, "ingest.queue": 2, "detector.bins": 16384}
    daemon = start_daemon(lagging | {"ingest.bind": f"ipc://{folder}/lagging"})
    with pixhist.Sender(f"ipc://{folder}/lagging") as sender:
        for _ in range(60):
            sender.send(np.full((PIXELS, 20), 7))
    assert daemon.settle(messages=60)["frames_published"] == 60


def test_words_widen_when_a_bin_needs_it():
    assert pixhist.make_words([5, 32767], [True, False]).tobytes() == b"\x05\x80\xff\x7f"
    assert pixhist.make_words([5, 32768], [True, False]).tolist() == [2**31 + 5, 32768]


# ---- Control and keys ----


def test_a_path_is_set_from_the_clients_folder(daemon, keep, folder, monkeypatch):
    knots_file(folder, "*,0,0\n*,1,2\n")
    monkeypatch.chdir(folder)
    control = keep(pixhist.Control(daemon.control))
    control.set({"calibration.file": Path("knots.csv")})
    assert control.status()["config"]["calibration"]["file"] == str(folder / "knots.csv")


def test_commands(start_daemon, keep, rng):
    daemon = start_daemon({"histogram.window": 0})
    control = keep(pixhist.Control(daemon.control))
    with pytest.raises(pixhist.CommandError, match=r"peaks\.threshold"):
        control.set({"peaks.treshold": 6})
    control.set({"peaks.threshold": np.float32(7), "detector.mask": np.array([3])})
    assert control.status()["config"]["peaks"]["threshold"] == 7
    events = Events.random(rng)
    daemon.send(events.encode(frame=0))
    daemon.settle()
    control.reset()
    daemon.send(events.encode(frame=1))
    daemon.settle()
    histogram(events, {"detector.mask": [3]}).assert_counts(control.snapshot())


def test_a_command_that_timed_out_is_not_delivered_later(folder, keep):
    control = keep(pixhist.Control(f"ipc://{folder}/late", timeout=0.01))
    with pytest.raises(TimeoutError, match="no reply"):
        control.reset()
    server = keep(harness.open_socket(zmq.ROUTER))
    server.bind(control.endpoint)
    control.timeout = 1
    with pytest.raises(TimeoutError):
        control.status()
    assert b"status" in server.recv_multipart()[-1]


def test_all_three_speak_curve(start_daemon, keep, folder):
    for name in ("server", "client", "stranger"):
        harness.pixhist("keygen", folder / name)
    secure = {"key_file": folder / "server.key", "allowed_keys": folder / "client.pub"}
    groups = ("ingest", "publish", "control")
    server_key, secret = (folder / "server.pub").read_bytes(), (folder / "client.key").read_bytes()
    own = {"curve_serverkey": server_key.strip(), "curve_secretkey": secret.strip()}
    own["curve_publickey"] = zmq.curve_public(secret.strip())
    settings = {f"{group}.{key}": value for group in groups for key, value in secure.items()}
    daemon = start_daemon(settings, tcp=True, control_options=own)

    (folder / "edited.key").write_bytes(b"\xef\xbb\xbf# Mine\r\n" + secret.strip() + b" \r\n\r\n")
    keys = {"server_key": folder / "server.pub", "key": folder / "edited.key"}
    frames = keep(pixhist.Subscriber(daemon.publish, timeout=PATIENCE_S, **keys))
    daemon.wait_for_topics("peaks")
    keep(pixhist.Sender(daemon.ingest[0], **keys)).send([[1]] * PIXELS)
    assert next(frames).valid.sum() == PIXELS
    keys["server_key"] = server_key.decode().strip()
    assert keep(pixhist.Control(daemon.control, **keys)).status()["ok"]
    keys["key"] = folder / "stranger.key"
    with pytest.raises(TimeoutError):
        keep(pixhist.Control(daemon.control, timeout=0.2, **keys)).status()

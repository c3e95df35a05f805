"""What `pixhist sim` puts on the wire, read by an independent decoder. No daemon takes part."""

import itertools
import json
import signal
import struct
from collections import Counter, defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
import zmq
from harness import BY_PIXEL, BY_SHOT, COUNTED, LAST, LIST, MORE, open_socket, pixhist
from numpy.testing import assert_array_equal

SMALL = ("--rows", 3, "--columns", 7, "--bins", 1024, "--events", 100, "--rate", 0)
FIELDS = "run frame time_ns first_pixel pixel_count event_count layout word_bytes flags part"


def parse(data):
    """A message's header fields, with each event's `pixel`, `bin` and `invalid`."""
    magic, version, header_bytes, *values, spare = struct.unpack("<4sHHQQQIIIBBHH14s", data[:64])
    assert (magic, version, header_bytes, spare) == (b"PXHE", 1, 64, bytes(14))
    message = SimpleNamespace(**dict(zip(FIELDS.split(), values, strict=True)), size=len(data))
    n_entries = {COUNTED: message.pixel_count, LIST: message.event_count}.get(message.layout, 0)
    table = np.frombuffer(data, "<u4", n_entries, 64)
    words = np.frombuffer(data[64 + table.nbytes :], f"<u{message.word_bytes}").astype(np.int64)
    assert len(words) == message.event_count
    covers = message.first_pixel + np.arange(message.pixel_count)
    per_pixel = message.event_count // message.pixel_count
    message.pixel = {
        BY_PIXEL: lambda: np.repeat(covers, per_pixel),
        COUNTED: lambda: np.repeat(covers, table),
        BY_SHOT: lambda: np.tile(covers, per_pixel),
        LIST: lambda: table.astype(np.int64),
    }[message.layout]()
    assert len(message.pixel) == len(words)
    message.invalid, message.bin = np.divmod(words, 1 << (8 * message.word_bytes - 1))
    return message


@pytest.fixture
def receive(folder, start_pixhist):
    """Runs the simulator to its end. Gives its summary, with the `received` messages."""

    def run(*arguments, lanes=1, bind=False, interrupt_after=None):
        endpoints = [f"ipc://{folder}/lane{lane}" for lane in range(lanes)]
        with open_socket(zmq.PULL, rcvhwm=2) as socket:
            for endpoint in endpoints:
                (socket.connect if bind else socket.bind)(endpoint)
            to = [word for endpoint in endpoints for word in ("--to", endpoint)]
            sim = start_pixhist("sim", "--json", *to, *["--bind"] * bind, *arguments)
            received = []
            while sim.popen.poll() is None:
                if socket.poll(5):
                    received.append(socket.recv())
                    if len(received) == interrupt_after:
                        sim.signal(signal.SIGINT)
            sim.wait()
            sent = SimpleNamespace(**json.loads(sim.log[sim.log.index("{") :])["sent"])
            received += [socket.recv() for _ in range(sent.messages - len(received))]
            assert not socket.poll(0)
        sent.received = [parse(data) for data in received]
        assert sent.messages == len(received)
        assert sent.bytes == sum(message.size for message in sent.received)
        assert sent.events == sum(message.event_count for message in sent.received)
        return sent

    return run


def events_of(messages):
    """Sorted rows of frame, pixel, invalid and bin."""
    rows = np.concatenate(
        [np.c_[np.full(m.event_count, m.frame), m.pixel, m.invalid, m.bin] for m in messages]
    )
    return rows[np.lexsort(rows.T[::-1])]


def names_of(messages):
    return [(message.frame, message.first_pixel, message.part) for message in messages]


def test_the_reference_scene_is_the_reference_load(receive):
    sent = receive("--scene", "reference", "--frames", 1)
    assert [(m.first_pixel, m.pixel_count, m.size) for m in sent.received] == [
        (256 * i, 256, 64 + 512_000) for i in range(16)
    ]
    for message in sent.received:
        assert_array_equal(message.invalid.reshape(256, 1000).sum(axis=1), 200)
        assert message.bin.max() < 8192
    message = sent.received[9]
    for pixel in range(message.first_pixel, message.first_pixel + 256, 17):
        bins = message.bin[(message.pixel == pixel) & (message.invalid == 0)]
        for photons in (240, 150, 120, 90):
            centre = np.convolve(np.bincount(bins), np.ones(9), "same").argmax()
            near = abs(bins - centre) <= 9
            assert near.sum() == pytest.approx(photons, abs=5)
            assert bins[near].std() == pytest.approx(2, rel=0.3)
            bins = bins[~near]
        assert np.histogram(bins, 4, (0, 8192))[0] == pytest.approx(50, abs=28)


@pytest.mark.parametrize(
    "form",
    [
        ("--layout", "counted", "--message-pixels", 4),
        ("--layout", "by-shot", "--parts", 3),
        ("--layout", "list", "--word-bytes", 4, "--modules", 5, "--parts", 101),
        ("--message-pixels", 1, "--word-bytes", 4),
    ],
)
@pytest.mark.parametrize("cycle", [0, 2])
def test_the_events_do_not_depend_on_how_they_are_sent(receive, form, cycle):
    load = (*SMALL, "--frames", 3, "--cycle", cycle)
    plain, other = receive(*load), receive(*load, *form, lanes=2)
    assert len(events_of(plain.received)) == 3 * 21 * 100
    assert_array_equal(events_of(other.received), events_of(plain.received))


def test_a_cycle_repeats_its_events_under_new_headers(receive):
    # Far more messages wait in the queues than the cycle has buffers.
    sent = receive(*SMALL, "--events", 4000, "--frames", 60, "--cycle", 2, "--first-frame", 7)
    assert [message.frame for message in sent.received] == list(range(7, 67))
    assert not np.array_equal(sent.received[0].bin, sent.received[1].bin)
    for message, later in zip(sent.received, sent.received[2:], strict=False):
        assert_array_equal(later.bin, message.bin)


def test_parts_are_numbered_and_the_final_frame_is_marked(receive):
    sent = receive(*SMALL, "--frames", 2, "--parts", 2, "--run", 9, bind=True)
    assert [(m.run, m.frame, m.part, m.flags) for m in sent.received] == [
        (9, 0, 0, MORE),
        (9, 0, 1, 0),
        (9, 1, 0, MORE | LAST),
        (9, 1, 1, LAST),
    ]


def test_each_run_has_a_number_of_its_own(receive):
    first, second = (receive(*SMALL, "--frames", 1, "--no-last") for _ in range(2))
    assert first.received[0].run == first.run != second.run
    assert first.received[0].flags == 0


def test_a_signal_ends_all_modules_on_the_same_frame(receive):
    sent = receive(*SMALL, "--modules", 3, "--skew", 2, lanes=3, interrupt_after=50)
    assert sorted(names_of(sent.received)) == [
        (frame, pixel, 0) for frame in range(sent.frames) for pixel in (0, 7, 14)
    ]
    assert all(bool(m.flags & LAST) == (m.frame == sent.frames - 1) for m in sent.received)


def test_pacing_never_runs_ahead(receive):
    sent = receive(*SMALL, "--rate", 200, "--seconds", 0.1)
    assert sent.frames == 20
    assert sent.seconds >= 19 / 200


def test_wide_histograms_get_wide_words(receive):
    sent = receive(*SMALL, "--bins", 65536, "--scene", "one-bin", "--frames", 1)
    assert sent.received[0].word_bytes == 4
    assert set(sent.received[0].bin) == {32768}


def test_free_running_pixels_count_their_own_chunks(receive):
    sent = receive(*SMALL, "--frames", 40, "--free-running", "--rate-spread", 0.5, lanes=2)
    chunks = defaultdict(list)
    for message in sent.received:
        assert message.pixel_count == 1
        chunks[message.first_pixel].append(message.frame)
    assert all(own == list(range(len(own))) for own in chunks.values())
    lengths = [len(chunks[pixel]) for pixel in range(21)]
    assert 20 <= min(lengths) < 32 and 48 < max(lengths) <= 62
    assert [message.event_count for message in sent.received if message.flags & LAST] == [0]


def test_message_faults_are_seeded_and_counted(receive):
    load = (*SMALL, "--frames", 20, "--message-pixels", 1)
    faults = ("--loss", 0.1, "--duplicates", 0.1, "--reorder", 0.1)
    sent = receive(*load, *faults)
    names = names_of(sent.received)
    copies = Counter(Counter(names).values())
    assert (20 * 21 - len(set(names)), copies[2]) == (sent.lost, sent.duplicated)
    assert min(sent.lost, sent.duplicated, sent.reordered) > 5
    assert 0 < sum(a > b for a, b in itertools.pairwise(names)) <= sent.reordered
    assert names_of(receive(*load, *faults).received) == names
    assert names_of(receive(*load, *faults, "--seed", 2).received) != names


def test_a_skewed_module_lags(receive):
    sent = receive(*SMALL, "--frames", 3, "--modules", 2, "--skew", 2)
    assert [(m.frame, m.first_pixel) for m in sent.received] == [
        *[(0, 0), (1, 0), (2, 0)],
        *[(0, 10), (1, 10), (2, 10)],
    ]


@pytest.mark.parametrize(
    ("kind", "runs"), [("new-run", [5, 6, 7]), ("same-run", [5, 5, 5]), ("both", [5, 6, 6])]
)
def test_a_restart_counts_from_the_first_frame_again(receive, kind, runs):
    sent = receive(*SMALL, "--frames", 6, "--run", 5, "--restart-every", 2, "--restart-as", kind)
    assert [(m.run, m.frame) for m in sent.received] == [(r, f) for r in runs for f in (0, 1)]
    assert sent.restarts == 2


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ((), "50 51L 60 61L 70 71L 80L"),
        (("--no-last",), "50 51 60 61 70 71 80"),
        (("--run-ids", 2), "50 51L 60 61L 50 51L 60L"),
        (("--restart-every", 3, "--restart-as", "both"), "50 51L 60 70 71L 80 80L"),
        (("--restart-every", 4, "--restart-as", "same-run"), "50 51L 60 61 60 61L 70L"),
    ],
)
def test_a_scan_is_short_runs_and_its_times_rise(receive, options, labels):
    sent = receive(*SMALL, "--frames", 7, "--run", 5, "--run-frames", 2, *options)
    assert [f"{m.run}{m.frame}{'L' * (m.flags == LAST)}" for m in sent.received] == labels.split()
    assert sent.runs == len(list(itertools.groupby(m.run for m in sent.received)))
    assert all(a.time_ns < b.time_ns for a, b in itertools.pairwise(sent.received))


def test_a_module_that_reboots_counts_from_the_first_frame_until_the_next_run(receive):
    scan = ("--frames", 9, "--run", 5, "--run-frames", 3)
    sent = receive(*SMALL, *scan, "--reboot-every", 7, "--outage-frames", 2, lanes=2)
    labels = defaultdict(list)
    for m in sorted(sent.received, key=lambda m: m.time_ns):
        labels[m.first_pixel].append(f"{m.run}{m.frame}{'L' * (m.flags == LAST)}")
    assert sorted(map(" ".join, labels.values())) == [
        "50 51 52L 60 61 62L 70 71 72L",
        "50 51 52L 60 61 70 71",
    ]
    assert (sent.reboots, sent.silenced) == (1, 2)


def test_stalled_modules_send_everything_with_the_detectors_times(receive):
    stalls = ("--stall-every", 20, "--stall-frames", 10, "--outage-every", 20, "--outage-frames", 4)
    sent = receive(*SMALL, "--frames", 100, *stalls, lanes=3)
    assert (sent.stalls, sent.messages + sent.silenced) == (5, 300)
    assert len({(m.frame, m.time_ns) for m in sent.received}) == 100


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--rows", 2000, "--columns", 2000), "4000000 pixels"),
        (("--bins", 40000, "--word-bytes", 2), "--word-bytes"),
        (("--first-pixel", 4000, "--pixel-count", 100), "past the detector"),
        (("--modules", 5000), "--modules"),
        (("--rate-spread", 0.1), "--free-running"),
        (("--skew", 1), "--modules"),
        (("--outage-every", 20), "--outage-frames"),
        (("--stall-every", 200), "--stall-frames"),
        (("--stall-every", 900, "--modules", 2), "endpoint of its own"),
        (("--reboot-every", 50), "--run-frames"),
        (("--reboot-every", 50, "--run-frames", 2), "endpoint of its own"),
        (("--run-ids", 2), "--run-frames"),
        (("--run-frames", 2, "--run-ids", 1, "--no-last"), "--no-last"),
        (("--run-frames", 2, "--free-running"), "--free-running"),
        (("--cycle", 1_000_000, "--events", 100_000), "GiB"),
        (("--scene", "moon"), "lidar, reference"),
    ],
)
def test_an_impossible_load_is_bad_usage(folder, arguments, cause):
    assert cause in pixhist("sim", "--to", f"ipc://{folder}/none", *arguments, status=64).stderr


def test_it_gives_up_where_nothing_listens(folder):
    endpoint = f"ipc://{folder}/none"
    done = pixhist("sim", *SMALL, "--to", endpoint, "--timeout", 0.1, status=1)
    assert endpoint in done.stderr
    assert not done.stdout


def test_it_gives_up_on_a_receiver_that_stops_reading(folder):
    with open_socket(zmq.PULL, rcvhwm=1) as socket:
        socket.bind(endpoint := f"ipc://{folder}/stuck")
        done = pixhist("sim", *SMALL, "--to", endpoint, "--timeout", 0.5, status=1)
    assert "stopped taking events" in done.stderr


def test_binding_spares_a_file_at_the_path(folder):
    (folder / "notes").write_text("keep")
    pixhist("sim", *SMALL, "--bind", "--to", f"ipc://{folder}/notes", status=1)
    assert (folder / "notes").read_text() == "keep"

"""The Python package's maps, points and spectra: subscribed to, asked for, and joined."""

import dataclasses
from pathlib import Path

import numpy as np
import pixhist
import pytest
from harness import BINS, LAST, PATIENCE_S, PIXELS, Events, histogram
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.no_sanitizer  # Only Python is under test.

SETTINGS = {
    "histogram.window": 0,
    "maps.windows": ["low:..99", "high:100.."],
    "calibration.scale": 0.5,
    "calibration.unit": "keV",
}
TOPICS = ["points", "map/counts", "map/mean", "map/phasor", "spectrum/all", "spectrum/2-3,0-1"]
SHARES = [{"detector.first_pixel": 7}, {"detector.pixel_count": 7}]
# What differs between two daemons, or two answers, with the same events.
OWN = {"instance", "sequence", "received_ns", "latency_ns"}


def assert_same(result, expected):
    assert type(result) is type(expected)
    for key in {field.name for field in dataclasses.fields(expected)} - OWN:
        value = getattr(expected, key)
        if isinstance(expected, pixhist.Spectrum) and key in ("valid", "invalid"):
            assert_allclose(getattr(result, key), value, atol=1e-6, err_msg=key)
        elif key != "calibration":
            assert_array_equal(getattr(result, key), value, key)


def send(daemons, events, **header):
    for daemon in daemons:
        daemon.send(events.encode(**header))
    for daemon in daemons:
        daemon.settle()


def control(daemons):
    return pixhist.Control([daemon.control for daemon in daemons], timeout=PATIENCE_S)


@pytest.fixture
def subscribe(request):
    def subscribe(daemons, topic):
        endpoints = [daemon.publish for daemon in daemons]
        subscriber = pixhist.Subscriber(endpoints, topic, timeout=PATIENCE_S, join_timeout=30)
        request.addfinalizer(subscriber.close)
        for daemon in daemons:
            daemon.wait_for_topics(topic)
        return subscriber

    return subscribe


@pytest.fixture
def events(rng):
    """Only the upper shard has more counts in a window than 8 bits hold."""
    both = Events.returns(rng, rng.uniform(20, 90, PIXELS), 100) + Events.random(rng, per_pixel=40)
    return both + Events.returns(rng, [180] * 2, 3000, first_pixel=9)


def test_results_agree_with_numpy(start_daemon, subscribe, events):
    daemon = start_daemon(SETTINGS)
    subscribers = [subscribe([daemon], topic) for topic in TOPICS]
    send([daemon], events)
    results = [next(subscriber) for subscriber in subscribers]
    points, counts, mean, phasor, spectrum, _ = results
    with control([daemon]) as client:
        for topic, result in zip(TOPICS, results, strict=True):
            assert_same(client.get(topic), result)
        peaks = client.get("peaks")
        assert client.get("status")["config"]["maps"]["windows"] == SETTINGS["maps.windows"]
        assert client.get("calibration")["calibration"]["scale"] == 0.5

    valid, bins = histogram(events).valid.reshape(4, 4, BINS), np.arange(BINS)
    low, high = valid[..., :100].sum(-1).astype(int), valid[..., 100:].sum(-1).astype(int)
    assert_array_equal(counts.image("counts", "high") - counts.image("counts", "low"), high - low)
    assert_allclose(mean.image("value", "low"), valid[..., :100] @ bins[:100] / low / 2, 1e-6)
    expected = valid @ np.exp(2j * np.pi * bins / BINS) / (low + high)
    assert_allclose(phasor.image("g") + 1j * phasor.image("s"), expected, atol=1e-6)
    assert_array_equal(points.image("value"), peaks.image("value")[..., 0])
    assert_array_equal(np.bincount(points.pixel), peaks.count)
    assert_allclose(spectrum.axis(), bins / 2)
    assert_allclose(spectrum.edges()[[0, -1]], [-0.25, BINS / 2 - 0.25])
    assert_allclose(spectrum.valid, valid.sum(axis=(0, 1)), atol=1e-6)
    with pytest.raises(ValueError, match="no window 'Fe'; there are low, high"):
        counts.image("counts", "Fe")
    with pytest.raises(ValueError, match="no column for each window"):
        counts.image("flags", "low")


def test_joined_shards_equal_one_daemon_when_frames_are_thinned(
    start_daemon, subscribe, folder, events
):
    (folder / "knots.csv").write_text("*,0,0\n*,9,3\n12,0,5\n12,2,6\n")
    settings = SETTINGS | {"calibration.scale": None, "calibration.file": folder / "knots.csv"}
    whole, *shards = (start_daemon(settings | {"publish.every": 3} | s) for s in ({}, *SHARES))
    pairs = [(subscribe([whole], topic), subscribe(shards, topic)) for topic in TOPICS]
    for daemon in (whole, *shards):
        daemon.send(*(events.encode(frame=n, flags=LAST * (n == 7)) for n in range(8)))
    for one, joined in pairs:
        for frame in (0, 3, 6, 7):
            result = next(joined)
            assert (result.frame, result.complete, joined.gaps) == (frame, True, 0)
            assert_same(result, next(one))
    with control([whole]) as one, control(shards) as joined:
        for client in (one, joined):
            client.set({"maps.windows": ["rare:0..5", "peak:179..181"]})
        assert len({shard.get("map/counts").counts.dtype for shard in shards}) == 2
        for topic in (*TOPICS, "peaks", "sum/all"):
            assert_same(joined.get(topic), one.get(topic))
        assert_same(joined.snapshot(), one.snapshot())
        for pixel in (6, 7, 12):
            assert_array_equal(*(c.get(f"hist/{pixel}").valid for c in (one, joined)))
            assert_array_equal(*(c.calibration().apply([0, 99], pixel) for c in (one, joined)))
        joined.reset()
        assert not joined.get("map/counts").counts.any()
        assert np.isnan(joined.get("points").image("position")).all()


def test_shards_that_disagree_are_refused(start_daemon, subscribe, events):
    shards = [start_daemon(SETTINGS | share) for share in SHARES]
    counts = subscribe(shards, "map/counts")
    shards[0].set({"maps.windows": ["Fe:1..2"]})
    send(shards, events)
    with pytest.raises(ValueError, match=r"disagree on maps.windows: \['low', 'high'\], \['Fe'\]"):
        next(counts)
    with control(shards) as client:
        for topic, key, value in [
            ("map/mean", "maps.windows", ["low:..98", "high:100.."]),
            ("map/phasor", "maps.harmonic", 2),
            ("spectrum/all", "spectrum.bins", 100),
            ("spectrum/all", "spectrum.step", 0.25),
            ("spectrum/all", "spectrum.start", 1),
        ]:
            client.set({"spectrum.start": 0, "spectrum.step": 1, "spectrum.bins": 128})
            shards[0].set({key: value})
            with pytest.raises(ValueError, match=f"disagree on {key}"):
                client.get(topic)
        client.set({"maps.windows": ["all"]})
        send(shards, events, frame=1)
        assert next(counts).complete
        send(shards[:1], events, frame=2)
        assert not client.get("map/counts").complete


def test_get_names_what_is_wrong(start_daemon, events):
    shards = [start_daemon(share) for share in SHARES]
    send(shards[:1], events)
    with control(shards) as client:
        for topic, cause in {
            "map/count": "'map/count' is no topic",
            "map/counts": f"{shards[1].control}: .*frame",
            "spectrum/0-9,0-1": "rising rows and columns",
            "hist/16": "no shard has pixel 16",
            "cube": "publish.bulk_bind",
            "status": "each daemon's own",
        }.items():
            with pytest.raises((ValueError, pixhist.CommandError), match=cause):
                client.get(topic)


def test_the_manual_corrects_a_phasor_with_a_known_dye(start_daemon, rng):
    page = (Path(__file__).parents[2] / "docs/maps.md").read_text()
    example = next(code for code in page.split("```python") if "dye.counts" in code)
    bins = (30 + rng.exponential(4.0 / 12.5 * BINS, 30_000)).astype(int) % BINS
    daemon = start_daemon()
    send([daemon], Events(rng.integers(1, PIXELS, len(bins)), bins.astype("u2"), range(PIXELS)))
    with control([daemon]) as client:
        exec(example.partition("```")[0], {"control": client, "np": np})
        phasor = client.get("map/phasor")
    lifetime_ns = phasor.s / phasor.g * 12.5 / (2 * np.pi)
    assert np.nanmean(lifetime_ns) == pytest.approx(4.0, rel=0.02)
    assert_allclose(np.hypot(phasor.g - 0.5, phasor.s)[1:], 0.5, atol=0.06)


def test_a_lifetime_image(start_daemon, data):
    ptufile, phasorpy = map(pytest.importorskip, ("ptufile", "phasorpy.phasor"))
    with ptufile.PtuFile(data / "ptu_stack_FLIM_z1.ptu") as ptu:
        decays = ptu.decode_image(frame=-1, channel=0, keepdims=False)
        bin_ns = ptu.tcspc_resolution * 1e9
    rows, columns, n_bins = decays.shape
    daemon = start_daemon(
        {"detector.rows": rows, "detector.columns": columns, "detector.bins": n_bins}
        | {"calibration.scale": bin_ns, "frames.slot_mib": 2}
    )
    pixel, bins = np.nonzero(decays.reshape(-1, n_bins))
    repeats = decays[decays > 0]
    with pixhist.Sender(daemon.ingest[0]) as sender:
        sender.send_list(pixel.repeat(repeats), bins.repeat(repeats), rows * columns, last=True)
        daemon.wait_for(frames_published=1, events_binned=150_363)
    with control([daemon]) as client:
        mean, phasor = client.get("map/mean"), client.get("map/phasor")
    lit = decays.any(axis=-1)
    assert_array_equal(np.isfinite(mean.image("value", "all")), lit)
    arrival = decays[lit] @ np.arange(n_bins) / decays[lit].sum(axis=-1) * bin_ns
    assert_allclose(mean.image("value", "all")[lit], arrival, rtol=1e-6)
    _, g, s = phasorpy.phasor_from_signal(decays[lit], axis=-1)
    assert_allclose(phasor.image("g")[lit], g, atol=1e-6)
    assert_allclose(phasor.image("s")[lit], s, atol=1e-6)

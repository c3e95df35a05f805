"""Maps, points and spectra describe the same sum as `peaks`, however that sum came about."""

import numpy as np
import pytest
from harness import (
    BINS,
    BY_SHOT,
    LAYOUTS,
    LIST,
    MASKED,
    MISSING,
    MORE,
    PIXELS,
    Curves,
    Events,
    Windows,
    assert_phasor,
    assert_same_bits,
    assert_spectrum,
    header,
    histogram,
    region_of,
    wait_until,
)
from numpy.testing import assert_allclose, assert_array_equal

MAPS = ("map/counts", "map/mean", "map/phasor")
SPECTRA = ("spectrum/all", "spectrum/1-2,0-2")
TOPICS = ("peaks", "points", *MAPS, *SPECTRA)
PEAK_FIELDS = ("position", "counts", "width", "background", "significance", "value")
FRAME_KEYS = ("run", "frame", "first_frame", "frames", "complete", "last", "time_ns", "received_ns")
SUMS = [("sliding", 1), ("sliding", 3), ("sliding", 0), ("block", 3), ("block", 0)]

IN_BINS = {"all": (0, 255), "low": (-5, 99.5), "across": (80, 170), "one": (200, 200)}
IN_VALUES = {"wide": (-100, 100), "Fe Kβ": (6.2, 6.6), "across": (5, 14.25), "none": (50, 60)}
PHASOR = {"maps.period": 201.7, "maps.harmonic": 2, "maps.phase": -0.4, "maps.modulation": 1.3}


def scene(rng):
    """Pulses on noise, with as many events in each pixel, so that every layout can carry them."""
    return Events.returns(rng, rng.uniform(20, 230, PIXELS), 60) + Events.random(rng, per_pixel=30)


def by_topic(subscriber):
    return {result.topic: result for result in subscriber.take(len(TOPICS))}


def assert_points(points, peaks):
    found = np.arange(peaks.position.shape[1]) < peaks.count[:, None]
    pixels = np.uint32(peaks.first_pixel + np.nonzero(found)[0])
    assert_array_equal(points.pixel, pixels, strict=True)
    assert points.get("unit") == peaks.get("unit")
    for key in PEAK_FIELDS:
        assert (key in points) == (key in peaks)
        if key in peaks:
            assert_array_equal(points[key], peaks[key][found], strict=True)


def assert_all(results, expected, windows, curves, settings):
    peaks = results["peaks"]
    expected.assert_totals(peaks)
    assert_points(results["points"], peaks)
    windows.assert_counts(results["map/counts"], expected.valid)
    windows.assert_mean(results["map/mean"], expected.valid, curves)
    assert_phasor(results["map/phasor"], expected.valid, settings)
    for topic in SPECTRA:
        assert_spectrum(results[topic], expected, curves or Curves.line(), region_of(topic))
    for topic in MAPS:
        assert_array_equal(results[topic].flags, peaks.flags)
    for result in results.values():
        assert [result[key] for key in FRAME_KEYS] == [peaks[key] for key in FRAME_KEYS]


def summed(frames, mode, window):
    """The sum that the last of the frames, numbered from 0, is in."""
    held = window and ((len(frames) - 1) % window + 1 if mode == "block" else window)
    first, *rest = frames[-held:]
    return sum(rest, first)


@pytest.mark.parametrize("unit", ["bin", "value"])
@pytest.mark.parametrize("mode, window", SUMS)
def test_each_kind_of_sum_in_each_layout(start_daemon, folder, rng, mode, window, unit):
    curves = Curves.random(rng) if unit == "value" else None
    windows = Windows(IN_VALUES if curves else IN_BINS, curves)
    settings = {"histogram.mode": mode, "histogram.window": window, "detector.mask": [5]}
    if curves:
        settings |= PHASOR | {"calibration.file": curves.write(folder / "knots.csv")}
    daemon = start_daemon(settings | windows.settings)
    subscriber = daemon.subscribe(*TOPICS)
    frames = []
    for frame, layout in enumerate([*LAYOUTS, LIST, LIST, *LAYOUTS]):
        events = scene(rng)
        events = events[rng.permutation(len(events))[: {4: 9, 5: 0}.get(frame)]]
        daemon.send(events.encode(layout, frame=frame, time_ns=frame + 1))
        frames.append(histogram(events, settings))
        results = by_topic(subscriber)
        assert_all(results, summed(frames, mode, window), windows, curves, settings)
        assert {result.sequence for result in results.values()} == {frame}
    assert len(results["points"].pixel) >= PIXELS - 2
    assert results["map/counts"].flags[5] == MASKED


@pytest.mark.parametrize("window", [1, 2, 0])
def test_the_same_events_give_the_same_bits_however_they_come(start_daemon, folder, rng, window):
    curves = Curves.random(rng)
    settings = {"histogram.window": window, "calibration.file": curves.write(folder / "knots.csv")}
    settings |= PHASOR | Windows(IN_VALUES, curves).settings
    whole = start_daemon(settings | {"compute.backend": "cpu", "compute.threads": 1})
    other = {"compute.threads": 3, "compute.streams": 2, "histogram.method": "shared"}
    split, late = start_daemon(settings | other, lanes=2), start_daemon(settings)
    expected, found = whole.subscribe(*TOPICS), split.subscribe(*TOPICS)
    for frame in range(4):
        events = scene(rng)
        whole.send(events.encode(frame=frame))
        late.send(events.encode(BY_SHOT, frame=frame))
        for index, module in enumerate(events[rng.permutation(len(events))].modules(5)):
            first = module[:77].encode(LIST, frame=frame, flags=MORE)
            split.send(first, module[77:].encode(frame=frame, part=1), lane=index % 2)
        wanted = by_topic(expected)
        for topic, result in by_topic(found).items():
            assert_same_bits(result, wanted[topic])
    late.settle()
    for topic in TOPICS:
        assert_same_bits(late.get(topic), wanted[topic])


def test_shards_together_equal_one_daemon(start_daemon, folder, rng):
    curves = Curves.random(rng)
    settings = {"histogram.window": 0, "calibration.file": curves.write(folder / "knots.csv")}
    settings |= {"detector.mask": [2, 12]} | Windows(IN_VALUES, curves).settings
    shares = [{}, {"detector.pixel_count": 3}, {"detector.first_pixel": 3}]
    daemons = [start_daemon(settings | share) for share in shares]
    subscribers = [daemon.subscribe(*TOPICS) for daemon in daemons]
    for frame in range(2):
        message = scene(rng).encode(LIST, frame=frame)
        for daemon in daemons:
            daemon.send(message)
        whole, *shards = map(by_topic, subscribers)
        for topic, result in whole.items():
            for key, value in result.items():
                first, second = (shard[topic][key] for shard in shards)
                if topic in SPECTRA and key in ("valid", "invalid"):
                    assert_allclose(first + second, value, atol=1e-9)
                elif isinstance(value, np.ndarray):
                    assert_array_equal(np.concatenate([first, second]), value, f"{topic} {key}")
                elif key in ("start", "step", "names"):
                    assert first == second == value


@pytest.mark.parametrize("mode, window", SUMS[1:])
def test_new_settings_describe_all_of_the_sum(start_daemon, folder, rng, mode, window):
    daemon = start_daemon({"histogram.mode": mode, "histogram.window": window})
    subscriber = daemon.subscribe(*TOPICS)
    knots, line = Curves.random(rng), Curves.line(-0.0625, 18)
    with_knots = {"calibration.file": knots.write(folder / "knots.csv")}
    with_line = {"calibration.file": None, "calibration.scale": -0.0625, "calibration.offset": 18}
    many = {f"w{i}": (15 * i, 15 * i + 30) for i in range(16)}
    stages = [
        (Windows(IN_BINS), None, {}),
        (Windows(many), None, PHASOR | {"spectrum.step": 2.5}),
        (Windows(IN_VALUES, knots), knots, with_knots | {"spectrum.step": None}),
        (Windows(IN_VALUES, line), line, with_line | {"maps.harmonic": 3, "peaks.threshold": 9}),
        (Windows({"a": (3, 90)}), line, {"spectrum.start": 4, "spectrum.bins": 7}),
    ]
    frames, settings = [], {}
    for windows, curves, changes in stages:
        daemon.set(changes | windows.settings)
        settings |= changes
        for _ in range(2):
            events = scene(rng)
            daemon.send(events.encode(frame=len(frames)))
            frames.append(histogram(events))
            expected = summed(frames, mode, window)
            assert_all(by_topic(subscriber), expected, windows, curves, settings)


@pytest.mark.parametrize("window", [3, 0])
def test_subscribers_that_come_and_go_get_all_of_the_sum(start_daemon, rng, window):
    settings = {"histogram.window": window} | Windows(IN_BINS).settings
    steady, daemon = start_daemon(settings), start_daemon(settings)
    expected = steady.subscribe(*TOPICS)
    visits = [(), ("map/counts",), ("map/mean", "points"), (), ("map/phasor", "peaks"), TOPICS]
    for visit, topics in enumerate(visits):
        subscriber = daemon.subscribe(*topics) if topics else None
        for frame in (2 * visit, 2 * visit + 1):
            events = scene(rng)
            message = events[events.pixel % 3 == frame % 3].encode(frame=frame)
            steady.send(message)
            daemon.send(message)
            wanted = by_topic(expected)
            for result in subscriber.take(len(topics)) if topics else ():
                assert_same_bits(result, wanted[result.topic])
                assert result.sequence == (frame if result.topic == "peaks" else frame % 2)
        daemon.settle()
        if subscriber:
            subscriber.close()
        wait_until(lambda: not daemon.status()["topics"])


def test_a_missing_pixel_keeps_its_counts_and_loses_live_time(start_daemon):
    daemon = start_daemon({"histogram.window": 2, "frames.timeout_ms": 50, "detector.mask": [0]})
    counts = daemon.subscribe("map/counts")
    cases = [(PIXELS, 1), (PIXELS - 1, 1), (PIXELS, 1), (PIXELS, 2)]
    for frame, (n_pixels, present) in enumerate(cases):
        daemon.send(Events.of([[9]] * n_pixels).encode(frame=frame))
        result = counts.receive()
        assert result.complete == (n_pixels == PIXELS)
        assert (result.counts[-1, 0], result.flags[-1]) == (present, MISSING * (n_pixels < PIXELS))
        for live_time in (daemon.get("peaks").frames_present, daemon.snapshot().frames_present):
            assert list(live_time) == [0, *[result.frames] * (PIXELS - 2), present]


def test_counts_widen_and_narrow_with_the_sum(start_daemon):
    daemon = start_daemon({"histogram.window": 2})
    counts = daemon.subscribe("map/counts")
    steps = [(255, "u1", 255), (1, "u2", 256), (65_535, "u4", 65_536), (0, "u2", 65_535)]
    for frame, (n_events, dtype, total) in enumerate([*steps, (0, "u1", 0)]):
        daemon.send(Events.of([[]] * (PIXELS - 1) + [[7] * n_events]).encode(frame=frame))
        result = counts.receive()
        assert (result.names, result.counts.dtype, result.counts[-1, 0]) == (["all"], dtype, total)


def test_a_narrow_line_in_the_last_of_many_bins_keeps_its_spread(start_daemon):
    daemon = start_daemon({"detector.bins": 65_536, "events.flag_means": "none"})
    means = daemon.subscribe("map/mean")
    daemon.send(Events.of([[65_534, 65_535] * 9000, [65_535] * 77_777, *[[]] * 14]).encode())
    result = means.receive()
    assert_array_equal(result.mean[:3, 0], [65_534.5, 65_535, np.nan])
    assert_array_equal(result.spread[:3, 0], [0.5, 0, np.nan])


def test_windows_as_people_type_them(start_daemon):
    daemon = start_daemon({"calibration.scale": 0.1, "calibration.unit": "keV"})
    daemon.send(Events.of([range(BINS)] * PIXELS).encode())
    daemon.settle()
    cases = {
        "Fe:6.2..6.6": ("Fe", 5),
        " Cu Kβ : 8 .. 8.15 ": ("Cu Kβ", 2),
        "3..4": ("3..4", 11),
        "below:..0.5": ("below", 6),
        "above:2.5e1..": ("above", 6),
        "1:2 ratio:-3..+.1": ("1:2 ratio", 2),
        "total:ALL": ("total", BINS),
    }
    daemon.set({"maps.unit": "value", "maps.windows": list(cases)})
    result = daemon.get("map/counts")
    assert list(zip(result.names, result.counts[0], strict=True)) == list(cases.values())
    assert daemon.get("map/mean").unit == "keV"

    daemon.set({"maps.unit": "bin", "maps.windows": "Fe:6.2..6.6"})
    daemon.wait_for_line('"Fe:6.2..6.6" holds no bin.*maps.unit')
    assert not daemon.get("map/counts").counts.any()


def test_a_bad_window_is_named_and_changes_nothing(daemon):
    bad = ["Fe", "Fe:6.2-6.6", "Fe:1...2", "Fe:7..6", "Fe:a..b", "Fe:nan..1", ":1..2", "ok:3..4"]
    for text in [*bad, "Fe:1..2..3", "Fe:6,2..6,6", "Fe:1..2 keV", "", "x" * 99 + ":1..2"]:
        reply = daemon.request("set", values={"maps.windows": ["ok:1..2", text]})
        assert "maps.windows" in reply["error"] and f'"{text}"' in reply["error"], reply
    others = {
        "maps.windows": ([], [f"{i}..99" for i in range(17)], [3]),
        "maps.unit": ("value", "keV"),
        "maps.period": (0,),
        "maps.harmonic": (0, 1.5),
        "maps.modulation": (0,),
    }
    for key, values in others.items():
        for value in values:
            assert key in daemon.request("set", values={key: value})["error"]
    daemon.send(header())
    daemon.settle()
    assert daemon.get("map/counts").names == ["all"]


@pytest.mark.parametrize("harmonic", [1, 3])
def test_the_phasor_is_phasorpys(start_daemon, rng, harmonic):
    phasor = pytest.importorskip("phasorpy.phasor")
    daemon = start_daemon({"maps.harmonic": harmonic, "maps.phase": 0.7, "maps.modulation": 0.9})
    results = daemon.subscribe("map/phasor")
    events = Events.of([rng.exponential(5 + 4 * pixel, 500) % BINS for pixel in range(PIXELS)])
    daemon.send(events.encode())
    mean, *plain = phasor.phasor_from_signal(histogram(events).valid, axis=1, harmonic=harmonic)
    result = results.receive()
    assert_allclose([result.g, result.s], phasor.phasor_transform(*plain, 0.7, 0.9), 0, 2e-7)
    assert_allclose(result.counts, mean * BINS)

"""The player without a daemon: what it makes of each format, and how it bins."""

import struct
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pixhist._playlist import arrange, frames
from pixhist._readers import Choice, FileError, measurement, nexus, npz, read

pytestmark = pytest.mark.no_sanitizer  # Only Python is under test.

PICOHARP, HYDRAHARP_1, MULTIHARP = 0x00010303, 0x00010304, 0x00010307
START, STOP, FRAME = 1, 2, 4


@pytest.fixture
def small_blocks(monkeypatch):
    """So that lines, pulses and frames span blocks."""
    for module in (measurement, nexus, npz):
        monkeypatch.setattr(module, "BLOCK", 257)


def arranged(path, group=None, image=False, channel=None, **options):
    return arrange(read(path, None, Choice(group, image, channel)), **options)


def cubes(playlist):
    """The valid counts, as [frames, rows, columns, bins]."""
    shape = [playlist.settings[f"detector.{name}"] for name in ("rows", "columns", "bins")]
    counts = [
        np.bincount(pixel.astype(int) * shape[2] + words, minlength=np.prod(shape)).astype("u4")
        for pixel, words, _ in playlist.frames()
    ]
    return np.reshape(counts, (-1, *shape))


def sizes(playlist):
    return [len(words) for _, words, _ in playlist.frames()]


# ---- PicoQuant ----


def t3_records(kind, events):
    """From (sync, channel, dtime) in order of time; a marker has channel -1, and dtime its mask."""
    period, records, wraps = (1 << 16 if kind == PICOHARP else 1024), [], 0
    for sync, channel, dtime in events:
        due, wraps = sync // period - wraps, sync // period
        if kind == PICOHARP:
            records += [15 << 28] * due
            records.append((channel + 1 or 15) << 28 | dtime << 16 | sync % period)
        else:
            records += [127 << 25 | due] if due and kind == MULTIHARP else [127 << 25] * due
            top = (64 | dtime) << 25 if channel < 0 else channel << 25 | dtime << 10
            records.append(top | sync % period)
    return np.array(records, "<u4")


def write_ptu(path, records, kind=MULTIHARP, **changes):
    tags = {"Measurement_Mode": 3, "Measurement_SubMode": 0, "TTResultFormat_TTTRRecType": kind}
    tags |= {"MeasDesc_Resolution": 25e-11, "MeasDesc_GlobalResolution": 12.6e-9}
    tags |= {"TTResultFormat_BitsPerRecord": 32, "TTResult_NumberOfRecords": len(records)} | changes
    header = b"PQTTTR\0\0" + b"1.0.00\0\0"
    for name, value in tags.items():
        code, form = (0x20000008, "d") if isinstance(value, float) else (0x10000008, "q")
        if value is not None:
            header += struct.pack(f"<32siI{form}", name.encode(), -1, code, value)
    end = struct.pack("<32siIq", b"Header_End", -1, 0xFFFF0008, 0)
    path.write_bytes(header + end + np.asarray(records, "<u4").tobytes())
    return path


def write_scan(path, rng, kind=MULTIHARP, lines=(5, 5, 5), **changes):
    """5 x 7 pixels. Lines are of uneven length, and photons also come between them."""
    events, now = [], 300
    for n_lines in lines:
        for line in range(n_lines):
            length = 3000 + int(rng.integers(0, 20))
            # Markers may share a record. On a surplus line, that spoils ptufile's mean line time.
            shared = FRAME if line == n_lines - 1 <= 4 else 0
            events += [(now, -1, START), (now + length, -1, STOP | shared)]
            now += length + 400
        events += [] if shared else [(now - 100, -1, FRAME)]
    photons = np.column_stack([rng.integers(0, high, 4000) for high in (now, 3, 50)])
    tags = {"Measurement_SubMode": 3, "ImgHdr_Dimensions": 3, "ImgHdr_PixX": 7, "ImgHdr_PixY": 5}
    tags |= {"ImgHdr_LineStart": 1, "ImgHdr_LineStop": 2, "ImgHdr_Frame": 3} | changes
    records = t3_records(kind, sorted(events + list(map(tuple, photons.tolist()))))
    return write_ptu(path, records, kind, **tags)


@pytest.mark.parametrize("kind", [PICOHARP, HYDRAHARP_1, MULTIHARP])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"ImgHdr_BiDirect": 1},
        {"ImgHdr_BiDirect": 1, "ImgHdr_TimePerPixel": 0.005},
        {"ImgHdr_BiDirect": 1, "ImgHdr_SinCorrection": 80},
        {"lines": (2, 5, 7, 4, 3, 5, 1)},
        {"lines": (2, 3)},
    ],
    ids=str,
)
def test_a_scan_equals_ptufiles_image(folder, rng, small_blocks, kind, changes):
    path = write_scan(folder / "scan.ptu", rng, kind, **changes)
    truth = pytest.importorskip("ptufile").imread(path, dtime=51)
    playlist = arranged(path, image=True)
    assert_array_equal(cubes(playlist), truth.sum(axis=3))
    assert_array_equal(cubes(arranged(path, image=True, channel=1)), truth[:, :, :, 1])
    assert playlist.settings["maps.period"] == 50.4
    said = sum(int(note.split()[0].replace(",", "")) for note in playlist.notes)
    assert said + truth.sum() == 4000


def test_a_real_scan_equals_ptufiles_image(data):
    path = data / "ptu_stack_FLIM_z1.ptu"
    playlist = arranged(path, image=True)
    assert sizes(playlist) == [30_479, 30_211, 29_996, 29_934, 29_743]
    truth = pytest.importorskip("ptufile").imread(path, frame=-1, channel=-1, keepdims=False)
    assert_array_equal(cubes(arranged(path, image=True, frame_ms=5000))[0], truth)


def test_a_scan_gets_a_hint_and_its_period_follows_the_bins(folder, rng):
    pytest.importorskip("ptufile")
    path = write_scan(folder / "scan.ptu", rng)
    assert "5 rows and 7 columns: --image" in arranged(path).notes[0]
    assert arranged(path, image=True, bins=26).settings["maps.period"] == 25.2
    with pytest.raises(
        FileError, match=r"no events; .* of channel 0; .* of channel 1; .* of channel 2"
    ):
        arranged(path, image=True, channel=5)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"Measurement_Mode": 2}, "T2 mode"),
        ({"TTResultFormat_TTTRRecType": 0x00010308}, "record type, 0x00010308"),
        ({"Measurement_SubMode": 2}, "a line scan"),
        ({"ImgHdr_LineStart": None}, "no ImgHdr_LineStart"),
        ({"ImgHdr_LineStart": 4}, "no line's start marker"),
        ({"ImgHdr_BiDirect": 1, "ReqHdr_ScanningPattern": 1}, "bidirectional by frame"),
        ({"ImgHdr_PixX": 2**20}, "a daemon has 1,048,576"),
    ],
)
def test_other_scans_are_refused_by_name(folder, rng, changes, cause):
    pytest.importorskip("ptufile")
    with pytest.raises(FileError, match=cause):
        arranged(write_scan(folder / "scan.ptu", rng, **changes), image=True)


@pytest.mark.parametrize("kind", [PICOHARP, HYDRAHARP_1, MULTIHARP])
def test_photons_go_in_the_frame_of_their_time(folder, rng, small_blocks, kind):
    pytest.importorskip("ptufile")
    sync = np.sort(np.append(0, rng.integers(0, 10**6, 500)))
    records = t3_records(kind, [(int(at), 0, 7) for at in sync])
    path = write_ptu(folder / "point.ptu", records, kind, MeasDesc_GlobalResolution=2**-20 / 10)
    assert sizes(arranged(path, frame_ms=100 / 64)) == np.bincount(sync >> 14).tolist()


@pytest.mark.parametrize("promised", [0, 9])
def test_an_unfinished_file_plays_what_it_has(folder, promised):
    pytest.importorskip("ptufile")
    path = write_ptu(folder / "cut.ptu", [5 << 10] * 4, TTResult_NumberOfRecords=promised)
    path.write_bytes(path.read_bytes()[:-1])
    playlist = arranged(path)
    assert sizes(playlist) == [3]
    assert playlist.notes == ["it is cut short, after 3 of 9 records"] * bool(promised)


def write_ht3(path, records, version=b"2.0", mode=3):
    header = bytearray(696 + 2 * 20)
    header[:19] = b"HydraHarp".ljust(16, b"\0") + version
    struct.pack_into("<i8xd", header, 340, mode, 8.0)
    struct.pack_into("<i", header, 664, 2)
    end = struct.pack("<i8xiq", 10**6, 3, len(records)) + b"image header"
    path.write_bytes(header + end + records.tobytes())
    return path


def test_ht3_headers(folder):
    records = t3_records(MULTIHARP, [(0, 1, 20), (5, -1, 1), (250_000, 0, 30)])
    playlist = arranged(write_ht3(folder / "a.ht3", records))
    assert np.argwhere(cubes(playlist)).tolist() == [[0, 0, 1, 20], [2, 0, 0, 30]]
    assert playlist.settings["maps.period"] == 125_000
    for changes, cause in ({"mode": 2}, "T2 mode"), ({"version": b"3.0"}, "version '3.0'"):
        with pytest.raises(FileError, match=cause):
            read(write_ht3(folder / "a.ht3", records, **changes))


@pytest.mark.parametrize(("name", "kind"), [("v20.ht3", "HT3"), ("test_noise.spc", "SPC-130")])
def test_real_records_are_read_as_by_tttrlib(data, name, kind):
    truth = pytest.importorskip("tttrlib").TTTR(str(data / name), kind)
    (events,) = read(data / name).blocks()
    valid = np.s_[:] if events.invalid is None else ~events.invalid
    photons = truth.event_types == 0
    assert_array_equal(events.pixel[valid], truth.routing_channels[photons])
    assert_array_equal(events.value[valid], truth.micro_times[photons])
    assert_array_equal(events.clock[valid], truth.macro_times[photons])


# ---- Becker & Hickl ----


def test_spc_records(folder, small_blocks):
    photon, invalid, overflow, marker = 3 << 12 | 4000 << 16, 1 << 31, 1 << 30, 1 << 28
    records = [photon | 5, invalid | photon | 6, invalid | marker, overflow | photon]
    records += [invalid | overflow | 2] * 300 + [photon | 9]
    np.array([invalid | 500, *records], "<u4").tofile(folder / "a.spc")
    first, second = read(folder / "a.spc").blocks()
    assert [*first.clock, *second.clock] == [5, 6, 4096, 601 * 4096 + 9]
    assert first.invalid.tolist() == [False, True, False]
    assert ({*first.pixel}, {*first.value}) == ({3}, {95})


def test_other_cards_are_refused_by_name(folder, rng):
    time, channel = rng.integers(0, 256, 500), rng.integers(0, 2, 500)
    clock = np.sort(rng.integers(0, 1 << 17, 500))
    qc = channel << 28 | time << 16 | clock >> 5
    for header, records, name in [
        (0x980001F4, channel << 25 | clock << 8 | time, "32-bit records of an SPC-600 or SPC-630"),
        (0x01F40003, [0x0ABC0000, 0x12340100], "48-bit records of an SPC-600"),
        (0x81000000 | 2_048_131, qc & 0xFFFFFFF, "SPC-QC"),
        (0x80000000 | 2_048, qc, "SPC-QC"),
        (0x80000001, rng.integers(0, 2**32, 500), "unknown card"),
        (0x00014B00, [1, 2], "GRAMS"),
    ]:
        np.append(header, records).astype("<u4").tofile(folder / "a.spc")
        with pytest.raises(FileError, match=name):
            read(folder / "a.spc")


# ---- NeXus ----

IDS, TIMES = 1 + np.arange(1000) % 4, 50 + np.sqrt(np.arange(1000)) / 10
INDEX, ZERO = np.arange(10, dtype="u8") * 100, 1_700_000_000 * 10**9 + np.arange(10) * 20_000_000


def but(array, at, value):
    array = np.array(array)
    array[at] = value
    return array


def add_events(file, name, ids=IDS, times=TIMES, index=INDEX, zero=ZERO, unit="ns"):
    group = file.create_group(name)
    group.attrs["NX_class"] = "NXevent_data"
    fields = {"id": ids, "time_offset": times, "index": index, "time_zero": zero}
    group.update({f"event_{name}": value for name, value in fields.items() if value is not None})
    if zero is not None:
        group["event_time_zero"].attrs["units"] = unit
    return group


def write_bank(path, detector_number=None, **fields):
    with pytest.importorskip("h5py").File(path, "w") as file:
        add_events(file, "entry/bank/events", **fields)
        if detector_number is not None:
            file["entry/bank/detector_number"] = detector_number
    return path


@pytest.mark.parametrize(
    "flaw",
    [
        {"zero": but(ZERO, 0, 0)},
        {"zero": but(ZERO, 4, 2**63 - 1)},
        {"zero": but(ZERO / 1e9 - 1.7e9, 9, np.nan), "unit": "sec"},
        {"zero": ZERO[:-1]},
        {"zero": ZERO // 1000, "unit": "\N{GREEK SMALL LETTER MU}s"},
        {"zero": ZERO // 1000, "unit": np.bytes_(b"\xb5s")},
        {"zero": ZERO // 10**6, "unit": "MilliSeconds "},
        {"zero": (ZERO - ZERO[0]) * 1000, "unit": "ps"},
        {"index": np.append(INDEX, np.uint64(1000))},
        {"index": np.append(INDEX, np.uint64(2**64 - 1))},
        {"zero": ZERO, "unit": "nanoseconds since 1970-01-01T00:00:00Z"},
        {"index": but(INDEX, 0, 1)},
        {"ids": None},
        {"ids": np.append(IDS, 1)},
    ],
)
def test_flawed_pulses_play_as_sound_ones(folder, small_blocks, flaw):
    playlist = arranged(write_bank(folder / "a.nxs", **flaw))
    assert sizes(playlist) == [100] * 10
    assert playlist.time_ns == pytest.approx(np.arange(10) * 20e6, abs=1e4)


@pytest.mark.parametrize(
    ("flaw", "expected"),
    [
        ({"index": INDEX[:-1]}, [100] * 8 + [200]),
        ({"index": but(INDEX, 9, 2**64 - 1)}, [100] * 8 + [200, 0]),
        ({"index": but(INDEX, 3, 2**64 - 1)}, [100, 100, 200, 0] + [100] * 6),
        ({"index": but(INDEX, [8, 9], 0)}, [100] * 7 + [300, 0, 0]),
        ({"index": but(INDEX, 3, 2**32 - 1).astype("u4")}, [100, 100, 200, 0] + [100] * 6),
        ({"zero": None}, [100] * 10),
        ({"unit": "ticks"}, [100] * 10),
        ({"zero": [b"2020-01-01T00:00:00"] * 10}, [100] * 10),
        ({"index": but(INDEX, 5, 7)}, [10] * 100),
        ({"index": INDEX + 5000}, [10] * 100),
        ({"index": INDEX * 1.0}, [10] * 100),
        ({"zero": None, "index": None}, [10] * 100),
    ],
)
def test_missing_pulses_lose_no_event(folder, small_blocks, flaw, expected):
    assert sizes(arranged(write_bank(folder / "a.nxs", **flaw))) == expected


def test_pulses_are_grouped_by_time_and_large_frames_are_split(folder, monkeypatch):
    path = write_bank(folder / "a.nxs")
    assert sizes(arranged(path, frame_ms=80)) == [400, 400, 200]
    monkeypatch.setattr(frames, "MAX_FRAME_EVENTS", 200)
    playlist = arranged(path, frame_ms=100)
    assert sizes(playlist) == [200, 200, 100] * 2
    assert playlist.time_ns.tolist() == [0] * 3 + [100e6] * 3


def test_groups_are_found_through_links(folder):
    h5py = pytest.importorskip("h5py")
    with h5py.File(folder / "events.h5", "w") as file:
        add_events(file, "raw")
    with h5py.File(folder / "main.nxs", "w") as file:
        file["entry/instrument/bank/events"] = h5py.ExternalLink("events.h5", "/raw")
        file["entry/instrument/bank/detector_number"] = [[4, 3], [2, 1]]
        file["entry/alias"] = h5py.SoftLink("/entry/instrument/bank/events")
        file["entry/circle"] = file["entry"]
        file["entry/loop"] = h5py.SoftLink("/entry/loop")
        add_events(file, "entry/monitor", ids=None, times=TIMES[:950])
        add_events(file, "entry/errors", ids=IDS[:0], times=TIMES[:0])
    path = folder / "main.nxs"
    for group in (None, "entry/alias", "/entry/instrument/bank/events", "entry/instrument/bank"):
        assert cubes(arranged(path, group, bank=True, bins=16)).shape == (10, 2, 2, 16)
    assert "--group plays entry/errors, entry/monitor" in arranged(path).notes[0]
    assert sum(sizes(arranged(path, "entry/monitor"))) == 950
    (folder / "events.h5").unlink()
    with pytest.raises(FileError, match=r"bank/events links to events\.h5, which cannot be opened"):
        arranged(path, "entry/instrument/bank")


def test_a_bank_takes_its_shape_from_detector_number(folder):
    numbers = 900_000 + np.array([[9, 7, 5], [0, 2, 4]])
    ids = np.repeat(900_000 + np.array([9, 5, 0, 4, 3]), [100, 200, 300, 350, 50])
    path = write_bank(folder / "a.nxs", numbers, ids=ids)
    playlist = arranged(path, bank=True)
    assert cubes(playlist).sum(axis=(0, 3)).tolist() == [[100, 0, 200], [300, 0, 350]]
    assert playlist.left_out["outside the pixels"] == 50
    plain = arranged(path)
    assert next(plain.frames())[0][0] == 900_009
    assert "--bank makes that 6 pixels of up to 4096" in plain.notes[0]
    assert "in the 2 x 2 pixels" in arranged(write_bank(path, [[1, 2], [3, 4]])).notes[0]
    assert arranged(write_bank(path, ids=ids), bank=True).pixel_count == 10
    with pytest.raises(FileError, match="ids 1 to 4, but detector_number has 900000 to 900009"):
        arranged(write_bank(path, numbers), bank=True)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"ids": but(IDS, [5, 600], [2**31 + 1, 500_000])}, "pixels"),
        ({"ids": but(IDS, [5, 600], -1)}, "pixels"),
        ({"ids": but(IDS + 2_000_000, [5, 600], [0, 2**32 - 1])}, "pixels"),
        ({"times": but(TIMES, [5, 600], [4e9, -1e6])}, "bins"),
        ({"times": but(TIMES, [5, 600], [np.nan, np.inf])}, "bins"),
    ],
)
def test_wild_numbers_do_not_set_the_range(folder, small_blocks, fields, reason):
    playlist = arranged(write_bank(folder / "a.nxs", **fields))
    assert playlist.pixel_count <= 5 and playlist.settings["calibration.scale"] < 0.02
    assert sum(sizes(playlist)) == 998
    assert +playlist.left_out == {f"outside the {reason}": 2}


def test_fillers_do_not_set_the_range_however_many(folder):
    ids = but(IDS, slice(0, 100), 2**32 - 1).astype("u4")
    times = but(np.arange(1000), slice(800, None), 2**31 - 1).astype("i4")
    playlist = arranged(write_bank(folder / "a.nxs", ids=ids, times=times))
    assert cubes(playlist).shape[1:] == (1, 5, 800)
    assert playlist.left_out == {"outside the pixels": 100, "outside the bins": 200}


# ---- Binning ----


def spectrum(folder, times, **options):
    path = write_bank(folder / "a.nxs", ids=None, times=times, index=[0], zero=[0])
    playlist = arranged(path, **options)
    counts, settings = cubes(playlist)[0, 0, 0], playlist.settings
    offset = settings.get("calibration.offset", 0)
    return counts, offset + settings["calibration.scale"] * np.arange(len(counts))


@pytest.mark.parametrize("bins", [None, 1000])
@pytest.mark.parametrize(
    ("n_ticks", "tick", "phase", "dtype"),
    [
        (300, 1, 0, "u4"),
        (4200, 1, 0, "u4"),
        (4200, 1, 0, "f4"),
        (9000, 25, 7, "i8"),
        (166_667, 0.1, 0, "f4"),
        (10_000, 0.5, 0.25, "f8"),
        (50_000, 1e9 / 88_052_500, 0, "i4"),
    ],
)
def test_times_in_ticks_make_no_comb(folder, rng, n_ticks, tick, phase, dtype, bins):
    times = (phase + tick * rng.permutation(n_ticks)).astype(dtype)
    counts, centres = spectrum(folder, times, bins=bins)
    filled = np.trim_zeros(counts)
    assert len(set(filled[:-1])) == 1 and filled.sum() == n_ticks
    assert len(filled) >= min(n_ticks, (bins or 4096) / 2)
    assert np.average(centres, weights=counts) == pytest.approx(times.mean(), abs=centres[1])


def test_a_narrow_line_in_coarse_ticks_stays_one_line(folder, rng):
    counts, centres = spectrum(folder, 25 * rng.normal(500, 2, 5000).round().astype("u4"))
    assert centres[1] == 25 and counts[496:505].all()


def test_a_stray_time_does_not_hide_the_ticks(folder):
    counts, _ = spectrum(folder, np.append(np.arange(9000) * 25, 224_970))
    assert set(counts[:-1]) == {3}


def test_merged_bins_are_whole_ticks_too(folder):
    np.savez(folder / "a.npz", pixel=np.zeros(900, int), bin=np.arange(900) * 5)
    assert set(np.trim_zeros(cubes(arranged(folder / "a.npz", bins=1024)).sum(0)[0, 0])) == {2}


def test_a_faint_far_peak_is_kept_and_the_range_can_be_given(folder, rng):
    times = np.concatenate([rng.normal(100, 5, 50_000), rng.normal(2000, 5, 30), [1e9] * 15])
    counts, centres = spectrum(folder, times)
    assert (counts.sum(), counts[centres > 1900].sum()) == (50_030, 30)
    counts, centres = spectrum(folder, times, limits=(1900, 2100))
    assert counts.sum() == 30 and centres[[0, -1]] == pytest.approx([1900, 2100], abs=1)


def test_a_range_has_both_its_ends_and_must_hold_something(folder):
    path = write_ptu(folder / "a.ptu", np.arange(100) << 10, MeasDesc_Resolution=1e-10)
    pytest.importorskip("ptufile")
    assert sizes(arranged(path, limits=(0.3, 2.3))) == [21]
    for limits in (-5, -1), (10, 20):
        with pytest.raises(FileError, match=r"lie in 0\.\.9\.9 ns"):
            arranged(path, limits=limits)


def test_a_wild_clock_or_bin_in_arrays(folder):
    arrays = {"bin": but(np.arange(500), 3, 2**31), "time_ns": but(ZERO.repeat(50), 70, 0)}
    np.savez(folder / "a.npz", pixel=np.zeros(500, int), **arrays)
    playlist = arranged(folder / "a.npz")
    assert (sizes(playlist), playlist.settings["detector.bins"]) == ([249, 250], 512)


# ---- Any format ----


@pytest.mark.parametrize("suffix", [".ptu", ".spc", ".nxs"])
def test_memory_does_not_grow_with_the_file(folder, monkeypatch, suffix):
    pytest.importorskip("ptufile")
    for module in (measurement, nexus):
        monkeypatch.setattr(module, "BLOCK", 1 << 14)

    def peak_bytes(n):
        number, path = np.arange(n), folder / f"{n}{suffix}"
        if suffix == ".ptu":
            write_ptu(path, np.where(number % 1000, 9 << 10, 127 << 25 | 1000))
        elif suffix == ".spc":
            np.where(number % 1000, 9 << 16, 0x800001F4 | (number > 0) << 30).astype("<u4").tofile(
                path
            )
        else:
            write_bank(path, ids=number % 9, times=number % 999, index=number[::9999], zero=None)
        tracemalloc.start()
        try:
            assert sum(sizes(arranged(path))) >= 0.999 * n
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(3_000_000) < peak_bytes(1_000_000) + 1_000_000


def test_the_content_tells_the_format(folder):
    assert sum(sizes(arranged(write_bank(folder / "events.dat")))) == 1000
    with pytest.raises(FileError, match="--image does not apply"):
        arranged(folder / "events.dat", image=True)


@pytest.mark.parametrize(
    ("name", "start", "advice"),
    [
        ("a.tpx3", b"TPX3\0\0\0\0", "pixhist feed tpx3"),
        ("a.pxhc", b"PXHC\1\0", "pixhist replay"),
        ("a.ptu", b"PQHISTO\0", "send_histograms"),
        ("a.pt3", b"PicoHarp 300\0", "old format"),
        ("a.nxs", b"\x0e\x03\x13\x01", "HDF4"),
        ("a.SDT", b"\x8f\x02", "histogram file"),
        ("a.csv", b"pixel,bin\n", "none of the formats"),
        ("a.ptu", b"", "empty"),
    ],
)
def test_a_format_that_cannot_be_played_is_named(folder, name, start, advice):
    (folder / name).write_bytes(start)
    with pytest.raises(FileError, match=advice) as refusal:
        read(folder / name)
    assert "--format" not in str(refusal.value)

"""PicoQuant's PTU and HT3 files."""

import logging
import math
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import scan, t3
from .measurement import Choice, Events, FileError, Measurement, Records, library

# Where an HT3 header has its fields. Each input channel adds 20 bytes before the last ones.
_HT3_MODE, _HT3_RESOLUTION_PS, _HT3_CHANNELS, _HT3_FIXED_BYTES = 340, 352, 664, 696
_HT3_END = struct.Struct("<i8xiq")  # Sync rate, words of image header, records.
_HT3_VERSIONS = {b"1.0": t3.HYDRAHARP_1, b"2.0": t3.HYDRAHARP_2}


def _by_channel(records: Records, record_type: int) -> Iterator[Events]:
    for block in t3.decode(records, record_type):
        at = block.photon.nonzero()[0]
        skipped = {"overflow and marker records are not events": len(block.photon) - len(at)}
        yield Events(block.channel[at], block.dtime[at], block.sync[at], skipped=skipped)


def _measurement(records: Records, record_type: int, bin_s: float, sync_s: float) -> Measurement:
    scale, tick_ns = (s * 1e9 if 0 < s < math.inf else None for s in (bin_s, sync_s))
    return Measurement(
        partial(_by_channel, records, record_type),
        scale=scale,
        unit="ns",
        period=tick_ns / scale if scale and tick_ns else None,
        tick_ns=tick_ns,
        notes=records.notes(),
    )


def _check_mode(mode: int) -> None:
    if mode == 2:
        raise FileError("it was taken in T2 mode, which has no start-stop times")
    if mode != 3:
        raise FileError(f"it was taken in measurement mode {mode}, and only T3 mode has events")


def read_ptu(path: Path, choice: Choice) -> Measurement:
    logging.getLogger("ptufile").setLevel(logging.CRITICAL)  # It logs what it then raises.
    with library("ptufile").PtuFile(path) as ptu:
        tags = ptu.tags
        records = Records(path, ptu.record_offset, tags.get("TTResult_NumberOfRecords", 0))
    _check_mode(tags["Measurement_Mode"])
    record_type = tags["TTResultFormat_TTTRRecType"]
    if record_type not in t3.RECORD_TYPES:
        raise FileError(f"its record type, {record_type:#010x}, is no known type of T3 record")
    if (bits := tags.get("TTResultFormat_BitsPerRecord", 32)) not in (0, 32):
        raise FileError(f"its records have {bits} bits, and only those of 32 are known")
    resolutions = (tags.get(f"MeasDesc_{name}", 0) for name in ("Resolution", "GlobalResolution"))
    measurement = _measurement(records, record_type, *resolutions)
    if choice.image:
        decode = partial(t3.decode, records, record_type)
        return scan.as_image(measurement, tags, decode, choice.channel)
    if scan.is_image(tags):
        measurement.notes.append(
            f"it is a scan of {tags['ImgHdr_PixY']} rows and {tags['ImgHdr_PixX']} columns: "
            "--image plays that image, in place of one pixel for each channel"
        )
    return measurement


def read_ht3(path: Path, _: Choice) -> Measurement:
    with path.open("rb") as file:
        header = file.read(4096)
    if not header.startswith(b"HydraHarp"):
        raise FileError("it does not begin with a HydraHarp header")
    version = header[16:22].rstrip(b"\0 ")
    if version not in _HT3_VERSIONS:
        name = version.decode(errors="replace")
        raise FileError(f"it is a HydraHarp file of version {name!r}, and 1.0 and 2.0 are known")
    try:
        _check_mode(*struct.unpack_from("<i", header, _HT3_MODE))
        (bin_ps,) = struct.unpack_from("<d", header, _HT3_RESOLUTION_PS)
        end = _HT3_FIXED_BYTES + 20 * struct.unpack_from("<I", header, _HT3_CHANNELS)[0]
        sync_hz, image_words, n_records = _HT3_END.unpack_from(header, end)
    except struct.error:
        raise FileError("its HydraHarp header is cut short or damaged") from None
    records = Records(path, end + _HT3_END.size + 4 * image_words, n_records)
    return _measurement(records, _HT3_VERSIONS[version], bin_ps * 1e-12, sync_hz and 1 / sync_hz)

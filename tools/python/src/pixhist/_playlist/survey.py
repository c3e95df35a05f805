"""The first pass over a file: what must be known before its first event can be sent."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._outliers import Extremes, is_filler
from .._readers import FileError, Measurement
from .frames import Cutter

_SAMPLE = 1 << 19


@dataclass
class Survey:
    ids: Extremes = field(default_factory=Extremes)
    values: Extremes = field(default_factory=Extremes)
    sample: NDArray[Any] = field(default_factory=lambda: np.empty(0))  # The first values.
    n_invalid: int = 0
    notes: list[str] = field(default_factory=list)


def take_survey(measurement: Measurement, cutter: Cutter) -> Survey:
    survey = Survey()
    skipped: Counter[str] = Counter()
    n_events = 0
    for events in measurement.blocks():
        cutter.add(events.clock)
        skipped.update(events.skipped)
        n_events += len(events.pixel)
        survey.n_invalid += 0 if events.invalid is None else int(events.invalid.sum())
        usable = events.value >= 0 if measurement.binned else np.isfinite(events.value)
        usable &= events.pixel.astype(np.int64) >= 0
        usable &= ~is_filler(events.pixel) & ~is_filler(events.value)
        values = events.value[usable]
        survey.ids.add(events.pixel[usable])
        survey.values.add(values)
        if len(survey.sample) < _SAMPLE:
            survey.sample = np.append(survey.sample, values[:_SAMPLE])
    survey.notes = [f"{count:,} {what}" for what, count in skipped.items() if count]
    if n_events == 0:
        raise FileError("; ".join(["it holds no events", *measurement.notes, *survey.notes]))
    if survey.values.count == 0:
        raise FileError("it needs pixel numbers and bins from 0 up, and times that are finite")
    return survey

"""The Timepix3 guide runs as typed, and finds the sample's elements where they are."""

import re

import numpy as np
import pytest
from test_guides import follow, h5py


@pytest.mark.no_sanitizer  # Only the guide is under test.
def test_the_guide_gives_sharp_lines_and_element_maps(folder):
    output = follow("timepix3", folder)
    n_hits = int(re.search(r"sample.tpx3: (\d+) hits", output)[1])
    assert output.count(f"the daemon binned {n_hits} events of {n_hits} hits") == 2
    assert "Pixels done: 2,304" in output

    with h5py.File(folder / "histograms.nxs") as file:
        assert file["entry/image/valid"][()].sum() == n_hits
    with h5py.File(folder / "elements.nxs") as file:
        maps = file["entry/map_counts/counts"][-1, :, 104:152, 104:152]
        energy, hits = file["entry/spectrum_all/value"][()], file["entry/spectrum_all/valid"][-1]
    for line in (8.05, 17.48, 25.27):
        weights = hits * (abs(energy - line) < 3)
        assert np.average(energy, weights=weights) == pytest.approx(line, abs=0.03)
        assert np.average((energy - line) ** 2, weights=weights) ** 0.5 < 0.65  # One pixel's: 0.6.
    ring, bar, disc = np.s_[5:8, 22:26], np.s_[23:25, 23:25], np.s_[17:20, 17:20]
    found = [[own[place].mean() for place in (ring, bar, disc)] for own in maps]
    np.testing.assert_allclose(found, 120 + 400 * np.eye(3), atol=40)

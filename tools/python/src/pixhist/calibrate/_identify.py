"""Decides which lines of a spectrum have the values that the user knows."""

from collections.abc import Mapping

import numpy as np

from ._align import rising_pairs
from ._lines import Lines
from ._outcome import Indices, Reals

_ZERO_WITHIN = 0.003  # Where the value 0 is expected: so near bin 0, as a share of the top line's.
_HINT_WITHIN = 0.2  # Of the bin that the user gives, at worst.
_BEND = 0.15  # How far a true line usually lies off a straight axis, in its own sigmas.
_MAX_BEND = 2.0
_ODDS = 20.0  # By which the best reading must beat the next.
_LISTED = 12


def _surprise(deviation: Reals, usual: Reals, power: float) -> Reals:
    """Minus the logarithm of a bell whose tails fall only with this power."""
    return power / 2 * np.log1p((deviation / usual) ** 2)


def _likelihood(lines: Lines, values: Reals, near: Mapping[float, float], chosen: Indices) -> Reals:
    """The logarithm for each reading, which is a row of `chosen`."""
    position, sigma = lines.position[chosen], lines.sigma[chosen]
    significance, top = lines.significance[chosen], position[:, -1]
    bins_per_unit = (top - position[:, 0]) / (values[-1] - values[0])
    zero = position[:, 0] - bins_per_unit * values[0]
    bend = zero[:, None] + bins_per_unit[:, None] * values - position
    hinted = np.isin(values, list(near))
    off_hint = hinted * (np.array([near.get(value, 0) for value in values]) - position)

    each = np.log(significance) - _surprise(bend, sigma * (_BEND + 1 / significance), 4)
    total = each.sum(axis=1)
    if near:  # Bins that were read off one pixel are all wrong by one factor, which counts once.
        shared = off_hint.sum(axis=1) / (position @ hinted)
        total -= _surprise(shared, sigma @ hinted / (position @ hinted), 4)
        total -= _surprise(off_hint - shared[:, None] * hinted * position, sigma, 4).sum(axis=1)
    if len(near) < 2:
        usual = sigma[:, -1] + _ZERO_WITHIN * top
        total -= _surprise(zero, usual, 2) + np.log(usual / top)
        total += np.log(top)  # Nobody calibrates with the first few bins alone.
    fitting = (abs(bend) < _MAX_BEND * sigma) & (abs(off_hint) < sigma + _HINT_WITHIN * position)
    apart = np.diff(position) > sigma[:, 1:] + sigma[:, :-1]
    return np.where(fitting.all(axis=1) & apart.all(axis=1), total, -np.inf)


def identify(lines: Lines, values: Reals, near: Mapping[float, float]) -> Indices:
    """The index in `lines` of each of the rising `values`, some of which are `near` a given bin.

    Each pair of lines is tried as the outer two values. A reading is likelier the better the other
    values and the given bins fit, the stronger its lines are, and the nearer it puts 0 to bin 0.
    """
    if len(lines.position) < len(values):
        raise ValueError(f"all pixels together show {len(lines.position)} lines, not {len(values)}")
    low, high = (lines.position[i, None] for i in rising_pairs(lines.position))
    placed = low + (high - low) * (values - values[0]) / (values[-1] - values[0])
    chosen = abs(placed[..., None] - lines.position).argmin(axis=2)
    scores = _likelihood(lines, values, near, chosen)

    strongest = ", ".join(f"{p:.0f}" for p in np.sort(lines.position[:_LISTED]))
    advice = f"a typical pixel has its strongest lines at bins {strongest}"
    if not np.isfinite(scores).any():
        raise ValueError(f"no straight axis puts a line at each of the known values; {advice}")
    best = chosen[scores.argmax()]
    rivals = (chosen != best).any(axis=1) & (scores > scores.max() - np.log(_ODDS))
    if rivals.any():
        first, second = (
            " ".join(f"{v:g}@{p:.0f}" for v, p in zip(values, lines.position[each], strict=True))
            for each in (best, chosen[rivals][scores[rivals].argmax()])
        )
        raise ValueError(
            f"the lines may be {first}, or {second}: name a further line, or give their bins; "
            + advice
        )
    return best

"""Whether two samples have one distribution, by sign tests with a bound on a false alarm.

Row `i` of one sample is paired with row `i` of the other. If both rows have one distribution, any
feature is as likely to be larger in the one as in the other, whatever that distribution is and
however its columns depend on each other. The wins are then tosses of a fair coin.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from onnx_assay.core.dtypes import Data

FEWEST_ROWS = 64
"""With fewer, even a win in every row is too likely to convict."""
_PILOT = 8  # One row in this many sets the scales and picks the pairs, and is not tested.
_FARTHEST = 5.0  # In spreads. It keeps a heavy tail from drowning a mean over columns.
_PAIRS = 32
_KNOWN_VALUES = 32  # Of the pilot, which stand for the support.
_LEAST_MARGIN = 1e-3  # In spreads: rounding may move a rare draw across a jump.
_NOISE_IN_SPREAD = 50  # A column that varies by fewer roundings than this counts as constant.
_SUSPICIOUS = 0.05  # A family's bound below which more rows are worth their cost.


class Aspect(Enum):
    LOCATION = auto()
    SPREAD = auto()
    FORM = auto()
    SUPPORT = auto()
    DEPENDENCE = auto()


@dataclass(frozen=True)
class Difference:
    aspect: Aspect
    columns: tuple[int, ...]
    """One column, or two that depend on each other. Of a mean over many, its worst."""


@dataclass(frozen=True)
class Comparison:
    difference: Difference | None
    suspicious: bool
    """More rows may well show a difference."""


@dataclass(frozen=True)
class _Features:
    aspect: Aspect
    gaps: Data
    """The subject's less the reference's, by row and feature."""
    margins: Data
    """How much of each feature's gap rounding may account for."""
    columns: Data
    """For each feature, the columns that it is made of."""


def spreads(reference: Data, rounding: Data) -> tuple[Data, Data]:
    """Each column's median, and its mean distance from that. The latter is never 0."""
    finite = np.where(np.isfinite(reference), reference, 0)
    centre = np.median(finite, axis=0)
    least = np.maximum(_NOISE_IN_SPREAD * rounding, np.finfo(np.float64).tiny)
    return centre, np.maximum(np.abs(finite - centre).mean(axis=0), least)


def standardised(rows: Data, centre: Data, spread: Data) -> Data:
    with np.errstate(all="ignore"):
        scores = np.clip((rows - centre) / spread, -_FARTHEST, _FARTHEST)
    return np.asarray(np.where(np.isnan(scores), _FARTHEST + 1, scores), np.float32)


def compare_samples(
    reference: Data, subject: Data, rounding: Data, groups: Sequence[slice], chance: float
) -> Comparison:
    """Finds a difference with at most this chance if there is none.

    Rows must be independent. `rounding` is how far a correct implementation may be off in each
    column, and `groups` are the columns of each tensor, which are also tested as a whole.
    """
    pilot = len(reference) // _PILOT
    centre, spread = spreads(reference[:pilot], rounding)
    ours, theirs = (standardised(rows, centre, spread) for rows in (reference, subject))
    margins = np.maximum(rounding / spread, _LEAST_MARGIN)
    varies = np.ptp(ours[:pilot], axis=0) > 1
    pools = [np.arange(len(varies))[group][varies[group]] for group in groups]
    families = []
    for features in _marginals(ours, theirs, margins, pilot):
        families += [features, *(x for pool in pools for x in _pooled(features, pool, pilot))]
    for features in _pairs(ours, theirs, margins, pilot):
        families += [features, *_pooled(features, np.arange(len(features.margins)), pilot)]
    # Each family has an equal share of the chance, and splits it between its tests and both sides.
    surprises = [
        _surprise(family.gaps[pilot:], family.margins) - math.log(2 * len(family.margins))
        for family in families
    ]
    needed = math.log(len(families) / chance)
    for family, surprise in zip(families, surprises, strict=True):
        if surprise.max() > needed:
            columns = tuple(family.columns[surprise.argmax()].tolist())
            return Comparison(Difference(family.aspect, columns), True)
    return Comparison(None, max(float(x.max()) for x in surprises) > -math.log(_SUSPICIOUS))


def least_shift(rows: int, chance: float) -> float:
    """About the shift of a normal element, in deviations, that shows in half of all samples."""
    tested = rows - rows // _PILOT
    return math.sqrt(2 * math.pi * math.log(100 / chance) / tested)


def _marginals(ours: Data, theirs: Data, margins: Data, pilot: int) -> Iterator[_Features]:
    """No feature moves by more than its column does, so a column's margin holds for it."""

    def distance_from_known(scores: Data) -> Data:
        nearest = np.ones_like(scores)
        for known in ours[: min(pilot, _KNOWN_VALUES)]:
            np.minimum(nearest, np.abs(scores - known), out=nearest)
        return nearest

    columns = np.arange(ours.shape[1])[:, None]
    for aspect, feature in (
        (Aspect.LOCATION, np.positive),
        (Aspect.SPREAD, np.abs),
        (Aspect.FORM, lambda scores: np.abs(np.abs(scores) - 1.25)),
        (Aspect.FORM, lambda scores: np.maximum(np.abs(scores), 2)),
        (Aspect.SUPPORT, distance_from_known),
    ):
        yield _Features(aspect, feature(theirs) - feature(ours), margins, columns)


def _pairs(ours: Data, theirs: Data, margins: Data, pilot: int) -> Iterator[_Features]:
    """The pairs of columns whose correlation differs most in the pilot."""
    change = np.triu(np.abs(_correlations(theirs[:pilot]) - _correlations(ours[:pilot])), 1).ravel()
    most = np.argpartition(-change, min(_PAIRS, change.size - 1))[:_PAIRS]
    a, b = np.divmod(np.sort(most[change[most] > 0]), ours.shape[1])
    for sign in (-1, 1) if len(a) else ():
        gaps = np.abs(theirs[:, a] + sign * theirs[:, b]) - np.abs(ours[:, a] + sign * ours[:, b])
        yield _Features(Aspect.DEPENDENCE, gaps, margins[a] + margins[b], np.stack([a, b], 1))


def _correlations(scores: Data) -> Data:
    centred = scores - scores.mean(axis=0)
    units = centred / np.maximum(np.linalg.norm(centred, axis=0), _LEAST_MARGIN)
    return np.asarray(units.T @ units)


def _pooled(features: _Features, pool: Data, pilot: int) -> Iterator[_Features]:
    """The mean of some features: as they are, and each turned the way it leans in the pilot."""
    if len(pool) > 1:
        gaps = features.gaps[:, pool]
        means = np.stack([gaps.mean(1), (gaps * np.sign(gaps[:pilot].sum(0))).mean(1)], 1)
        worst = features.columns[pool[np.abs(gaps.mean(0)).argmax()]]
        margins = np.full(2, features.margins[pool].mean())
        yield _Features(features.aspect, means, margins, np.stack([worst, worst]))


def _surprise(gaps: Data, margins: Data) -> Data:
    """Minus the logarithm of Chernoff's bound on so many wins, on the side that has more.

    Without rounding, a gap is as likely above two margins as below minus two. Rounding moves it by
    one margin at most, so this counts no win that is not one, and every loss that is.
    """
    found = np.zeros(len(margins))
    for side in (gaps, -gaps):
        wins, losses = (side > 3 * margins).sum(0), (side < -margins).sum(0)
        half = np.maximum(wins + losses, 1) / 2
        divergence = sum(x * np.log(np.maximum(x, 1) / half) for x in (wins, losses))
        found = np.maximum(found, np.where(wins > losses, divergence, 0))
    return found

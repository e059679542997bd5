"""The two-sample test keeps to its chance of a false alarm, and finds each kind of change."""

import numpy as np
import pytest

from onnx_assay.trials.distributions import compare_samples, least_shift
from onnx_assay.trials.sampling import CHANCE

ALIKE = {
    "normal": lambda random, shape: random.normal(size=shape),
    "heavy tails": lambda random, shape: random.standard_cauchy(shape),
    "rare": lambda random, shape: 1.0 * (random.random(shape) < 0.02),
    "one draw in all columns": lambda random, shape: random.random((shape[0], 1)) * np.ones(shape),
    "partly NaN": lambda random, shape: np.where(random.random(shape) < 0.3, np.nan, 1),
}


def differs(ours, theirs, rounding=0.0, chance=CHANCE):
    margins = np.full(ours.shape[1], rounding)
    return compare_samples(ours, theirs, margins, [slice(None)], chance).difference is not None


@pytest.mark.parametrize("kind", ALIKE)
def test_false_alarms_are_rarer_than_the_stated_chance(kind):
    random, draw = np.random.default_rng(0), ALIKE[kind]
    pairs = ((draw(random, (128, 4)), draw(random, (128, 4))) for _ in range(100))
    assert sum(differs(*pair, chance=0.2) for pair in pairs) <= 20


def test_a_bias_counts_only_beyond_rounding():
    random = np.random.default_rng(0)
    ours, theirs = (1.0 * (random.random((2048, 8)) < 0.5) for _ in range(2))
    assert not differs(ours, theirs + 0.01, rounding=0.01)
    assert differs(ours, theirs + 0.01, rounding=1e-6)


def test_a_uniform_with_a_normals_first_two_moments_differs():
    random, shape = np.random.default_rng(0), (2048, 8)
    assert differs(random.normal(size=shape), random.uniform(-(3**0.5), 3**0.5, shape))


@pytest.mark.parametrize(("factor", "shows"), [(0.5, False), (1.5, True)])
def test_the_stated_shift_is_about_the_least_that_shows(factor, shows):
    ours, theirs = np.random.default_rng(0).normal(size=(2, 2048, 1))
    assert differs(ours, theirs + factor * least_shift(2048, CHANCE)) == shows

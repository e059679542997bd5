"""The random operators draw from the distributions that the text names."""

import numpy as np
import pytest
from scipy import stats

from tests.operators.support import f32, on_oracle, one_node

_LIKE = np.zeros(4000, np.float32)
_NORMAL, _UNIFORM = {"mean": 3.0, "scale": 2.0}, {"low": 3.0, "high": 5.0}
RANDOM = [
    (op, version, inputs, attributes, distribution)
    for op, first, inputs, attributes, distribution in [
        ("RandomNormal", 1, [], {"shape": [4000], **_NORMAL}, stats.norm(3, 2)),
        ("RandomNormalLike", 1, [_LIKE], _NORMAL, stats.norm(3, 2)),
        ("RandomUniform", 1, [], {"shape": [4000], **_UNIFORM}, stats.uniform(3, 2)),
        ("RandomUniformLike", 1, [_LIKE], _UNIFORM, stats.uniform(3, 2)),
        ("Bernoulli", 15, [_LIKE + 0.2], {}, stats.bernoulli(0.2)),
        ("Multinomial", 7, [np.log(f32([[1, 2, 1]]))], {"sample_size": 4000}, stats.binom(2, 0.5)),
    ]
    for version in (first, 22)
]


@pytest.mark.parametrize(("op", "version", "inputs", "attributes", "distribution"), RANDOM)
def test_draws_follow_the_distribution(op, version, inputs, attributes, distribution):
    (draws,) = on_oracle(*one_node(op, *inputs, opset=version, **attributes))
    points = distribution.ppf(np.linspace(0.05, 0.95, 19))
    shares = (draws.reshape(4000, 1) <= points).mean(0)
    np.testing.assert_allclose(shares, distribution.cdf(points), atol=0.03)


def test_dropout_in_training_scales_what_its_mask_keeps():
    y, mask = on_oracle(*one_node("Dropout", _LIKE + 3, f32(0.25), np.array(True), outputs=2))
    assert y.tolist() == (4 * mask).tolist()
    assert mask.mean() == pytest.approx(0.75, abs=0.03)

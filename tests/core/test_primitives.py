"""The primitives whose kernels are more than one numpy call."""

from itertools import product

import numpy as np
import pytest
from scipy import signal, special

from onnx_assay.core import primitives as p
from onnx_assay.core.dtypes import FLOAT16, FLOAT32, INT4, INT8, INT32, INT64
from onnx_assay.core.errors import LimitError, Violation
from onnx_assay.core.reading import Reading
from onnx_assay.core.tensor import PRIMITIVES, Array

RANDOM = np.random.default_rng(0)
WINDOW = {"strides": (2, 1), "dilations": (1, 2)}


@pytest.fixture(autouse=True)
def exact_reading():
    with Reading().active():
        yield


def tensor(values, dtype=None):
    return Array.of(np.asarray(values, dtype))


@pytest.mark.parametrize("largest", [100, 2**13 + 1, 2**30 + 1])
def test_an_integer_product_loses_no_digit(largest):
    a, b = (RANDOM.integers(largest // 2, largest, shape) for shape in [(2, 5), (5, 3)])
    assert p.dot(tensor(a), tensor(b)).data.tolist() == (a.astype(object) @ b).tolist()


@pytest.mark.parametrize(("groups", "side"), list(product([1, 2, 4], [6, 150])))
def test_a_convolution_in_blocks_is_a_correlation(groups, side):
    x, w = RANDOM.random((1, 4, side, side)), RANDOM.random((4, 4 // groups, 3, 2))
    y = p.convolve(
        tensor(x),
        tensor(w),
        strides=[1, 1],
        dilations=[1, 1],
        before=[1, 0],
        after=[0, 0],
        groups=groups,
    )
    sources = np.split(np.pad(x[0], [(0, 0), (1, 0), (0, 0)]), groups)
    expected = [signal.correlate(sources[i * groups // 4], w[i], "valid")[0] for i in range(4)]
    np.testing.assert_allclose(y.data[0], expected)


def test_a_transposed_convolution_is_the_adjoint():
    x, w = RANDOM.random((1, 4, 7, 6)), RANDOM.random((6, 2, 3, 2))
    y = p.convolve(tensor(x), tensor(w), before=[0, 0], after=[0, 0], groups=2, **WINDOW)
    z = RANDOM.random(y.shape)
    back = p.convolve_transposed(tensor(z), tensor(w), groups=2, **WINDOW)
    assert (back.data * x).sum() == pytest.approx((y.data * z).sum())


@pytest.mark.parametrize(
    ("name", "shapes", "parameters"),
    [
        ("dot", [(2, 1, 3, 4), (5, 4, 2)], {}),
        ("reduce_sum", [(2, 3, 4)], {"axes": (0, 2)}),
        ("window_sum", [(1, 2, 5, 5)], {"kernel": (2, 2), **WINDOW}),
        (
            "convolve",
            [(2, 4, 5, 5), (6, 2, 2, 2)],
            {"before": (1, 0), "after": (0, 1), "groups": 2, **WINDOW},
        ),
    ],
)
def test_the_terms_of_a_sum_add_up_to_it(name, shapes, parameters):
    primitive, arrays = PRIMITIVES[name], [RANDOM.random(shape) for shape in shapes]
    terms = np.concatenate(list(primitive.rounding.terms(*arrays, **parameters)))
    assert len(terms) == primitive.rounding.count(*arrays, **parameters)
    np.testing.assert_allclose(terms.sum(0), primitive.compute(*arrays, **parameters))


def test_integers_divide_towards_zero_and_not_by_zero():
    a, b = tensor([7, -7, 2**62 + 1, 1]), tensor([-2, 2, 1, 0])
    assert (a / b).data[:3].tolist() == [-3, -3, 2**62 + 1]
    assert PRIMITIVES["divide"].undefined(a.data, b.data).tolist() == [False, False, False, True]


def test_ties_keep_the_first_index():
    x = tensor([1.0, 3, 3, 1])
    assert p.argsort(x, 0, descending=True).data.tolist() == [1, 2, 0, 3]
    assert (p.argmax(x, 0).data.item(), p.argmin(x, 0).data.item()) == (1, 0)


def test_conversions_round_truncate_or_wrap():
    assert p.convert(tensor([2049, 2051], np.float32), FLOAT16).data.tolist() == [2048, 2052]
    assert p.convert(tensor([-1.9, 1.9]), INT32).data.tolist() == [-1, 1]
    assert p.convert(tensor([200]), INT8).data.tolist() == [-56]
    assert p.convert(tensor([9]), INT4).data.tolist() == [-7]


def test_constants_round_as_their_type_does_and_inputs_do_not():
    fed = tensor(10, np.float32) * float(np.float32(0.7))
    stored = p.constant(10, FLOAT32) * float(np.float32(0.7))
    assert [p.convert(x, INT64).data.item() for x in (stored, fed)] == [7, 6]


def test_a_row_that_is_written_twice_is_undefined():
    arrays = np.zeros(3), np.array([0, -3, 1]), np.ones(3)
    assert PRIMITIVES["scatter"].undefined(*arrays).tolist() == [True, False, False]


def test_an_index_past_the_end_is_a_violation():
    with pytest.raises(Violation, match=r"index -3 is outside \[-2, 1\]"):
        p.take(tensor([1, 2]), tensor([-3]), 0)


def test_a_huge_result_is_refused_before_it_is_made():
    with pytest.raises(LimitError, match="tensor_bytes"):
        p.iota(2**40)


def test_erf_in_a_lane_is_right_to_about_an_ulp():
    x = np.float32(
        [*RANDOM.normal(0, 2, 10_000), *np.logspace(-30, 1, 1000), np.inf, -np.inf, np.nan]
    )
    seen = PRIMITIVES["erf"].compute(x)
    assert seen.dtype == np.float32
    np.testing.assert_allclose(seen, special.erf(x.astype(np.float64)), rtol=2.5 * 2.0**-24)


def test_a_row_of_a_view_is_taken_without_copying_the_rest():
    terabytes = np.broadcast_to(np.arange(3.0), (2**40, 3))
    rows = p.take(Array(terabytes, FLOAT32), tensor([5, -1]), 0)
    assert rows.data.tolist() == [[0, 1, 2]] * 2

"""An integer keeps its last digit, where a float on the way would lose it."""

import ml_dtypes
import numpy as np
import pytest

import onnx_assay as assay
from tests.operators.support import f32, i32, i64, on_oracle, one_node
from tests.trials.test_running import Runtime, result_of

LONG = 2**53 + 1


@pytest.mark.parametrize(
    ("base", "kind", "odd"),
    [
        (np.float32, np.int32, 2**24 + 1),
        (np.float32, np.int64, -LONG),
        (np.float32, np.uint64, 2**64 - 1),
        (np.float32, np.float64, 2**24 + 1),
        (np.float64, np.int64, LONG),
        (np.float16, np.int16, 2049),
        (ml_dtypes.bfloat16, np.int16, -257),
        (np.int32, np.int64, 2**32 + 1),
    ],
)
def test_an_exponent_keeps_its_parity(base, kind, odd):
    exponents = np.array([[odd], [odd - 1]], kind)
    (y,) = on_oracle(*one_node("Pow", np.array([-1, 1], base), exponents))
    assert y.dtype == base and y.astype(int).tolist() == [[-1, 1], [1, 1]]


def test_an_odd_exponent_keeps_the_sign_of_zero_and_infinity():
    (y,) = on_oracle(*one_node("Pow", f32([-0.0, -0.5, -2, -np.inf, 0]), i64(LONG)))
    assert np.signbit(y).tolist() == [True] * 4 + [False]
    assert y.tolist() == [0, 0, -np.inf, -np.inf, 0]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("Pow", [i32([0]), i64(2**32)], {}, [0]),
        ("Gemm", [i64([[LONG]]), i64([[1]])], {"alpha": -1.0}, [[-LONG]]),
        ("Gemm", [i64([[1]]), i64([[2]]), i64(LONG + 2)], {"beta": -1.0}, [[-LONG]]),
        ("OneHot", [np.uint64([2**64 - 1]), i64(2), i64([0, 1])], {}, [[0, 0]]),
    ],
)
def test_other_operators(op, inputs, attributes, expected):
    assert on_oracle(*one_node(op, *inputs, **attributes))[0].tolist() == expected


def graph(nodes, kind="int64"):
    return f"g (float[N] x, {kind}[N] e) => (float[N] y) <int64 two = {{2}}> {{ {nodes} }}"


@pytest.mark.parametrize("kind", ["int64", "double"])
def test_casting_the_exponent_is_a_change(kind):
    pair = graph("y = Pow(x, e)", kind), graph("f = Cast<to=1>(e) y = Pow(x, f)", kind)
    assert assay.compare(*pair).results[0].verdict == "differs"


def test_a_short_constant_exponent_is_still_a_product():
    assert (
        assay.compare(graph("y = Pow(x, two)"), graph("y = Mul(x, x)")).results[0].verdict
        == "proved"
    )


@pytest.mark.parametrize(("y", "verdict"), [(-1, "same"), (1, "differs")])
def test_a_runtime_is_held_to_the_parity(y, verdict):
    inputs = {"x": f32([-1]), "e": i64([2**24 + 1])}
    runtime = Runtime(lambda x, e: {"y": f32([y])})
    assert result_of(graph("y = Pow(x, e)"), runtime, inputs).verdict == verdict

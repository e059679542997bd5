"""Each pass changes a program, and the changed program agrees with the exact reading."""

import re

import numpy as np
import pytest

from onnx_assay.proof import PASSES, lower
from tests.proof.support import agree, exact, model, random_inputs, run_program

# `#3` is three random numbers. Every body reads x, z or n, and gives y.
INPUTS = "float[N,2,3] x, float[N,2,3] z, int32[N] n"
CONSTANTS = """
    float one = {1}, float zero = {0}, float two = {2}, float a = {#1}, float b = {#1},
    float[3] row = {#3}, float[2,1] column = {#2}, float[3,3] m = {#9}, float[2,2,2] w = {#8},
    float[2,1,2] depthwise = {#4}, bool yes = {1}, int64[2] flat = {-1, 3}, int64[1] all = {-1},
    int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] i9 = {9},
    int64[2] last = {-2, -1}, int64[6] pads = {0,0,1,0,0,2}, int64[4] wide = {2,1,1,1}
"""
EXAMPLES = {
    "drop-idle-moves": ["s = Shape(x) y = Reshape(x, s)", "y = Slice(x, i0, i9, i1)"],
    "merge-reshapes": ["t = Reshape(x, flat) y = Reshape(t, all)"],
    "merge-transposes": ["t = Transpose<perm=[1,2,0]>(x) y = Transpose<perm=[0,2,1]>(t)"],
    "moves-to-reshapes": ["t = Unsqueeze(x, i1) y = Transpose<perm=[0,2,3,1]>(t)"],
    "merge-slices": [
        "t = Slice(x, i1, i9, i0) y = Slice(t, i1, i9, i0, i2)",
        "t = Slice(x, i9, i0, i2, all) y = Slice(t, i1, i9, i2)",
        "t = Slice(x, i1, i9, i2) y = Slice(t, i1, i9, i0)",
    ],
    "takes-to-slices": ["y = Gather<axis=2>(x, last)", "y = Gather(x, all)"],
    "flatten-concats": ["t = Concat<axis=1>(x, z) y = Concat<axis=1>(z, t)"],
    "merge-pads": [
        "t = Pad(x, pads, a) y = Pad(t, pads, a)",
        "t = Pad(x, pads) y = Conv<pads=[1,0], strides=[2]>(t, w)",
    ],
    "flatten-dots": ["y = MatMul(x, m)"],
    "drop-unit-axes": ["t = Unsqueeze(x, i1) y = ReduceMax(t)"],
    "reshape-fills": ["s = Shape(x) t = Expand(a, s) y = Reshape(t, flat)"],
    "order-operands": ["y = Mul(row, x)", "t = Max(x, z) u = Max(z, x) y = Sub(t, u)"],
    "drop-neutral-operands": [
        "t = Add(x, zero) u = Div(t, one) y = Pow(u, one)",
        "c = Less(x, z) d = And(yes, c) y = Where(d, x, z)",
    ],
    "drop-zero-shifts": ["y = Add(x, zero)", "y = Sub(x, zero)"],
    "subtract-to-add": ["y = Sub(x, row)"],
    "cancel-negations": ["t = Neg(x) y = Neg(t)"],
    "decide-selections": ["y = Where(yes, row, x)", "c = Less(x, z) d = Not(c) y = Where(d, x, z)"],
    "merge-bounds": ["t = Max(x, row) y = Max(t, a)", "t = Min(x, row) y = Min(t, column)"],
    "order-bounds": ["t = Min(x, two) y = Max(t, zero)"],
    "merge-conversions": [
        "t = Cast<to=11>(x) y = Cast<to=1>(t)",
        "t = Cast<to=7>(n) y = Cast<to=1>(t)",
    ],
    "sink-broadcasts": ["t = Expand(x, wide) y = Div(row, t)"],
    "sink-reshapes": [
        "t = Reshape(x, flat) y = Add(t, row)",
        "t = Reshape(x, flat) y = Softmax(t)",
        "t = Reshape(x, all) u = Reshape(z, all) y = Sub(t, u)",
    ],
    "reduce-before-reshaping": ["t = Reshape(x, flat) y = ReduceSum(t, i1)"],
    "sink-transposes": [
        "t = Transpose<perm=[0,2,1]>(x) c = Transpose(column) y = Sub(c, t)",
        "t = Transpose<perm=[1,2,0]>(x) c = Cast<to=1>(n) y = Sub(t, c)",
    ],
    "cut-before-transposing": [
        "t = Transpose<perm=[1,2,0]>(x) y = Slice(t, i1, i9, i1)",
        "t = Transpose<perm=[1,2,0]>(x) y = ReduceSum(t, last)",
    ],
    "cut-weights": [
        "t = MatMul(x, m) y = Slice(t, i1, i9, i2)",
        "t = MatMul(x, m) u = Add(row, t) y = Slice(u, i9, i0, i2, all)",
    ],
    "squeeze-before-transposing": [
        "t = Unsqueeze(x, i1) u = Transpose<perm=[1,3,0,2]>(t) y = Squeeze(u, i0)"
    ],
    "divide-to-multiply": ["y = Div(x, row)"],
    "square-to-multiply": ["y = Pow(x, two)"],
    "merge-scales": ["t = Mul(x, row) y = Mul(t, column)"],
    "distribute-scales": ["t = Add(x, row) y = Mul(t, column)"],
    "merge-shifts": ["t = Add(x, row) y = Add(t, column)"],
    "scale-into-weights": [
        "t = Conv(x, w) y = Mul(t, column)",
        "t = ConvTranspose(x, w) y = Mul(t, column)",
        "t = Conv<group=2>(x, depthwise) y = Mul(t, column)",
        "t = MatMul(x, m) y = Mul(t, row)",
    ],
    "input-scale-into-weights": [
        "t = Mul(x, column) y = Conv<pads=[1,1]>(t, w)",
        "t = Mul(x, column) y = ConvTranspose(t, w)",
        "t = Mul(x, column) y = Conv<group=2>(t, depthwise)",
        "t = Mul(x, row) y = MatMul(t, m)",
    ],
    "hoist-scales": [
        "t = Mul(x, a) y = Mul(t, z)",
        "t = Div(x, b) u = Transpose<perm=[0,2,1]>(z) y = MatMul(t, u)",
    ],
    "reciprocal-to-divide": ["t = Abs(z) r = Sqrt(t) u = Reciprocal(r) y = Mul(u, x)"],
}
# Where a side condition fails, so that the pass must leave the program as it is.
REFUSALS = {
    "drop-neutral-operands": ["k = Cast<to=6>(i1) t = BitwiseAnd(n, k) y = Cast<to=1>(t)"],
    "drop-idle-moves": ["e = Neg(i9) y = Slice(x, i9, e, i2, all)"],
    "merge-pads": ["t = Pad(x, pads, a) y = Conv(t, w)", "t = Pad(x, pads, a) y = Pad(t, pads, b)"],
    "takes-to-slices": ["i = Concat<axis=0>(all, i0) y = Gather<axis=2>(x, i)"],
    "cancel-negations": ["t = Neg(n) u = Neg(t) y = Cast<to=1>(u)"],
    "order-bounds": ["t = Min(x, zero) y = Max(t, two)"],
    "merge-conversions": ["t = Cast<to=3>(n) u = Cast<to=6>(t) v = Neg(u) y = Cast<to=1>(v)"],
    "sink-reshapes": [
        "k = Concat<axis=0>(i0, all, i2) t = Reshape(x, k) c = Transpose(column) y = Add(t, c)"
    ],
    "scale-into-weights": ["t = MatMul(x, m) y = Mul(t, column)"],
    "input-scale-into-weights": ["t = Mul(x, row) y = Conv(t, w)"],
}


def example(body, generator):
    def numbers(match):
        values = generator.uniform(0.3, 3, int(match[1])) * generator.choice([-1, 1], int(match[1]))
        return ",".join(f"{value:.6f}" for value in values)

    constants = re.sub(r"#(\d+)", numbers, CONSTANTS)
    return model(f"({INPUTS}) => (float[] y) <{constants}> {{ {body} }}")


def cases(table):
    return [(name, body) for name, bodies in table.items() for body in bodies]


def fires(name, source):
    level = PASSES[name].level
    return str(lower(source, level=level)) != str(lower(source, level=level, disable=[name]))


def test_every_pass_has_an_identity_and_an_example():
    assert all(len(item.identity) > 8 for item in PASSES.values())
    assert EXAMPLES.keys() == PASSES.keys()


@pytest.mark.parametrize(("name", "body"), cases(EXAMPLES))
def test_a_pass_fires_and_keeps_the_value(name, body):
    generator = np.random.default_rng(0)
    assert fires(name, example(body, generator))
    for _ in range(5):
        source = example(body, generator)
        program = lower(source, level=PASSES[name].level)
        for size in (1, 2, 5):
            inputs = random_inputs(source, generator, {"N": size})
            assert agree(run_program(program, inputs), exact(source, inputs), 1e-6)


@pytest.mark.parametrize(("name", "body"), cases(REFUSALS))
def test_a_pass_keeps_to_its_side_conditions(name, body):
    assert not fires(name, example(body, np.random.default_rng(0)))


def test_a_pass_that_is_gone_can_still_be_turned_off():
    source = example("y = Relu(x)", np.random.default_rng(0))
    assert str(lower(source, level=1, disable=["selections-to-bounds"])) == str(
        lower(source, level=1)
    )

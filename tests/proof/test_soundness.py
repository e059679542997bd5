"""Pairs made from the rewrites, with something after them that magnifies a rounding.

Whatever is proved must pass, on its outputs alone, on inputs at which steps are exact.
"""

import numpy as np
import pytest

from onnx_assay.evaluation import run_as_declared
from onnx_assay.operators import plan_of
from onnx_assay.oracle import Oracle, Tolerance
from onnx_assay.proof import prove
from tests.proof.pairs import X, built
from tests.proof.support import exact, model

# Each gives t from x. The constants are c, its reciprocal r, a shift a, and what a tool would fold.
REWRITES = {
    "divide": ("t = Div(x, c)", "t = Mul(x, r)"),
    "scales": ("u = Mul(x, c) t = Mul(u, r)", "t = Mul(x, cr)"),
    "shifts": ("u = Add(x, a) t = Add(u, c)", "t = Add(x, ac)"),
    "distribute": ("u = Add(x, a) t = Div(u, c)", "u = Mul(x, r) t = Add(u, ar)"),
    "hoist": ("u = Div(x, c) t = Mul(u, x)", "u = Mul(x, x) t = Mul(u, r)"),
    "weights": ("u = MatMul(x, w) t = Div(u, c)", "t = MatMul(x, wr)"),
    "input scale": ("u = Div(x, c) t = MatMul(u, w)", "t = MatMul(x, wr)"),
    "bias": (
        "u = MatMul(x, f) v = Add(u, c) t = Div(v, c)",
        "u = MatMul(x, fr) t = Add(u, cr)",
    ),
    "mean": ("u = ReduceSum(x, last) t = Div(u, c)", "u = ReduceSum(x, last) t = Mul(u, r)"),
    "clipped": (
        "e = Sinh(x) u = Clip(e, a, c) t = Div(u, c)",
        "e = Sinh(x) u = Clip(e, a, c) t = Mul(u, r)",
    ),
    "zero": ("u = Neg(x) t = Add(u, zero)", "t = Neg(x)"),
    "peak": ("u = Div(x, c) t = ReduceMax(u, last)", "u = ReduceMax(x, last) t = Mul(u, r)"),
    "bound": (
        "u = Add(x, a) v = Clip(u, zero, c) t = Div(v, c)",
        "u = Mul(x, r) v = Add(u, ar) t = Clip(v, zero, one)",
    ),
    "polynomial": (
        "s = Mul(x, x) u = Add(s, c) t = Mul(u, x)",
        "s = Mul(x, x) u = Mul(s, x) v = Mul(x, c) t = Add(u, v)",
    ),
    "square": ("t = Pow(x, two)", "t = Mul(x, x)"),
}
BETWEEN = ["m = Identity(t)", "m = Relu(t)", "m = Transpose(t)", "m = Sub(t, one)", "m = Abs(t)"]
AFTER = [
    *(f"y = {name}(m)" for name in ("Floor", "Ceil", "Round", "Sign", "Acos", "Acosh", "Atanh")),
    *(f"y = {name}(m)" for name in ("Sqrt", "Log", "Sin", "Tanh", "Exp", "LeakyRelu", "Neg")),
    "k = Reciprocal(m) y = Atan(k)",
    "k = Less(m, one) y = Cast<to=1>(k)",
    "k = Greater(m, zero) y = Where(k, one, zero)",
    "k = Cast<to=6>(m) y = Cast<to=1>(k)",
    "k = ArgMax<axis=1>(m) y = Cast<to=1>(k)",
    "j = Reshape(m, rows) k = MatMul(j, f) y = Sign(k)",
    "y = Pow(m, big)",
    "y = Mul(m, big)",
    "y = ThresholdedRelu(m)",
]


def pair(seed):
    rng = np.random.default_rng(seed)
    c, a = np.float32(rng.choice([41, 47, 55, 61, 3, 10])), np.float32(rng.choice([-1, 0.3, 2]))
    r, w, f = 1 / c, np.float32([[1, 2], [0, 1]]), np.float32([[0.3, -1.7], [0.9, 0.1]])
    constants = {"c": c, "a": a, "r": r, "cr": c * r, "ac": a + c, "ar": a * r, "w": w, "f": f}
    constants |= {"wr": w * r, "fr": f * r, "zero": 0, "one": 1, "two": 2, "big": 1e6}
    texts = [
        f"float{'[2,2]' * np.ndim(x) if np.ndim(x) < 2 else '[2,2]'} {name} = "
        f"{{{', '.join(map(repr, np.ravel(x).astype(float).tolist()))}}}"
        for name, x in constants.items()
    ]
    texts += ["int64[1] last = {1}", "int64[2] rows = {-1, 2}"]
    head = f"(float[N,2] x) => (float[] y) <{', '.join(texts)}>"
    sides = list(REWRITES.values())[seed % len(REWRITES)][:: rng.choice([1, 1, 1, -1])]
    tail = f"{rng.choice(BETWEEN)} {rng.choice(AFTER)}"
    marks = np.concatenate([np.arange(-4, 5), c * np.arange(-8, 9), [c * 4096, -a, c - a, -0.0]])
    x = np.stack(np.meshgrid(marks, marks), -1).reshape(-1, 2).astype(np.float32)
    return *(model(f"{head} {{ {side} {tail} }}") for side in sides), {"x": x}


@pytest.mark.parametrize("batch", range(4))
def test_a_proved_pair_agrees_on_edge_inputs(batch):
    proved = 0
    for seed in range(120 * batch, 120 * (batch + 1)):
        before, after, inputs = pair(seed)
        if prove(before, after).proved:
            proved += 1
            outputs = run_as_declared(plan_of(after), inputs).outputs
            fault = Oracle(plan_of(before), inputs, Tolerance()).assess(outputs).first
            assert fault is None, f"seed {seed}"
    assert 20 < proved < 100


def test_the_edge_inputs_tell_apart_some_pairs_that_are_not_proved():
    pairs = (pair(seed) for seed in range(480))
    faults = (
        Oracle(plan_of(a), x, Tolerance()).assess(run_as_declared(plan_of(b), x).outputs).first
        for a, b, x in pairs
    )
    assert sum(fault is not None for fault in faults) >= 5


ODD = ["Tanh", "Sin", "Tan", "Asin", "Atan", "Sinh", "Asinh", "Atanh", "Erf", "Sqrt", "Softsign"]
PASS_A_ZEROS_SIGN = [f"m = {name}(t)" for name in ODD] + [
    "u = Tanh(t) v = Mul(u, @3) m = Sin(v)",
    "u = Tanh(t) m = Add(u, u)",
    "u = Tanh(t) v = Tanh(x) m = Mul(u, v)",
    "m = MatMul(t, w)",
]
ZERO_LOSSES = [
    "t = Add(x, @0)",
    "n = Sub(@0, x) t = Neg(n)",
    "c = Equal(x, @0) t = Where(c, @0, x)",
]


def is_proved_either_way(first, second):
    pair = built(X, first), built(X, second)
    return prove(*pair).proved or prove(*pair[::-1]).proved


@pytest.mark.parametrize("loss", ZERO_LOSSES)
@pytest.mark.parametrize("step", PASS_A_ZEROS_SIGN)
def test_the_sign_of_a_zero_is_kept_through_a_noisy_step(step, loss):
    forms = f"t = Identity(x) {step}", f"{loss} {step}"
    assert is_proved_either_way(*(f"{form} y = Neg(m)" for form in forms))
    for pole in ("y = Reciprocal(m)", "y = Pow(m, @-1)"):
        assert not is_proved_either_way(*(f"{form} {pole}" for form in forms))


@pytest.mark.parametrize("loss", ZERO_LOSSES)
@pytest.mark.parametrize("name", [*ODD, "Log", "Acosh"])
def test_the_sign_of_a_zero_that_a_noisy_step_gave_is_kept(name, loss):
    lossy = f"r = {name}(x) {loss.replace('x', 'r')} y = Reciprocal(t)"
    assert not is_proved_either_way(f"t = {name}(x) y = Reciprocal(t)", lossy)


@pytest.mark.parametrize("step", ["Abs(t)", "Cos(t)", "Log(t)", "Add(t, g)", "Pow(t, @2)"])
def test_the_sign_of_a_zero_is_free_before_a_step_that_forgets_it(step):
    tail = f"m = {step} u = Tanh(m) y = Reciprocal(u)"
    pair = built(X, f"t = Identity(x) {tail}"), built(X, f"t = Add(x, @0) {tail}")
    assert prove(*pair).proved
    inputs = {"x": np.float32([[0, -0.0, 1, -1]])}
    assert np.array_equal(exact(pair[0], inputs), exact(pair[1], inputs), equal_nan=True)

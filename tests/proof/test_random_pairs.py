"""Random expressions, paired with every other of their shape. A proved pair must agree.

Few operators and few constants make many pairs equal by chance, and many more nearly equal.
"""

from collections import defaultdict
from itertools import combinations

import numpy as np
import pytest

from onnx_assay.core.errors import AssayError
from onnx_assay.evaluation import run_as_declared
from onnx_assay.operators import NodeError, plan_of
from onnx_assay.oracle import Oracle, Tolerance
from onnx_assay.proof import prove
from tests.proof.pairs import built

FLOATS = "float[N,4] x, float[N,4] z"
BODIES = ["Neg(A)", "Relu(A)", "Add(A, B)", "Sub(B, A)", "Max(B, A)", "Identity(B)"]
# `~` makes a name of this step's own.
CONTROL = [
    """ReduceMin<keepdims=0>({1}) if~ = Less(u~, @0) # = If(if~)
    <then_branch = a () => (float[N,4] p~) {{ p~ = %s }},
    else_branch = b () => (float[N,4] q~) {{ q~ = Abs({0}) }}>""",
    """Identity(@2i) # = Loop(?, , {0}) <body = l (int64 i~, bool k~, float[N,4] s~)
    => (bool go~, float[N,4] t~) {{ go~ = Identity(k~) t~ = %s }}>""",
    """ReduceMax<keepdims=0>({1}, [0]) last~, r~ = Scan<num_scan_inputs=1, body = l
    (float[4] s~, float[4] row~) => (float[4] t~, float[4] o~)
    {{ t~ = Max(s~, row~) o~ = %s }}>(u~, {0}) # = Identity(r~)""",
]
OPERANDS = [("{0}", "{1}"), ("s~", "{1}"), ("row~", "s~")]
FAMILIES = {
    "control": (
        FLOATS,
        [x.replace("(A", "({0}").replace("A)", "{0})").replace("B", "{1}") for x in BODIES[:5]] * 2
        + [
            form % body.replace("(A", f"({a}").replace("A)", f"{a})").replace("B", b)
            for form, (a, b) in zip(CONTROL, OPERANDS, strict=True)
            for body in BODIES
        ],
    ),
    "movement": (
        FLOATS,
        [
            "Transpose({0})",
            "Reshape({0}, [-1,2])",
            "Reshape({0}, [-1,4])",
            "Slice({0}, [-1], [-99], [1], [-1])",
            "Slice({0}, [1], [99], [0])",
            "Slice({0}, [0], [2], [1])",
            "Gather<axis=1>({0}, [1,0])",
            "Concat<axis=0>({0}, {1})",
            "Concat<axis=1>({0}, {1})",
            "Pad({0}, [1,0,0,0])",
            "Tile({0}, [2,1])",
            "Neg({0})",
        ],
    ),
    "algebra": (
        FLOATS,
        [
            "Add({0}, {1})",
            "Sub({0}, {1})",
            "Mul({0}, {1})",
            "Div({0}, {1})",
            "Neg({0})",
            "Mul({0}, @0.3)",
            "Add({0}, g)",
            "Reciprocal({0})",
            "Floor({0})",
            "Transpose({0})",
            "Gemm<transB=1>({0}, {1})",
            "ReduceSum({0}, [1])",
        ],
    ),
    "order": (
        FLOATS,
        [
            "Max({0}, {1})",
            "Min({0}, {1})",
            "Relu({0})",
            "Abs({0})",
            "Neg({0})",
            "Clip({0}, @-1, @1)",
            "Mul({0}, @2)",
            "Sqrt({0})",
            "Reciprocal({0})",
            "Less({0}, {1}) # = Where(?, {1}, {0})",
            "GreaterOrEqual({0}, @0) # = Where(?, {0}, {1})",
        ],
    ),
    "extremes": (
        FLOATS,
        [
            "ReduceMax({0}, [0])",
            "ReduceMax({0}, [1])",
            "ReduceMin({0}, [1])",
            "ReduceMean({0}, [1])",
            "ReduceMean({0}, [0])",
            "Pad({0}, [0,1,0,0], @-inf)",
            "Slice({0}, [1], [99], [0])",
            "Relu({0})",
            "Neg({0})",
            "Tanh({0})",
            "Mul({0}, @-2)",
            "Add({0}, g)",
        ],
    ),
    "integers": (
        "int64[N,4] x, int64[N,4] z",
        [
            "Add({0}, {1})",
            "Sub({0}, {1})",
            "Mul({0}, @2i)",
            "Div({0}, @2i)",
            "Mod({0}, @2i)",
            "Max({0}, {1})",
            "Min({0}, @1i)",
            "Abs({0})",
            "Neg({0})",
            "Less({0}, {1}) # = Where(?, {1}, {0})",
            "Cast<to=3>({0}) # = Cast<to=7>(?)",
        ],
    ),
}
MARKS = np.array([0, -0.0, 1, -1, 2, 3, -3, 0.3, 41, 200, -7.5, 2**24, 1e-3, 1 - 2**24])


def expression(steps, random):
    names, lines = ["x", "z"], []
    for number in range(random.integers(1, 5)):
        text = random.choice(steps).format(names[-1] if number else "x", random.choice(names))
        first, _, second = text.replace("~", str(number)).partition(" # = ")
        names.append(f"v{number}")
        lines += [f"u{number} = {first}"] * bool(second)
        lines.append(f"{names[-1]} = {second.replace('?', f'u{number}') or first}")
    return " ".join([*lines, f"y = Identity({names[-1]})"])


def edge_inputs(random, dtype, rows):
    return {name: random.choice(MARKS, (rows, 4)).astype(dtype) for name in "xz"}


def alike_pairs(family, seed, count):
    """Those that agree on one plain input, which is no proof."""
    (inputs, steps), random = FAMILIES[family], np.random.default_rng(seed)
    kind = inputs.partition("[")[0]
    dtype = np.float32 if kind == "float" else np.int64
    plain = {name: np.array([[1, 2, 1, 2], [-1, 2, 1, 2]], dtype) for name in "xz"}
    groups = defaultdict(list)
    for text in dict.fromkeys(expression(steps, random) for _ in range(count)):
        model = built(inputs, text, f"{kind}[] y")
        try:
            y = run_as_declared(plan_of(model), plain).outputs["y"]
        except (AssayError, NodeError):
            continue
        groups[y.shape, (np.round(y, 3) + 0).tobytes()].append((text, model))
    pairs = [pair for group in groups.values() for pair in combinations(group[:6], 2)]
    return [pairs[at] for at in random.permutation(len(pairs))[: count // 3]], dtype


def false_proofs(family, seed, count):
    """Also gives how many were proved, and how many tried."""
    pairs, dtype = alike_pairs(family, seed, count)
    random, wrong, proved = np.random.default_rng(seed), [], 0
    for (first, before), (second, after) in pairs:
        if not prove(before, after).proved:
            continue
        proved += 1
        for inputs in (edge_inputs(random, dtype, rows) for rows in (1, 2, 3, 40)):
            try:
                run_as_declared(plan_of(before), inputs)
            except NodeError:
                continue
            outputs = run_as_declared(plan_of(after), inputs).outputs
            if Oracle(plan_of(before), inputs, Tolerance()).assess(outputs).first:
                wrong.append((first, second))
                break
    return wrong, proved, len(pairs)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_proved_pair_agrees_on_edge_inputs(family):
    wrong, proved, tried = false_proofs(family, 0, 600 if family == "algebra" else 300)
    assert wrong == []
    assert 2 < proved < tried

"""Small random graphs and their mutants: whatever is proved also agrees when it is run."""

import random

import numpy as np
import pytest

from onnx_assay.core.errors import ModelError
from onnx_assay.proof import MAX_LEVEL, lower, prove
from tests.proof.support import agree, exact, model, random_inputs, run_program

CONSTANTS = """
    float c0 = {0}, float c1 = {1}, float c2 = {2}, float c3 = {0.5}, float c4 = {-1},
    float[2] c5 = {1, 3}, float[2,1] c6 = {2, -0.5}, float[1,2] c7 = {1, 1},
    float[2,2] w0 = {1, 2, -3, 0.5}, float[2,2] w1 = {1, -3, 2, 0.5}, float[2,2] w2 = {2, 4, -6, 1},
    float[2,2,1] k0 = {1, 2, -3, 0.5}, float[2,2,2] k1 = {1, 2, 3, 4, -1, 0.5, 2, 1},
    int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] i3 = {-1},
    int64[1] i4 = {1000}, int64[1] i5 = {-2}, int64[3] s0 = {-1, 2, 2}, int64[3] s1 = {0, -1, 2},
    int64[3] s2 = {0, 0, -1}, int64[3] s3 = {2, -1, 1}, int64[3] s4 = {1, -1, 2},
    int64[6] p0 = {0,0,0,0,0,0}, int64[6] p1 = {0,0,1,0,0,1}, int64[6] p2 = {1,0,0,-1,0,0}
"""
CHOICES = {
    "C": [f"c{i}" for i in range(8)],
    "W": ["w0", "w1", "w2"],
    "K": ["k0", "k1"],
    "I": [f"i{i}" for i in range(6)],
    "A": ["i0", "i1", "i2", "i3"],
    "S": [f"s{i}" for i in range(5)],
    "P": ["p0", "p1", "p2"],
    "B": ["Add", "Sub", "Mul", "Max", "Min"],
    "U": ["Relu", "Neg", "Identity", "Tanh", "Abs", "Softmax"],
    "R": ["ReduceSum", "ReduceMax", "ReduceMean"],
    "T": ["0,1,2", "0,2,1", "1,0,2", "2,1,0", "1,2,0", "2,0,1"],
    "X": ["0", "1", "2"],
}
# Every value has rank 3. V is an earlier value, and @ is the new one.
FORMS = [
    *["@ = B ( V , C )"] * 4,
    "@ = B ( C , V )",
    "@ = B ( V , V )",
    "@ = Div( V , c2)",
    "@ = U ( V )",
    "@ = MatMul( V , W )",
    "@ = Conv( V , K )",
    "@ = Transpose<perm=[ T ]>( V )",
    "@ = Reshape( V , S )",
    "@s = Shape( V ) @ = Reshape( V , @s)",
    "@s = Shape( V ) @ = Expand( V , @s)",
    "@ = Slice( V , I , I , A )",
    "@ = Slice( V , I , I , A , i3)",
    "@ = Gather<axis= X >( V , A )",
    "@ = Concat<axis= X >( V , V )",
    "@ = Pad( V , P , c0)",
    "@ = R ( V , A )",
]


def filled(slot, place, generator):
    if slot == "V":
        earlier = ["x", "z", *(f"v{i}" for i in range(place))]
        return earlier[-1] if generator.random() < 0.6 else generator.choice(earlier)
    return generator.choice(CHOICES[slot]) if slot in CHOICES else slot


def random_node(place, generator):
    return [(slot, filled(slot, place, generator)) for slot in generator.choice(FORMS).split()]


def built(nodes):
    lines = (
        " ".join(word for _, word in node).replace("@", f"v{i}") for i, node in enumerate(nodes)
    )
    body = f"{' '.join(lines)} y = Identity(v{len(nodes) - 1})"
    return model(f"(float[N,M,2] x, float[N,2,K] z) => (float[?,?,?] y) <{CONSTANTS}> {{ {body} }}")


def mutant(nodes, generator):
    nodes, place = [list(node) for node in nodes], generator.randrange(len(nodes))
    if generator.random() < 0.25:
        nodes[place] = random_node(place, generator)
    else:
        slots = [at for at, (slot, _) in enumerate(nodes[place]) if slot in (*CHOICES, "V")]
        slot = nodes[place][at := generator.choice(slots)][0]
        nodes[place][at] = slot, filled(slot, place, generator)
    return nodes


def valid_runs(source, generator):
    for sizes in ("111", "222", "122", "212", "321", "432", "132", "523"):
        inputs = random_inputs(source, generator, dict(zip("NMK", map(int, sizes), strict=True)))
        try:
            yield inputs, exact(source, inputs)
        except ModelError:
            continue


@pytest.mark.parametrize("seed", range(4))
def test_what_is_proved_agrees_when_run(seed):
    generator, numbers = random.Random(seed), np.random.default_rng(seed)
    proved = refused = 0
    for _ in range(40):
        nodes = [random_node(place, generator) for place in range(generator.randint(2, 6))]
        try:
            before = built(nodes)
        except ModelError:
            continue
        runs = list(valid_runs(before, numbers))
        if not runs:
            continue
        assert prove(before, before).proved, nodes
        program = lower(before, level=MAX_LEVEL)
        if "opaque" not in str(program):
            assert all(agree(run_program(program, x), y) for x, y in runs), nodes
        for changed in (mutant(nodes, generator) for _ in range(6)):
            try:
                after = built(changed)
            except ModelError:
                continue
            if not prove(before, after).proved:
                refused += 1
            elif changed != nodes:
                proved += 1
                assert all(agree(exact(after, x), y) for x, y in runs), (nodes, changed)
    assert min(proved, refused) >= 10

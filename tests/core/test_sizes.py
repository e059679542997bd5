"""Symbolic sizes agree with integers, and decide conditions only rightly."""

import itertools
import operator
import random

import pytest

from onnx_assay.core.sizes import Undecided, broadcast_size, known, larger, pick, quotient, smaller
from onnx_assay.core.symbolic import Algebra, Knowledge, value_at

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
OPERATIONS = [
    operator.add,
    operator.sub,
    operator.mul,
    smaller,
    larger,
    lambda a, b: a // 2 + b,
    lambda a, b: (a + b) // 3,
    lambda a, b: a // -4,
    lambda a, b: a % 6,
    lambda a, b: a // larger(b, 1),
    lambda a, b: a % smaller(b, -1),
    lambda a, b: quotient(a, 5),
    lambda a, b: pick(a >= 3, a, b),
    lambda a, b: pick((a == b) | (b < 2), b, a),
    lambda a, b: pick(a == b, a, b),
]


@pytest.fixture
def sizes():
    algebra = Algebra()
    return algebra.symbol("a"), algebra.symbol("b"), algebra.knowledge


def test_equal_sizes_are_one_object(sizes):
    a, b, _ = sizes
    assert (a + b) * (a - b) is a * a - b * b
    assert a // 2 // 2 is a // 4
    assert (6 * a + 4) // 2 is 3 * a + 2
    assert (a + 1) * (b + 1) * 4 // (b + 1) is 4 * a + 4
    assert larger(a, smaller(a, 512)) is a
    assert smaller(a, 2**63 - 1) is a


def test_what_is_not_known_raises(sizes):
    a, b, _ = sizes
    for question in (lambda: bool(a == b), lambda: bool(a > 1), lambda: range(a)):
        with pytest.raises(Undecided):
            question()
    assert broadcast_size(a, b) is not a and broadcast_size(a, b) is not b


def test_a_fact_holds_only_in_its_scope(sizes):
    a, b, outer = sizes
    inner = Knowledge(a.algebra, outer)
    inner.assume(a == b)
    outer.assume(a >= 3)
    assert inner.truth(b >= 3) is True
    assert outer.truth(b >= 3) is None and not known(a == b)


def random_size(generator, depth):
    """A function of two sizes, which takes integers or symbols."""
    if not depth or generator.random() < 0.2:
        place, number = generator.randrange(3), generator.randint(-3, 9)
        return lambda *values: (*values, number)[place]
    operation = generator.choice(OPERATIONS)
    left, right = random_size(generator, depth - 1), random_size(generator, depth - 1)
    return lambda *values: operation(left(*values), right(*values))


def random_condition(generator):
    compare = generator.choice(COMPARISONS)
    left, right = random_size(generator, 2), random_size(generator, 2)
    return lambda *values: compare(left(*values), right(*values))


@pytest.mark.parametrize("seed", range(4))
def test_sizes_and_answers_agree_with_integers_wherever_the_facts_hold(seed):
    generator, answered = random.Random(seed), 0
    for _ in range(80):
        algebra = Algebra()
        symbols = algebra.symbol("a"), algebra.symbol("b", low=generator.choice([1, 0, -4]))
        points = list(itertools.product(range(1, 10), range(symbols[1].atom.limits[0], 8)))
        for fact in (random_condition(generator) for _ in range(generator.randrange(4))):
            algebra.knowledge.assume(fact(*symbols))
            points = [point for point in points if fact(*point)]
        for _ in range(4):
            size, condition = random_size(generator, 3), random_condition(generator)
            traced = algebra.knowledge.simplified(size(*symbols))
            truth = algebra.knowledge.truth(condition(*symbols))
            answered += truth is not None
            for point in points:
                at = {symbol.atom: value for symbol, value in zip(symbols, point, strict=True)}
                assert value_at(traced, at) == size(*point)
                assert truth in (None, condition(*point))
    assert answered > 80

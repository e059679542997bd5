"""Primitives on small integer tensors that hold sizes, computed on the sizes themselves."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import BOOL, INT64, Data, DType
from onnx_assay.core.instructions import Instruction, Literal, Sizes
from onnx_assay.core.sizes import (
    Size,
    Undecided,
    known,
    larger,
    negated,
    pick,
    product,
    quotient,
    smaller,
)
from onnx_assay.core.symbolic import LARGEST_SIZE, Expression
from onnx_assay.proof.constants import MOVES

MOST_SIZES = 64
"""Elements. A larger integer tensor is data."""


def _quotient(a: Size, b: Size) -> Size:
    if not known(b != 0):
        raise Undecided("the divisor may be zero")
    return quotient(a, b)


_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "absolute": lambda a: larger(a, -a),
    "divide": _quotient,
    "remainder": lambda a, b: a - _quotient(a, b) * b,
    "maximum": larger,
    "minimum": smaller,
    "equal": operator.eq,
    "less": operator.lt,
    "less_equal": operator.le,
    "select": pick,
    "convert": lambda a: a,
}
_ON_CONDITIONS: dict[str, Callable[..., Any]] = {
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "bit_not": negated,
    "bit_xor": lambda a, b: (a & negated(b)) | (negated(a) & b),
    "equal": lambda a, b: (a & b) | (negated(a) & negated(b)),
    "convert": lambda a: pick(a, 1, 0),
}
_REDUCTIONS: dict[str, Callable[[Any], Any]] = {
    "reduce_sum": sum,
    "reduce_product": product,
    "reduce_max": lambda sizes: reduce(larger, sizes),
    "reduce_min": lambda sizes: reduce(smaller, sizes),
}


def computed_on_sizes(draft: Instruction) -> Data | None:
    """The elements of the result, if they can be written as sizes."""
    if not all(map(_holds_sizes, (draft, *draft.operands))):
        return None
    if not all(isinstance(operand, Literal | Sizes) for operand in draft.operands):
        return None
    try:
        return _computed(draft)
    except Undecided:
        return None


def _holds_sizes(item: Instruction) -> bool:
    fixed = all(isinstance(size, int) for size in item.shape)
    whole = item.dtype.is_integer or item.dtype is BOOL
    return whole and fixed and 0 < int(product(item.shape)) <= MOST_SIZES


def _computed(draft: Instruction) -> Data | None:
    assert draft.primitive is not None
    arrays = [_elements(operand) for operand in draft.operands]
    if draft.name in MOVES:
        if draft.name == "take":
            if not isinstance(draft.operands[1], Literal):
                return None
            arrays[1] = arrays[1].astype(np.int64)
        for value in draft.parameters.values():
            if isinstance(value, Expression) or Expression in map(type, np.ravel(value)):
                return None
        return np.asarray(draft.primitive.compute(*arrays, **draft.parameters), object)
    on_conditions = draft.operands[-1].dtype is BOOL
    function = (_ON_CONDITIONS if on_conditions else _ON_INTEGERS).get(draft.name)
    if function is not None:
        rows = zip(*(array.flat for array in np.broadcast_arrays(*arrays)), strict=True)
        results = [function(*row) for row in rows]
    elif draft.name in _REDUCTIONS and not on_conditions and product(draft.shape) == 1:
        results = [_REDUCTIONS[draft.name](list(arrays[0].flat))]
    else:
        return None
    if draft.dtype is not BOOL and not all(_fits(size, draft.dtype) for size in results):
        return None
    return np.array(results, object).reshape([int(size) for size in draft.shape])


def _elements(item: Instruction) -> Data:
    if isinstance(item, Sizes):
        return item.elements
    assert isinstance(item, Literal)
    return item.read().data.astype(object)


def _fits(size: Size, dtype: DType) -> bool:
    if known((size >= int(dtype.lowest)) & (size <= int(dtype.highest))):
        return True
    if dtype is not INT64 or not isinstance(size, Expression):
        return False
    # A product of a few axes counts elements, which the domain keeps far inside 64 bits.
    ranges = [size.algebra.knowledge.range(size.algebra.of(atom)) for atom in size.atoms]
    of_axes = all(low >= -LARGEST_SIZE and high <= LARGEST_SIZE for low, high in ranges)
    distinct = all(len(set(monomial)) >= len(monomial) - 1 for monomial in size.terms)
    return of_axes and distinct and sum(map(abs, size.terms.values())) <= 2**20

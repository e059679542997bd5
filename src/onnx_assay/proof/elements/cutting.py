"""Cutting one long sum of products into the shorter ones that the other side adds up."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, islice, permutations

from onnx_assay.core.instructions import Instruction
from onnx_assay.core.primitives import with_size
from onnx_assay.core.sizes import Size, known
from onnx_assay.proof.elements import moves
from onnx_assay.proof.elements.terms import Sum, Term, has_any_order

_MOST_ORDERS = 6


def as_many_terms(ours: Sum, theirs: Sum) -> Iterator[tuple[Sum, Sum]]:
    """The ways to give both sides one number of terms.

    The original's kernel may sum in such parts anyway. The candidate's need not, so the original's
    parts must round as much as any order of their terms does.
    """
    if len(ours.terms) == len(theirs.terms):
        yield ours, theirs
    elif len(ours.terms) < len(theirs.terms):
        yield from ((cut, theirs) for cut in _cuts(ours, theirs))
    elif all(map(_rounds_its_terms, ours.terms)):
        yield from ((ours, cut) for cut in _cuts(theirs, ours))


def _rounds_its_terms(term: Term) -> bool:
    length = _length(term)
    return length is None or term.factors[0].of.name != "reduce_sum" or has_any_order(length)


def _cuts(few: Sum, many: Sum) -> Iterator[Sum]:
    whole = [place for place, term in enumerate(few.terms) if _length(term) is not None]
    lengths = [x for x in map(_length, many.terms) if x is not None]
    if len(whole) != 1 or len(lengths) - 1 != len(many.terms) - len(few.terms):
        return
    place, more = whole[0], len(lengths) - 1
    term = few.terms[place]
    if not known(sum(lengths) == _length(term)):
        return
    rounded = [
        range(x.start + more * (x.start > place), x.stop + more * (x.stop > place))
        for x in few.rounded
    ]
    for order in islice(dict.fromkeys(permutations(lengths[:_MOST_ORDERS])), _MOST_ORDERS):
        parts = [
            replace(term, factors=(term.factors[0]._replace(of=x),), is_part=True)
            for x in _parts(term.factors[0].of, order)
        ]
        yield Sum([*few.terms[:place], *parts, *few.terms[place + 1 :]], rounded)


def _axes(y: Instruction) -> Sequence[int] | None:
    """The axis of each operand that is cut."""
    if y.name == "dot":
        return y.operands[0].rank - 1, y.operands[1].rank - 2
    if y.name == "convolve" and y.parameters["groups"] == 1:
        return 1, 1
    is_plain = y.name == "reduce_sum" and len(moves.reduced_sizes(y)) == 1
    return y.parameters["axes"] if is_plain else None


def _length(term: Term) -> Size | None:
    y = term.factors[0].of if len(term.factors) == 1 and not term.divisors else None
    axes = None if y is None else _axes(y)
    return None if y is None or axes is None else y.operands[0].shape[axes[0]]


def _parts(y: Instruction, lengths: Sequence[Size]) -> Iterator[Instruction]:
    for start, count in zip(accumulate(lengths, initial=0), lengths, strict=False):
        operands = [
            moves.step(
                "slice",
                with_size(x.shape, axis, count),
                x,
                axis=axis,
                start=start,
                step=1,
                count=count,
            )
            for x, axis in zip(y.operands, _axes(y) or (), strict=True)
        ]
        yield moves.step(y.name, y.shape, *operands, **y.parameters)

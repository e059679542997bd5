"""Finding sizes that a graph accepts, near the ones that we would like to try."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

from onnx_assay.inputs.probing import Probe
from onnx_assay.inputs.wishes import Axis, Sizes, Slot

_LARGEST = 2**16
_FEW_AXES = 5
# For the first axis of an input, for its other axes, and for the sides of an image.
_WISHED = (
    ((2, 3), (9, 12, 7, 5), (64, 96, 32)),
    ((3, 2), (6, 5, 4, 8), (48, 33, 20)),
    ((1,), (1,), (1,)),
    ((4, 5), (17, 16, 3, 2), (32, 80, 16)),
    ((1,), (2, 3, 4), (2, 3, 4)),
    ((5, 1), (3, 1, 2), (17, 8, 5)),
    ((2, 7), (33, 8, 11), (96, 64, 24)),
)


def wished_sizes(slots: Sequence[Slot], turn: int) -> Sizes:
    """Among the turns are 1, odd and even sizes, and different sizes on different axes."""
    kinds, counts = _WISHED[turn % len(_WISHED)], [0, 0, 0]
    sizes: Sizes = {}
    for slot in slots:
        dims = slot.dims or ()
        for position, dim in enumerate(dims):
            if not isinstance(dim, int) and dim not in sizes:
                kind = 0 if position == 0 else 2 if _is_side(slot, position) else 1
                sizes[dim] = kinds[kind][counts[kind] % len(kinds[kind])] + turn // len(_WISHED)
                counts[kind] += 1
    return sizes


def _is_side(slot: Slot, position: int) -> bool:
    dims = slot.dims or ()
    channels = [dim for dim in (dims[1], dims[-1]) if dim in (1, 3, 4) or not isinstance(dim, int)]
    sides = sum(not isinstance(dim, int) for dim in dims[1:])
    is_image = len(dims) >= 4 and bool(channels) and (sides >= 2 or dims[1] in (1, 3))
    return is_image and slot.dtype.is_float and (position >= 2 or isinstance(dims[-1], int))


class SizeSearch:
    """Climbs: a change of sizes is kept if the walk then gets past the node that refused them."""

    def __init__(
        self,
        sketch: Callable[[Sizes], Probe],
        groups: Callable[[Probe], list[tuple[Axis, ...]]],
        budget: int,
    ) -> None:
        self._sketch, self._groups, self._budget = sketch, groups, budget
        self.tried: dict[tuple[int, ...], Probe] = {}

    def repair(self, sizes: Sizes, known: Sizes | None) -> tuple[Sizes, Probe]:
        """`known` are sizes that the graph is known to accept."""
        best = self._try(sizes)
        while best.error is not None:
            for change in self._changes(sizes, best, known):
                if len(self.tried) >= self._budget:
                    return sizes, best
                found = self._try(sizes | change)
                if found.error is None or (found.progress, found.depth) > (
                    best.progress,
                    best.depth,
                ):
                    sizes, best = sizes | change, found
                    break
            else:
                break
        return sizes, best

    def _try(self, sizes: Sizes) -> Probe:
        key = tuple(sizes.values())
        if key not in self.tried:
            self.tried[key] = self._sketch(sizes)
        return self.tried[key]

    def _changes(self, sizes: Sizes, failure: Probe, known: Sizes | None) -> Iterator[Sizes]:
        groups = self._groups(failure)
        axes = [group[0] for group in groups if len(group) == 1]
        # An axis that must be the sum of two others, as a mask's is of a cache's and a prompt's.
        sums = [(c, a, b) for c in axes[:5] for a, b in combinations(sizes, 2) if c not in (a, b)]
        for c, a, b in sums if known else ():
            if known and known[c] == known[a] + known[b]:
                yield {c: sizes[a] + sizes[b]}
        for first, second in combinations(axes[:6], 2):  # Axes that must be equal.
            yield {second: sizes[first]}
        for group in (group for group in groups if len(group) > 1):  # Sides that strides halve.
            for multiple in (8, 32):
                yield {axis: -(-sizes[axis] // multiple) * multiple for axis in group}
        if known is None and len(sizes) <= _FEW_AXES:
            yield from ({c: sizes[a] + sizes[b]} for c, a, b in sums)
        if known is not None:
            yield from ({axis: known[axis] for axis in group} for group in groups)
        for group in groups:
            yield from self._fitting(sizes, group, failure)
        for group in groups:
            yield from (dict.fromkeys(group, size) for size in (1, 2, 3, 4))
        for factor in (2, 4, 8, 16, 32, 64, 128):  # A window that does not fit.
            for group in groups:
                yield {
                    axis: 2 ** math.ceil(math.log2(max(sizes[axis], 1))) * factor // 2
                    for axis in group
                }
        for size in (*range(5, 17), 24, 32, 48, 64, 128, 224, 256, 512):
            yield from (dict.fromkeys(group, size) for group in groups)

    def _fitting(self, sizes: Sizes, group: tuple[Axis, ...], failure: Probe) -> Iterator[Sizes]:
        """Sizes at which an extent that follows these axes meets one that does not."""

        def extents(size: int) -> list[int] | None:
            found = self._try(sizes | dict.fromkeys(group, size))
            return _extents(found) if found.progress == failure.progress and found.error else None

        start = max(sizes[axis] for axis in group)
        before, after = _extents(failure), extents(2 * start)
        yield dict.fromkeys(group, 2 * start)
        if after is None or len(after) != len(before):
            return
        fixed = [a for a, b in zip(before, after, strict=True) if a == b and a > 1]
        moving = [index for index, extent in enumerate(after) if extent > before[index]]
        for index in moving[:2]:
            nearest = sorted(set(fixed), key=lambda extent: abs(math.log(extent / after[index])))
            for target in nearest[:3]:
                low, high = 0, _LARGEST
                size = max(
                    1, start + start * (target - before[index]) // (after[index] - before[index])
                )
                while low + 1 < high and len(self.tried) < self._budget:
                    size = min(max(size, low + 1), high - 1, max(4 * low, 8 * start))
                    yield dict.fromkeys(group, size)
                    found = extents(size)
                    if found is not None and len(found) == len(before) and found[index] == target:
                        break
                    too_small = found is None or len(found) != len(before) or found[index] < target
                    too_small &= self._try(sizes | dict.fromkeys(group, size)).progress >= 0
                    low, high = (size, high) if too_small else (low, size)
                    size = 2 * low if high == _LARGEST else (low + high) // 2


def _extents(failure: Probe) -> list[int]:
    """Each size of each operand, and then their products, which a Reshape compares."""
    sizes = [size for shape in failure.operands for size in shape]
    return sizes + [abs(math.prod(filter(None, shape))) for shape in failure.operands]

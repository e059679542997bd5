"""Inputs like an example, with other values and sizes.

The model has no say in them: it would avoid the very sizes at which an exporter broke it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from onnx_assay.core.dtypes import Data, dtype_of
from onnx_assay.core.errors import OptionError
from onnx_assay.inputs import Trial
from onnx_assay.inputs.wishes import Axis

_SMALL = 2**16  # Elements up to which an axis is also tried at many times the example's size.


def other_values(example: Mapping[str, Data], random: np.random.Generator) -> list[Trial]:
    """Floats change in sign and scale, which is what a branch on the data usually asks about."""
    changes: dict[str, Callable[[Data], Data]] = {
        "the example shuffled": lambda x: random.permutation(x.ravel()).reshape(x.shape),
        "the example negated": np.negative,
        "large positive values": lambda x: 8 * np.abs(x) + random.uniform(1, 2, x.shape),
        "large negative values": lambda x: -8 * np.abs(x) - random.uniform(1, 2, x.shape),
        "small values": lambda x: random.normal(0, 1 / 64, x.shape),
    }
    floats = {name: x for name, x in example.items() if dtype_of(x.dtype).is_float}
    return [
        Trial({**example, **{n: np.asarray(change(x), x.dtype) for n, x in floats.items()}}, label)
        for label, change in changes.items()
        if floats
    ]


def other_sizes(
    example: Mapping[str, Data],
    axes: Mapping[str, Sequence[int | Axis]],
    given: Mapping[str, Sequence[int]],
    random: np.random.Generator,
) -> Iterator[Trial]:
    """Each dynamic axis alone, and then all together, since some may be tied."""
    own = {
        axis: size
        for name, array in example.items()
        for axis, size in zip(axes[name], array.shape, strict=False)
        if not isinstance(axis, int)
    }
    for name in given.keys() - own.keys():
        known = [axis for axis in own if isinstance(axis, str)]
        raise OptionError(f"the model has no dynamic axis {name!r}. Its named ones: {known}.")
    largest = max((array.size for array in example.values()), default=0)
    choices: dict[Axis, Sequence[int]] = {
        axis: [size + 1, 2 * size, size // 2 or 3, 1] + [8 * size + 1] * (8 * largest < _SMALL)
        for axis, size in own.items()
    }
    choices.update(given.items())
    changes = [{axis: size} for axis, sizes in choices.items() for size in sizes]
    changes += [dict(zip(choices, x, strict=True)) for x in zip(*choices.values(), strict=False)][
        :3
    ]
    distinct = {str(change): change for change in changes if own | change != own}
    for change in distinct.values():
        inputs = {name: _resized(x, axes[name], change, random) for name, x in example.items()}
        label = ", ".join(f"{_label(axis)} = {size}" for axis, size in change.items())
        yield Trial(inputs, label)


def _label(axis: Axis) -> str:
    return axis if isinstance(axis, str) else f"axis {axis[1]} of {axis[0]}"


def _resized(
    array: Data, axes: Sequence[int | Axis], sizes: Mapping[Axis, int], random: np.random.Generator
) -> Data:
    """Integers repeat the example's, so that ids and masks stay valid."""
    own = array.shape
    for position, axis in enumerate(axes[: array.ndim]):
        if not isinstance(axis, int) and axis in sizes:
            shape = (*array.shape[:position], sizes[axis], *array.shape[position + 1 :])
            places = np.arange(sizes[axis])
            array = (
                array.take(places, position, mode="wrap")
                if array.size
                else np.zeros(shape, array.dtype)
            )
    if array.shape == own or not dtype_of(array.dtype).is_float:
        return array
    # Rows that repeat would hide a wrong index.
    return (array * random.uniform(0.5, 1, array.shape)).astype(array.dtype)

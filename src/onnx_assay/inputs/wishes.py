"""What the user says about the inputs, held against what the model declares."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx

from onnx_assay.core.dtypes import STRING, Data, DType
from onnx_assay.core.errors import OptionError
from onnx_assay.core.sizes import shape_text
from onnx_assay.models import Model, conform_inputs, element_type

Axis: TypeAlias = str | tuple[str, int]
"""A dynamic size: its name, or the input and position of one that has none."""
Sizes: TypeAlias = dict[Axis, int]
_MOST_STEPS = 100_000


@dataclass(frozen=True)
class Wishes:
    given: Sequence[Mapping[str, Any]] = ()
    """Sets of inputs. Only these are tried, with the names that they lack generated."""
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """From the first bound up to, and not including, the second."""
    values: Mapping[str, Any] = field(default_factory=dict)
    """A whole value, or one element to fill it with."""
    trials: int | None = None
    seed: int = 0
    state: Mapping[str, str] = field(default_factory=dict)
    """From an output to the input that it feeds on the next call."""
    steps: int | None = None
    """The calls of an episode after its first."""
    prompt: Data | None = None
    """As tokens."""


@dataclass(frozen=True)
class Slot:
    """One input that needs a value."""

    name: str
    type: onnx.TypeProto
    dtype: DType
    """Of the tensors in it."""
    dims: tuple[int | Axis, ...] | None

    def shape(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(dim if isinstance(dim, int) else sizes[dim] for dim in self.dims or ())

    @property
    def axes(self) -> list[Axis]:
        return [dim for dim in self.dims or () if not isinstance(dim, int)]

    def __str__(self) -> str:
        dims = [dim if isinstance(dim, int | str) else "?" for dim in self.dims or ()]
        return f"{self.name!r} {shape_text(dims)}"


def slot_of(declared: onnx.ValueInfoProto) -> Slot:
    kind = declared.type
    while (which := kind.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
        held = getattr(kind, str(which))
        kind = held.value_type if which == "map_type" else held.elem_type
    tensor = kind.sparse_tensor_type if which == "sparse_tensor_type" else kind.tensor_type
    dims = tuple(_dims(declared.name, tensor.shape)) if tensor.HasField("shape") else None
    return Slot(declared.name, declared.type, element_type(tensor.elem_type), dims)


def _dims(name: str, shape: onnx.TensorShapeProto) -> Iterator[int | Axis]:
    for position, dim in enumerate(shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            yield dim.dim_value
        else:  # Exporters write "?" for sizes that have nothing to do with each other.
            yield (name, position) if dim.dim_param in ("", "?", "-1") else dim.dim_param


def check_wishes(wishes: Wishes, slots: Mapping[str, Slot]) -> None:
    options = ("--shape", wishes.shapes), ("--range", wishes.ranges), ("--value", wishes.values)
    for option, names in options:
        for name in names:
            if name not in slots:
                known = ", ".join(map(repr, slots)) or "none"
                raise OptionError(
                    f"{option}: the model has no input {name!r}. Its inputs: {known}."
                )
    named = [axis for slot in slots.values() for axis in slot.axes if isinstance(axis, str)]
    for name, size in wishes.dims.items():
        if name not in named:
            known = ", ".join(map(repr, dict.fromkeys(named))) or "none, so use --shape"
            raise OptionError(f"--dim: no input has an axis {name!r}. The named axes: {known}.")
        if size < 0:
            raise OptionError(f"--dim: the size of {name!r} cannot be {size}.")
    for name, (low, high) in wishes.ranges.items():
        dtype = slots[name].dtype
        empty = not low < high or (not dtype.is_float and np.ceil(low) >= high)
        if dtype is STRING or empty or low < dtype.lowest or high > dtype.highest + 1:
            raise OptionError(
                f"--range: {low:g}:{high:g} does not fit the {dtype} input {name!r}. "
                "The first bound is included and the second is not."
            )
    if wishes.trials is not None and wishes.trials < 1:
        raise OptionError(f"--trials must be at least 1, and {wishes.trials} was given.")
    if not isinstance(wishes.steps, int | np.integer | None):
        raise OptionError(f"--steps must be a whole number, and {wishes.steps!r} was given.")
    if wishes.steps is not None and not 0 <= wishes.steps <= _MOST_STEPS:
        raise OptionError(f"--steps must be from 0 to {_MOST_STEPS}, and {wishes.steps} was given.")
    if wishes.seed < 0:
        raise OptionError(f"--seed cannot be negative, and {wishes.seed} was given.")


def pinned_sizes(wishes: Wishes, given: Mapping[str, Any], slots: Mapping[str, Slot]) -> Sizes:
    """The sizes that the user has settled, by name or through a shape or a value."""
    pinned: Sizes = {}
    pinned.update(wishes.dims.items())
    for name, shape in wishes.shapes.items():
        slot = slots[name]
        if not _pin(slot, shape, pinned) or min(shape, default=0) < 0:
            others = {
                axis: pinned[axis] for axis in slot.axes if isinstance(axis, str) and axis in pinned
            }
            also = "".join(f", where {axis} is {size}" for axis, size in others.items())
            raise OptionError(f"--shape: {shape_text(shape)} does not fit the input {slot}{also}.")
    for name, value in given.items():
        if isinstance(value, np.ndarray):  # Given values stand, even where two of them disagree.
            pinned.update(zip(slots[name].dims or (), value.shape, strict=False))  # type: ignore[arg-type]
    return pinned


def _pin(slot: Slot, shape: Sequence[int], pinned: Sizes) -> bool:
    dims = slot.dims or ()
    if len(dims) != len(shape):
        return False
    wanted: Sizes = {}
    for dim, size in zip(dims, shape, strict=True):
        if size != (dim if isinstance(dim, int) else pinned.get(dim, wanted.get(dim, size))):
            return False
        if not isinstance(dim, int):
            wanted[dim] = size
    pinned.update(wanted)
    return True


def whole_values(wishes: Wishes, model: Model) -> dict[str, Any]:
    """The values that have a shape of their own, in the model's types."""
    whole = {
        name: value
        for name, value in wishes.values.items()
        if isinstance(value, list | tuple | dict) or np.ndim(value)
    }
    return conform_inputs(whole, model)

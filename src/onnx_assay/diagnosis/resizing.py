"""Ways to make tensors smaller and their numbers shorter."""

import math
from collections.abc import Callable, Collection
from functools import partial
from typing import TypeAlias

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from onnx_assay.core.dtypes import Data, dtype_of
from onnx_assay.diagnosis.removing import Search
from onnx_assay.diagnosis.specimens import Specimen, declare
from onnx_assay.models import all_graphs
from onnx_assay.models.cutting import assemble

_Axes: TypeAlias = Collection[tuple[str, int]]
_LARGEST_REWRITTEN = 2**24  # Elements. A larger weight is left in its file.
_MOST_ROUNDED = 4096
_MOST_ALONE = 12  # Axes that are tried one by one.
_SHAPE_LENGTH = 8
_SHORTEST_TABLE = 256  # An axis this long is taken for a vocabulary, which inputs index.


def store_constants(search: Search) -> None:
    """Constant nodes as initializers, which read more easily and can be resized."""
    graph = search.specimen.graph
    outputs = {value.name for value in graph.output}
    names = [
        n.output[0] for n in graph.node if n.op_type == "Constant" and n.output[0] not in outputs
    ]
    if names and not search.take(partial(_stored, search.specimen, names)) and len(names) > 1:
        for name in names:
            search.take(partial(_stored, search.specimen, [name]))


def _stored(specimen: Specimen, names: list[str]) -> Specimen:
    values = specimen.values(names)
    tensors = [numpy_helper.from_array(value, name) for name, value in values.items()]
    nodes = [node for node in specimen.graph.node if values.keys().isdisjoint(node.output)]
    return specimen.changed(assemble(specimen.model, nodes, specimen.graph.output, (), tensors))


def pin_inputs(search: Search) -> None:
    specimen = search.specimen
    if not specimen.is_static:
        proto = specimen.copy()
        for value in proto.graph.input:
            if value.type.HasField("tensor_type") and value.name in specimen.inputs:
                value.CopyFrom(declare(value.name, specimen.inputs[value.name]))
        if proto.graph.input != specimen.graph.input:
            search.take(partial(specimen.changed, proto))


def pin_outputs(search: Search) -> None:
    specimen = search.specimen

    def pinned() -> Specimen | None:
        proto = specimen.copy()
        written = {name for node in proto.graph.node for name in node.output}
        for value in proto.graph.output:
            if value.type.HasField("tensor_type") and value.name in written:
                value.CopyFrom(declare(value.name, specimen.values([value.name])[value.name]))
        return specimen.changed(proto) if proto.graph.output != specimen.graph.output else None

    if specimen.is_static:
        search.take(pinned)


def _shapes(specimen: Specimen) -> dict[str, tuple[int, ...]]:
    stored = {tensor.name: tuple(tensor.dims) for tensor in specimen.graph.initializer}
    given = {n: x.shape for n, x in specimen.inputs.items() if isinstance(x, np.ndarray)}
    return stored | given


def _axes(specimen: Specimen) -> dict[tuple[str, int], int]:
    """The axes that may shrink, with their sizes. A list of axes or sizes keeps its length."""
    lists = {
        tensor.name
        for tensor in specimen.graph.initializer
        if tensor.data_type == TensorProto.INT64
        and len(tensor.dims) == 1
        and tensor.dims[0] <= _SHAPE_LENGTH
    }
    return {
        (name, axis): size
        for name, shape in _shapes(specimen).items()
        for axis, size in enumerate(shape)
        if size > 1 and name not in lists
    }


def shorten_axes(search: Search) -> None:
    """Axes of one size shrink together, as most of them are tied. Then each tries alone."""
    for size in sorted({*_axes(search.specimen).values()}, reverse=True):
        _shorten(search, [axis for axis, own in _axes(search.specimen).items() if own == size])
    sizes = _axes(search.specimen)
    shared = [axis for axis, size in sizes.items() if [*sizes.values()].count(size) > 1]
    for axis in sorted(shared, key=sizes.__getitem__, reverse=True)[:_MOST_ALONE]:
        _shorten(search, [axis], most=1)


def _shorten(search: Search, axes: _Axes, most: int | None = None) -> None:
    if not axes:
        return
    specimen = search.specimen
    old = _axes(specimen)[next(iter(axes))]
    sizes = [size for size in (1, 2, 3, *(4**n for n in range(1, 12))) if size < old][:most]
    if any(search.take(partial(_resized, specimen, axes, old, new, 0)) for new in sizes):
        return
    # The elements that matter may lie further on.
    if (
        most is None
        and old > 2
        and search.take(partial(_resized, specimen, axes, old, old // 2, 1))
    ):
        _shorten(search, axes if old > 3 else ())


def _resized(specimen: Specimen, axes: _Axes, old: int, new: int, end: int) -> Specimen | None:
    def shortened(name: str, array: Data) -> Data:
        part = slice(old - new, None) if end else slice(new)
        array = array[
            (*(part if (name, a) in axes else slice(None) for a in range(array.ndim)), ...)
        ]
        if array.dtype != np.int64 or old <= _SHAPE_LENGTH:
            return array
        # A number that is the old size probably means it, and a smaller one may index it.
        array = np.where(array == old, new, array)
        indexes = name in specimen.inputs and (name, 0) not in axes and array.max(initial=0) < old
        return np.asarray(array % new if indexes and old > _SHORTEST_TABLE else array)

    names = {name for name, _ in axes}
    shapes = _shapes(specimen)
    if any(math.prod(shapes[name]) // old * new > _LARGEST_REWRITTEN for name in names):
        return None
    changed = _rewritten(
        specimen, shortened, lambda t: t.name in names or math.prod(t.dims) <= _SHAPE_LENGTH
    )
    _redeclare(changed.model.proto, _shapes(changed))
    return changed


def _redeclare(proto: ModelProto, shapes: dict[str, tuple[int, ...]]) -> None:
    for graph in all_graphs(proto.graph):
        graph.ClearField("value_info")
        for value in (*graph.input, *graph.output):
            shape = shapes.get(value.name) if graph is proto.graph else None
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                if shape is None:
                    dim.Clear()
                elif dim.dim_value > 0:
                    dim.dim_value = shape[axis]


def _rewritten(
    specimen: Specimen, change: Callable[[str, Data], Data], wanted: Callable[[TensorProto], bool]
) -> Specimen:
    proto = specimen.copy()
    for tensor in filter(wanted, proto.graph.initializer):
        array = change(tensor.name, specimen.model.array(tensor))
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    arrays = {n: x for n, x in specimen.inputs.items() if isinstance(x, np.ndarray)}
    return specimen.changed(
        proto, {n: np.array(change(n, x), order="C") for n, x in arrays.items()}
    )


def round_numbers(search: Search) -> None:
    """To one or two significant digits, which never makes a zero of what was none."""
    specimen = search.specimen
    if sum(map(math.prod, _shapes(specimen).values())) > _MOST_ROUNDED:
        return
    for digits in (1, 2):
        if search.take(partial(_rewritten, specimen, partial(_rounded, digits), lambda _: True)):
            return


def _rounded(digits: int, name: str, array: Data) -> Data:
    if not dtype_of(array.dtype).is_continuous or array.dtype.kind == "c":
        return array
    numbers = [float(f"{float(number):.{digits}g}") for number in array.flat]
    with np.errstate(over="ignore"):
        rounded = np.array(numbers).astype(array.dtype).reshape(array.shape)
    return np.where(np.isfinite(rounded), rounded, array)

"""Fitting inputs, as people make them, to what a model declares."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TypeProto

from onnx_assay.core.dtypes import STRING, Data, DType, Kind
from onnx_assay.core.errors import InputError
from onnx_assay.models.model import Model
from onnx_assay.models.tensors import element_type

_SPECIAL = {"nan": np.nan, "inf": np.inf, "+inf": np.inf, "-inf": -np.inf}


def required_inputs(model: Model) -> list[str]:
    """The inputs that have no default, in order."""
    graph = model.proto.graph
    defaults = {tensor.name for tensor in graph.initializer}
    defaults.update(tensor.values.name for tensor in graph.sparse_initializer)
    return [value.name for value in graph.input if value.name not in defaults]


def conform_inputs(given: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """The given inputs under the model's names and in its types. Some may be left out."""
    if not isinstance(given, Mapping):
        raise InputError(f"inputs are a dict by name, and a {type(given).__name__} was given.")
    types = {value.name: value.type for value in model.proto.graph.input}
    if given and not any(name in types for name in given):
        given = _by_position(given, model)
    for name in given:
        if name not in types:
            known = ", ".join(map(repr, required_inputs(model))) or "none"
            raise InputError(f"the model has no input {name!r}. Its inputs: {known}.")
    return {
        name: _conform(given[name], kind, f"input {name!r}")
        for name, kind in types.items()
        if name in given
    }


def conform_element(value: Any, dtype: DType, name: str) -> Data:
    """One element for an input of this type."""
    return _cast(value, dtype, f"input {name!r}")


def _by_position(given: Mapping[str, Any], model: Model) -> Mapping[str, Any]:
    """Name the arrays that numpy.savez was given without names."""
    if not all(re.fullmatch(r"arr_\d+", str(name)) for name in given):
        return given
    names = required_inputs(model)
    if set(given) != {f"arr_{index}" for index in range(len(names))}:
        raise InputError(
            f"{len(given)} unnamed arrays were given for the {len(names)} inputs "
            f"{', '.join(map(repr, names))}. Name them, with numpy.savez(file, **inputs)."
        )
    return {name: given[f"arr_{index}"] for index, name in enumerate(names)}


def _conform(value: Any, kind: TypeProto, what: str) -> Any:
    which = kind.WhichOneof("value")
    if which == "optional_type":
        return None if value is None else _conform(value, kind.optional_type.elem_type, what)
    if which == "sequence_type":
        if not isinstance(value, list | tuple) and not np.ndim(value):
            raise InputError(f"{what} is a sequence. Give a list.")
        inner = kind.sequence_type.elem_type
        return [_conform(item, inner, f"item {i} of {what}") for i, item in enumerate(value)]
    if which == "map_type":
        return _conform_map(value, kind.map_type, what)
    declared = kind.sparse_tensor_type if which == "sparse_tensor_type" else kind.tensor_type
    array = _cast(value, element_type(declared.elem_type), what)
    if not declared.HasField("shape"):
        return array
    dims = declared.shape.dim
    sizes = [d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in dims]
    candidates = [array.shape, (1, *array.shape)]  # As given, or with the batch axis added.
    if array.size == 1 and not sizes:
        candidates.append(())
    if not array.size and not isinstance(value, np.ndarray):  # A list ends at its first empty axis.
        candidates[1] = (*array.shape, *(size or 0 for size in sizes[array.ndim :]))
    for shape in candidates:
        if len(shape) == len(sizes) and all(
            size in (None, actual) for size, actual in zip(sizes, shape, strict=True)
        ):
            return array.reshape(shape)
    shown = [str(d.dim_param or "?" if s is None else s) for d, s in zip(dims, sizes, strict=True)]
    raise InputError(
        f"{what} has the shape [{','.join(map(str, array.shape))}], "
        f"and the model takes [{','.join(shown)}]."
    )


def _conform_map(value: Any, kind: TypeProto.Map, what: str) -> dict[Any, Data]:
    if not isinstance(value, Mapping):
        raise InputError(f"{what} is a map. Give a dict.")
    key_type = str if element_type(kind.key_type) is STRING else int
    inner = TypeProto()
    inner.CopyFrom(kind.value_type)
    if inner.HasField("tensor_type"):
        inner.tensor_type.ClearField("shape")  # Exporters declare a map's scalars as [1].
    try:
        return {key_type(key): _conform(item, inner, what) for key, item in value.items()}
    except (ValueError, TypeError):
        raise InputError(f"the keys of {what} must be integers.") from None


def _cast(value: Any, dtype: DType, what: str) -> Data:
    """Change a value's type where that loses nothing but a float's last digits."""
    if isinstance(value, np.ndarray) and value.dtype == dtype.numpy and dtype is not STRING:
        return np.asarray(value)
    try:
        # Python's own numbers stay objects, for numpy would round a list of large integers.
        array = np.array(value, object) if isinstance(value, list | tuple) else np.asarray(value)
        if dtype is STRING:
            texts = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
            if not all(isinstance(item, str) for item in texts):
                raise ValueError
            return np.array(list(map(str, texts)), object).reshape(array.shape)
        if array.dtype.kind == "V" and array.dtype.type is np.void:
            # numpy saves bfloat16 and the like as bytes of no type.
            return array.view(dtype.numpy).reshape(array.shape)
        if array.dtype.kind in "OUS":
            numbers = list(map(_number, array.flat))
            whole = dtype.is_integer and all(isinstance(number, int) for number in numbers)
            array = np.array(numbers, object if whole else None).reshape(array.shape)
        return _cast_numbers(array, dtype, what)
    except KeyError as error:
        raise InputError(f"{what} holds {error}, which is not a number.") from None
    except (ValueError, TypeError, OverflowError, RuntimeError):
        raise InputError(f"{what} is not a rectangular array of {dtype} values.") from None


def _number(item: Any) -> Any:
    if isinstance(item, str):
        return _SPECIAL[item.lower().replace("infinity", "inf")]
    if item is None:
        raise KeyError(item)
    if np.ndim(item):
        raise ValueError
    return item


def _cast_numbers(array: Data, dtype: DType, what: str) -> Data:
    if array.dtype.kind == "c" and dtype.kind is not Kind.COMPLEX:
        raise ValueError
    with np.errstate(all="ignore"):
        if dtype.kind is Kind.COMPLEX:
            return array.astype(dtype.numpy)
        wide = array.astype(np.float64)
        if dtype.is_float:
            cast = wide.astype(dtype.numpy)
            lost = np.isfinite(wide) & ~np.isfinite(cast.astype(np.float64))
        else:
            exact = array if array.dtype.kind in "iuO" else wide
            lost = (wide != np.floor(wide)) | (exact < dtype.lowest) | (exact >= dtype.highest + 1)
            cast = np.where(lost, 0, exact).astype(dtype.storage).astype(dtype.numpy)
    if np.any(lost):
        raise InputError(f"{what} holds {array[lost].flat[0]}, which its type {dtype} cannot hold.")
    return cast

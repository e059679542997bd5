"""Stored tensors: their element types, their sizes, and where external data lies."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from onnx_assay.core.dtypes import STRING, Data, DType, Kind, dtype_of
from onnx_assay.core.errors import ModelError

_ELEMENT_TYPES = {
    int(code): dtype_of(helper.tensor_dtype_to_np_dtype(code))
    for code in helper.get_all_tensor_dtypes()
}
_CODES = {dtype: code for code, dtype in _ELEMENT_TYPES.items()}


def element_type(code: int) -> DType:
    if code not in _ELEMENT_TYPES:
        raise ModelError(f"{code} is not one of ONNX's element types.")
    return _ELEMENT_TYPES[code]


def onnx_type(dtype: DType) -> int:
    return _CODES[dtype]


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def stored_bytes(tensor: TensorProto) -> int:
    """The size of a tensor's data in the packed form that files use."""
    return (math.prod(tensor.dims) * element_type(tensor.data_type).bits + 7) // 8


@dataclass(frozen=True)
class Extent:
    file: Path
    offset: int
    length: int


def location_of(tensor: TensorProto) -> str:
    return {entry.key: entry.value for entry in tensor.external_data}.get("location", "")


def locate(tensor: TensorProto, folder: Path | None) -> Extent:
    """Where a tensor's external data lies. It must be whole, and inside the model's folder."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    subject = f"tensor {tensor.name!r} keeps its data in {location!r}"
    if folder is None:
        raise ModelError(f"{subject}, and a model in memory has no folder. Give the model's path.")
    try:
        file = Path(os.path.realpath(folder / location))
        offset = int(entries.get("offset") or 0)
        length = int(entries.get("length") or stored_bytes(tensor))
    except (ValueError, TypeError):
        raise ModelError(f"{subject}, with a malformed location, offset or length.") from None
    if Path(location).is_absolute() or not _belongs(file, Path(os.path.realpath(folder))):
        raise ModelError(f"{subject}, which is outside the model's folder.")
    if not os.access(file, os.R_OK) or not file.is_file():
        raise ModelError(f"{subject}, which is missing. Put that file in {folder}.")
    if offset < 0 or length != stored_bytes(tensor) or element_type(tensor.data_type) is STRING:
        raise ModelError(
            f"{subject}, and {length} bytes at {offset} do not fit its type and shape."
        )
    if (size := file.stat().st_size) < offset + length:
        raise ModelError(
            f"{subject}, which has {size} bytes and should have at least {offset + length}. "
            "It is cut short, or is a Git LFS pointer."
        )
    return Extent(file, offset, length)


def _belongs(file: Path, folder: Path) -> bool:
    # Hugging Face's cache links each file under `snapshots` to one in the `blobs` beside it.
    blobs = (parent.with_name("blobs") for parent in folder.parents if parent.name == "snapshots")
    return file.is_relative_to(folder) or file.parent in blobs


def check_tensor(tensor: TensorProto, folder: Path | None) -> None:
    """Refuse a tensor whose data does not fit its type and shape."""
    dtype = element_type(tensor.data_type)
    if any(size < 0 for size in tensor.dims):
        raise ModelError(f"tensor {tensor.name!r} has a negative size: {list(tensor.dims)}.")
    if is_external(tensor):
        locate(tensor, folder)
        return
    if tensor.HasField("raw_data") and dtype is not STRING:
        unit, held, needed = "bytes", len(tensor.raw_data), stored_bytes(tensor)
    else:
        unit, held = "values", len(getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type)))
        needed = math.prod(tensor.dims) * (2 if dtype.kind is Kind.COMPLEX else 1)
        if dtype.bits in (2, 4):
            # Writers disagree on whether these are packed, and ONNX's own parser does not pack.
            needed = held if held == needed else stored_bytes(tensor)
    if held != needed:
        raise ModelError(
            f"tensor {tensor.name!r} of type {dtype}{list(tensor.dims)} should hold {needed} "
            f"{unit} and holds {held}."
        )


def decode(tensor: TensorProto, external: Data | None = None) -> Data:
    """A tensor as an array. `external` is its bytes, if it does not hold them itself."""
    dtype = element_type(tensor.data_type)
    try:
        if dtype is STRING:
            texts = [item.decode() for item in tensor.string_data]
            return np.array(texts, dtype=object).reshape(tensor.dims)
        is_raw = tensor.HasField("raw_data") and not tensor.HasField("segment")
        if dtype.bits >= 8 and (external is not None or is_raw):
            raw = np.frombuffer(tensor.raw_data, np.uint8) if external is None else external
            return raw.view(dtype.numpy).reshape(tensor.dims[:])
        if external is not None:
            tensor = TensorProto(
                data_type=tensor.data_type, dims=tensor.dims, raw_data=external.tobytes()
            )
        elif dtype.bits in (2, 4) and len(tensor.int32_data) == math.prod(tensor.dims) > 1:
            codes = np.array(tensor.int32_data) & (2**dtype.bits - 1)
            return np.asarray(codes, np.uint8).view(dtype.numpy).reshape(tensor.dims)
        return numpy_helper.to_array(tensor)
    except ValueError as error:
        raise ModelError(f"tensor {tensor.name!r} cannot be read: {error}") from None

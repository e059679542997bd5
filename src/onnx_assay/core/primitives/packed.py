"""A product with weights of a few bits, which are never all unpacked at once."""

from collections.abc import Iterator

import numpy as np

from onnx_assay.core.dtypes import UINT8, Data
from onnx_assay.core.primitive import Inferred, Primitive
from onnx_assay.core.primitives.shapes import common_dtype
from onnx_assay.core.reading import require
from onnx_assay.core.rounding import Summed
from onnx_assay.core.sizes import same_shape
from onnx_assay.core.tensor import Tensor

_AT_ONCE = 2**17  # Weights. As doubles they stay in the processor's cache.
_FEW_ROWS = 4  # Up to here it is cheaper to scale each block's sum than its weights.


def _inferred(a: Tensor, scales: Tensor, zeros: Tensor, codes: Tensor, *, bits: int) -> Inferred:
    require(
        codes.dtype is UINT8 and codes.rank == 3 and a.rank == 2,
        lambda: f"cannot multiply {a} by the packed weights {codes}",
    )
    columns, blocks, octets = codes.shape
    require(
        (a.shape[1] == blocks * octets * (8 // bits))
        & same_shape(scales.shape, (columns, blocks))
        & (not zeros.rank or same_shape(zeros.shape, scales.shape)),
        lambda: f"{a}, the scales {scales} and the zero points {zeros} do not fit {codes}",
    )
    return common_dtype([a, scales]), (a.shape[0], columns)


def _unpacked(octets: Data, bits: int) -> Data:
    """A byte for each code, the lowest bits first."""
    if bits == 8:
        return octets
    # Spreading each byte over a wider word is several times as fast as interleaving its parts.
    if bits == 4:
        wide = octets.astype("<u2", order="C")
        wide |= wide << 4
        wide &= 0x0F0F
    else:
        wide = octets.astype("<u4", order="C")
        wide |= wide << 12
        wide |= wide << 6
        wide &= 0x03030303
    return wide.view(np.uint8)


def _levels(zeros: Data, codes: Data, bits: int, dtype: np.dtype[np.generic]) -> Data:
    """Codes less their zero points, as [columns, blocks, block size]."""
    levels, zeros = _unpacked(codes, bits), zeros[..., None]
    if zeros.dtype.kind == "f" or bits == 8:
        return np.subtract(levels, zeros, dtype=dtype)
    levels -= zeros
    return levels.view(np.int8).astype(dtype)


def _product(a: Data, scales: Data, zeros: Data, codes: Data, *, bits: int) -> Data:
    (rows, depth), (columns, blocks, _) = a.shape, codes.shape
    y = np.zeros((rows, columns), np.result_type(a, scales))
    if not y.size or not depth:
        return y
    by_block = np.ascontiguousarray(a.reshape(rows, blocks, -1).transpose(1, 2, 0), y.dtype)
    stride = max(1, _AT_ONCE // depth)
    for start in range(0, columns, stride):
        part = slice(start, start + stride)
        levels = _levels(zeros[part] if zeros.ndim else zeros, codes[part], bits, y.dtype)
        if rows <= _FEW_ROWS:
            sums = levels.transpose(1, 0, 2) @ by_block
            y[:, part] = (scales[part, None] @ sums.transpose(1, 0, 2))[:, 0].T
        else:
            levels *= scales[part, :, None]
            y[:, part] = a @ levels.reshape(-1, depth).T
    return y


def _terms(a: Data, scales: Data, zeros: Data, codes: Data, *, bits: int) -> Iterator[Data]:
    zeros = np.broadcast_to(zeros, scales.shape)
    for block, inputs in enumerate(np.split(a.T, codes.shape[1]) if a.size else ()):
        weights = _levels(zeros[:, block], codes[:, block], bits, a.dtype) * scales[:, block, None]
        for column, row in zip(inputs, weights.T, strict=True):
            yield (column[:, None] * row)[None]


def _squares(a: Data, scales: Data, zeros: Data, codes: Data, *, bits: int) -> Data:
    """Kernels sum the codes and take the zero point off later, so no term counts as small."""
    if not a.size:
        return np.zeros((len(a), len(codes)), a.dtype)
    zeros = zeros.astype(scales.dtype)
    reach = scales * np.maximum(zeros, 2**bits - zeros)
    return np.asarray(np.square(a).reshape(len(a), codes.shape[1], -1).sum(2) @ np.square(reach).T)


_DOT_PACKED = Primitive(
    "dot_packed",
    _inferred,
    _product,
    Summed(lambda a, *others, bits: int(a.shape[1]), _terms, _squares),
)


def dot_packed(a: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor, bits: int) -> Tensor:
    """`a` [rows, depth] times the transpose of `(codes − zeros) · scales`.

    `codes` is [columns, blocks, bytes], with 2, 4 or 8 bits each and the lowest bits first. There
    is a scale for each block, and a zero point for each or one for all, as a code or as a float.
    """
    return _DOT_PACKED(a, scales, zeros, codes, bits=bits)

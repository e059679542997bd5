"""Functions that would be slow or unstable if they were made of the other primitives."""

import math
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.primitive import Inferred, Primitive
from onnx_assay.core.reading import require
from onnx_assay.core.rounding import Approximate
from onnx_assay.core.tensor import Tensor


def _unchanged(x: Tensor, **_: Any) -> Inferred:
    return x.dtype, x.shape


def _squares(x: Tensor) -> Inferred:
    require(
        x.rank >= 2 and x.shape[-1] == x.shape[-2], lambda: f"{x} does not hold square matrices"
    )
    return x.dtype, x.shape[:-2]


def _fourier(x: Data) -> Data:
    spectrum = np.fft.fft(x[..., 0] + 1j * x[..., 1])
    return np.stack([spectrum.real, spectrum.imag], -1).astype(x.dtype, copy=False)


def _probit(x: Data) -> Any:
    from scipy.special import ndtri  # A fifth of a second to import.

    return ndtri(x)


determinant = Primitive("determinant", _squares, np.linalg.det, Approximate(1), silent_on_nan=True)
"""A rule that uses it states what elimination loses."""
fourier = Primitive("fourier", _unchanged, _fourier, Approximate(1), silent_on_nan=True)
"""The forward transform of [..., length, 2], whose last axis holds real and imaginary parts."""
probit = Primitive("probit", _unchanged, _probit, Approximate(2, absolute=4), elementwise=True)
running_log_sum = Primitive(
    "running_log_sum",
    _unchanged,
    lambda x, *, axis: np.logaddexp.accumulate(x, axis),
    Approximate(lambda x, *, axis: math.sqrt(x.shape[axis]), absolute=2),
)
"""`log(running_sum(exp(x)))` along an axis counted from the front."""

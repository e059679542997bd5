"""The elements of generated tensors: small and varied, or at the edges of their type."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from onnx_assay.core import dtypes
from onnx_assay.core.dtypes import Data, DType

Style: TypeAlias = Literal[
    "quarters", "normal", "small", "large", "positive", "unit", "above one", "sparse"
]

STYLES: tuple[Style, ...] = (
    *("quarters", "quarters", "quarters", "normal", "normal", "normal", "normal"),
    *("small", "large", "positive", "positive", "unit", "above one"),
)
TYPE_WEIGHTS = {
    dtypes.FLOAT32: 60.0,
    dtypes.FLOAT64: 6.0,
    dtypes.FLOAT16: 6.0,
    dtypes.INT64: 8.0,
    dtypes.INT32: 7.0,
    dtypes.BOOL: 2.0,
    dtypes.UINT8: 2.0,
    dtypes.INT8: 2.0,
    dtypes.INT16: 0.5,
    dtypes.UINT16: 0.3,
    dtypes.UINT32: 0.4,
    dtypes.UINT64: 0.3,
    dtypes.BFLOAT16: 0.4,
    dtypes.STRING: 0.01,
}
_WORDS = np.array(["a", "b", "ab", "a b", "The cat", "sat on it"], object)


def elements(source: np.random.Generator, shape: Sequence[int], dtype: DType, style: Style) -> Data:
    """Quarters bring ties and exact steps, and small numbers bring out an epsilon."""
    drawn: Data
    if dtype is dtypes.STRING:
        drawn = _WORDS[source.integers(0, len(_WORDS), shape)]
    elif dtype is dtypes.BOOL:
        drawn = np.asarray(source.random(shape)) < 0.5
    elif dtype.is_integer:
        low, high = {"positive": (1, 6), "above one": (2, 9), "large": (-120, 250)}.get(
            style, (-6, 7)
        )
        drawn = source.integers(max(low, int(dtype.lowest)), min(high, int(dtype.highest)), shape)
    elif style == "quarters":
        drawn = source.integers(-16, 17, shape) / 4
    elif style == "sparse":
        drawn = source.integers(-16, 17, shape) / 4 * (source.random(shape) < 0.4)
    elif style in ("positive", "unit", "above one"):
        least, most = {"positive": (0.2, 3), "unit": (-0.95, 0.95), "above one": (1.1, 5)}[style]
        drawn = source.uniform(least, most, shape).round(2)
    else:
        scale = {"normal": 1.5, "small": 0.01, "large": 12}[style]
        drawn = source.standard_normal(shape).round(3) * scale
    return np.asarray(drawn, dtype.numpy)


def with_edges(source: np.random.Generator, data: Data, dtype: DType, share: float) -> Data:
    """This share of the elements becomes one of two values that code tends to forget."""
    if dtype.is_float:
        edges = [np.nan, np.inf, -np.inf, 0.0]
    elif dtype.is_integer:
        edges = [int(dtype.lowest), int(dtype.highest), -1 if dtype.lowest else 1]
    else:
        return data
    chosen = source.choice(source.choice(np.array(edges, dtype.numpy), 2), data.shape)
    return np.where(source.random(data.shape) < share, chosen, data)

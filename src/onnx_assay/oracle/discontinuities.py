"""Lanes for a step in a function: pushed far enough to cross any jump that noise could."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.tensor import Array
from onnx_assay.oracle.lanes import Noise, Noisy, spread, stored
from onnx_assay.oracle.policy import PUSH, Stage


def reach_of(tensor: Array, stage: Stage) -> Data:
    """How far noise may move each element. It is not finite where a lane is not."""
    if not isinstance(tensor, Noisy):
        return np.zeros(())
    sigma = spread(tensor.data, tensor.lanes, stage, loose=False) if tensor.lanes else 0.0
    if tensor.error is not None:
        sigma = np.maximum(sigma, tensor.error) if tensor.drawn else sigma + tensor.error
    return np.asarray(PUSH * sigma)


def pushed(
    tensor: Array, reach: Data, own: Sequence[Data], first: Data | float, noise: Noise
) -> list[Data]:
    """Lanes in opposite pairs. The first pair goes the way of `first`, the others at random."""
    lanes, unbounded = [], ~np.isfinite(reach)
    for index in range(0, len(own), 2):
        direction = np.sign(noise.normal(tensor.data.shape)) if index else first
        step = reach * direction
        lanes += [tensor.data + step, tensor.data - step]
    if unbounded.any():
        lanes = [np.where(unbounded, kept, lane) for kept, lane in zip(own, lanes, strict=True)]
    return [np.asarray(lane, tensor.dtype.storage) for lane in lanes]


def first_direction(
    tensor: Array, position: int, at: str, parameters: Mapping[str, Any]
) -> Data | float:
    """Two operands go opposite ways, and so do neighbours in a ranking."""
    if at != "order":
        return -1.0 if position % 2 else 1.0
    axis = parameters["axis"]
    ranks = np.argsort(np.argsort(tensor.data, axis, kind="stable"), axis, kind="stable")
    return np.asarray(1.0 - 2 * (ranks % 2))


def met(a: Array, b: Array, reach: Data, lanes: list[list[Data]]) -> None:
    """Make the two operands of the first lane equal wherever noise could."""
    near = np.abs(a.data - b.data) <= reach
    lanes[0][0] = np.where(near, stored(b), lanes[0][0])
    lanes[1][0] = np.where(near, stored(b), lanes[1][0])

"""Operators that resample images, and those on signals."""

import numpy as np

from onnx_assay.core.dtypes import FLOAT32
from onnx_assay.fuzz.generation.draft import Draft, Named
from onnx_assay.fuzz.generation.proposals import several
from onnx_assay.fuzz.generation.recipes.registry import FLOATS, Proposal, recipe

_EXPORTED = (
    *[("nearest", "asymmetric")] * 2,
    ("linear", "half_pixel"),
    ("linear", "align_corners"),
)


@recipe("Resize", ranks=(2, 4, 4, 4), dtypes=FLOATS)
def resize(draft: Draft, x: Named) -> Proposal:
    return resizing(draft, x, as_exported=draft.chance(0.4))


def resizing(draft: Draft, x: Named, *, as_exported: bool) -> Proposal:
    """Exporters write few of the combinations, with whole factors. Those have fast kernels."""
    order = list(range(x.rank))
    named_axes = draft.opset >= 18 and draft.chance(0.5)
    if named_axes:
        order = draft.pick(order[:-2], order[:-2], []) + draft.random.sample(order[-2:], 2)
    kept = [x.shape[along] for along in order[:-2]]
    # Before opset 13, the operands that are not used are empty and cannot be left out.
    nothing = draft.constant([], FLOAT32) if draft.opset < 13 else None
    common: Proposal = {"roi": nothing, "axes": order if named_axes else None}
    common |= dict.fromkeys(("extrapolation_value", "exclude_outside", "antialias"))
    factors = [draft.pick(0.5, 1.0, 1.5, 2.0, 2.0, 3.0) for _ in range(2)]
    sizes = several(draft, 2, 1, 2, 3, 4, 6, 7)
    if as_exported:
        factors = list(map(float, several(draft, 2, 1, 2, 3)))
        sizes = [x.shape[along] * int(n) for along, n in zip(order[-2:], factors, strict=True)]
        mode, mapping = draft.pick(*_EXPORTED)
        common |= {"mode": mode, "coordinate_transformation_mode": mapping, "nearest_mode": "floor"}
    if draft.opset >= 11 and draft.chance(0.4):
        return common | {"scales": nothing, "sizes": [*kept, *sizes]}
    scales = [1.0] * len(kept) + factors
    return common | {"scales": scales, "sizes": None, "keep_aspect_ratio_policy": None}


@recipe("Upsample", ranks=(4,), dtypes=FLOATS)
def upsample(draft: Draft, x: Named) -> Proposal:
    return {"scales": [1.0, 1.0, *map(float, several(draft, 2, 1, 2, 3))]}


@recipe("GridSample", ranks=(4,), dtypes=FLOATS)
def grid_sample(draft: Draft, x: Named) -> Proposal:
    shape = (x.shape[0], *several(draft, 2, 1, 2, 3), 2)
    return {"grid": draft.operand(shape, x.dtype, draft.pick("unit", "normal"))}


@recipe("AffineGrid")
def affine_grid(draft: Draft, x: Named) -> Proposal:
    batch, space = draft.between(1, 2), draft.pick(2, 2, 3)
    theta = draft.operand((batch, space, space + 1), x.dtype)
    return {"operands": [theta, [batch, 1, *several(draft, space, 2, 3, 4)]]}


def _boxes(draft: Draft, count: int, highest: float) -> np.ndarray:
    corners = draft.numbers.uniform(0, highest, (count, 2, 2)).round(2)
    return np.sort(corners, axis=1).reshape(count, 4)


@recipe("RoiAlign", ranks=(4,))
def roi_align(draft: Draft, x: Named) -> Proposal:
    count = draft.between(1, 2)
    boxes = draft.given(_boxes(draft, count, min(x.shape[2:])), x.dtype)
    images = draft.numbers.integers(0, max(x.shape[0], 1), count)
    sizes = {name: draft.between(1, 3) for name in ("output_height", "output_width")}
    return {"operands": [x, boxes, images], "spatial_scale": draft.pick(None, 0.5), **sizes}


@recipe("NonMaxSuppression")
def non_max_suppression(draft: Draft, x: Named) -> Proposal:
    count = draft.between(2, 5)
    boxes = draft.given(_boxes(draft, count, 4)[None], FLOAT32)
    scores = draft.input((1, draft.between(1, 2), count), FLOAT32, "normal")
    bounds = [[draft.between(1, 4)], [draft.pick(0.1, 0.5)], draft.pick(None, [0.0])]
    return {"operands": [boxes, scores, *bounds]}


@recipe("BlackmanWindow", "HammingWindow", "HannWindow")
def window(draft: Draft, x: Named) -> Proposal:
    return {"operands": [draft.given(draft.between(2, 8))], "output_datatype": None}


@recipe("DFT", ranks=(2, 3))
def dft(draft: Draft, x: Named) -> Proposal:
    signal = draft.operand((*x.shape, draft.pick(1, 2)), x.dtype)
    length = draft.between(2, 6) if draft.chance(0.3) else None
    return {"input": signal, "dft_length": length, "axis": draft.between(1, x.rank - 1)}


@recipe("STFT")
def stft(draft: Draft, x: Named) -> Proposal:
    length = draft.between(2, 4)
    signal = draft.input((draft.between(1, 2), draft.between(4, 9), 1), x.dtype)
    weights = draft.pick(None, draft.weights([length], x.dtype))
    return {"operands": [signal, draft.between(1, 3), weights, length]}

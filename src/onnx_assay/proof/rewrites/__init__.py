"""The passes. Each is one function, whose docstring is its identity and its side conditions."""

from onnx_assay.proof.rewrites import layout, pointwise, scaling, sinking

__all__ = ["layout", "pointwise", "scaling", "sinking"]

"""A report as terminal text, JUnit or HTML."""

from onnx_assay.render.terminal import plain_text, print_report

__all__ = ["plain_text", "print_report"]

"""The command line: argument handling only.

Commands import what they need when they run, so that `--help` does not wait for onnx.
"""

from onnx_assay.cli.main import main

__all__ = ["main"]

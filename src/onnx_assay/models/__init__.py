"""ONNX models and their values: reading, validating, inlining and writing them.

Everything works on plain protos. A value is an array, a list for a sequence, a dict for a map, or
None for an empty optional.
"""

from onnx_assay.models.conforming import conform_element, conform_inputs
from onnx_assay.models.conversion import standalone
from onnx_assay.models.files import refuse_overwrite, staged, write_atomically
from onnx_assay.models.graphs import (
    all_graphs,
    all_nodes,
    captured_names,
    node_label,
    origin,
    subgraphs,
)
from onnx_assay.models.inlining import Names, inline_functions, instantiate
from onnx_assay.models.model import Model, node_opset
from onnx_assay.models.reading import Source, load, read
from onnx_assay.models.saving import save
from onnx_assay.models.tensors import element_type, onnx_type
from onnx_assay.models.validation import dropped_functions, validate
from onnx_assay.models.values import read_inputs, write_outputs, write_test_data_set

__all__ = [
    "Model",
    "Names",
    "Source",
    "all_graphs",
    "all_nodes",
    "captured_names",
    "conform_element",
    "conform_inputs",
    "dropped_functions",
    "element_type",
    "inline_functions",
    "instantiate",
    "load",
    "node_label",
    "node_opset",
    "onnx_type",
    "origin",
    "read",
    "read_inputs",
    "refuse_overwrite",
    "save",
    "staged",
    "standalone",
    "subgraphs",
    "validate",
    "write_atomically",
    "write_outputs",
    "write_test_data_set",
]

"""OpenVINO on the CPU, held to float32 where it would choose less."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from . import About, by_name, in_order

ABOUT = About(
    "openvino",
    "runtime",
    module="openvino",
    distribution="openvino",
    extra="openvino",
    takes="path",
    unsupported=(
        r"No conversion rule found|[Nn]ot supported|[Uu]nsupported|doesn't support"
        r"|must be static|requires static|element type must be f32"
    ),
)


@cache
def _core() -> Any:
    import openvino

    return openvino.Core()


def load(path: str, off: Sequence[str]) -> Callable[[Any], Any]:
    import onnx

    graph = onnx.load(path, "protobuf", load_external_data=False).graph
    settings = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    compiled = _core().compile_model(_core().read_model(path), "CPU", settings)
    request = compiled.create_infer_request()

    def run(inputs: dict[str, Any]) -> dict[str, Any]:
        given = in_order(inputs, graph)
        # It may rename an input, and it may drop one that nothing reads.
        for index, port in enumerate(compiled.inputs):
            name = next((name for name in port.names if name in given), list(given)[index])
            request.set_input_tensor(index, _to_tensor(given[name]))
        request.infer()
        tensors = map(request.get_output_tensor, range(len(compiled.outputs)))
        return by_name(list(map(_from_tensor, tensors)), graph)

    return run


def _to_tensor(array: Any) -> Any:
    import openvino

    if array.dtype.name == "bfloat16":
        tensor = openvino.Tensor(openvino.Type.bf16, array.shape)
        tensor.data.view(np.uint16)[...] = array.view(np.uint16)
        return tensor
    if array.dtype.type.__module__ != "numpy":
        raise NotImplementedError(f"its Python interface takes no {array.dtype} array")
    return openvino.Tensor(array.astype(str) if array.dtype == object else array.copy())


def _from_tensor(tensor: Any) -> Any:
    import ml_dtypes

    kind = tensor.element_type.get_type_name()
    if kind == "string":
        return tensor.str_data.astype(object)
    if kind == "bf16":
        return tensor.data.view(ml_dtypes.bfloat16).copy()
    if kind.startswith("f8") or (tensor.element_type.bitwidth < 8 and kind != "boolean"):
        raise NotImplementedError(f"its Python interface returns no {kind} array")
    return tensor.data.copy()

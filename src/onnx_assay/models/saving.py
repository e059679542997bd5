"""Writing a model."""

import os
from pathlib import Path

import onnx
from onnx import ModelProto, TensorProto

from onnx_assay.core.errors import OptionError
from onnx_assay.models.files import refuse_overwrite, staged
from onnx_assay.models.graphs import all_tensors
from onnx_assay.models.model import Model
from onnx_assay.models.reading import file_format
from onnx_assay.models.tensors import is_external, stored_bytes

# Half of what a protobuf can hold, so that no model near that bound is tried in one piece.
_LARGEST_WHOLE = 2**30
# Tools read small tensors to infer shapes, and only find them in the model's own file.
_LARGEST_KEPT = 1024
_PAGE = 4096


def save(model: Model | ModelProto, path: str | os.PathLike[str]) -> None:
    """Write a model in the form that the suffix names. Over 1 GB, weights go in `<path>.data`."""
    model = model if isinstance(model, Model) else Model(model)
    path, form = Path(path), file_format(Path(path))
    large = sum(map(stored_bytes, all_tensors(model.proto))) > _LARGEST_WHOLE
    refuse_overwrite(path, [model])
    if large:
        if form != "protobuf":
            raise OptionError(f"{model.label} is too large for text. Write it to a .onnx file.")
        refuse_overwrite(f"{path}.data", [model])
    with staged(path) as draft:
        data = draft.with_name(f"{draft.name}.data")
        proto = _move_weights(model, data) if large else model.whole()
        if form == "onnxtxt":
            draft.write_text(onnx.printer.to_text(proto), encoding="utf-8")
        else:
            draft.write_bytes(onnx.serialization.registry.get(form).serialize_proto(proto))


def _move_weights(model: Model, data: Path) -> ModelProto:
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    with data.open("wb") as file:
        for tensor in all_tensors(proto):
            if not is_external(tensor) and len(tensor.raw_data) <= _LARGEST_KEPT:
                continue
            content = model.external_bytes(tensor).data if is_external(tensor) else tensor.raw_data
            file.write(bytes(-file.tell() % _PAGE))
            entries = {"location": data.name, "offset": file.tell(), "length": len(content)}
            file.write(content)
            tensor.ClearField("raw_data")
            tensor.ClearField("external_data")
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in entries.items():
                tensor.external_data.add(key=key, value=str(value))
    return proto

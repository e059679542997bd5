"""The module and the line of Python that an exporter says a node came from."""

import re
from dataclasses import dataclass

from onnx import NodeProto

from onnx_assay.models.graphs import metadata

_FRAME = re.compile(r'File "(.+)", line (\d{1,9}), in .*(?:\n {4}(.*))?')
_IN_TORCH = re.compile(r"[/\\]torch[/\\]|^<")


@dataclass(frozen=True)
class SourceLine:
    module: str | None = None
    """Its path from the model's root, as in `encoder.layer.3.output`."""
    file: str | None = None
    line: int | None = None
    text: str | None = None

    def __str__(self) -> str:
        place = self.file and f"{self.file}:{self.line}"
        return " at ".join(filter(None, [self.module, place]))


def source_of(node: NodeProto) -> SourceLine | None:
    """From the metadata of `torch.onnx.export`. The line is the innermost outside torch itself."""
    # The first scope is the root, and the last is the operator's own.
    scopes = re.findall(r"'([^']*)'", metadata(node, "pkg.torch.onnx.name_scopes") or "")[1:-1]
    frames = _FRAME.findall(metadata(node, "pkg.torch.onnx.stack_trace") or "")
    own = [frame for frame in frames if not _IN_TORCH.search(frame[0])] or frames
    module = scopes[-1] if scopes else None
    if own:
        file, line, text = own[-1]
        return SourceLine(module, file, int(line), text.strip() or None)
    return SourceLine(module) if module else None

"""A program as text, one instruction a line."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from onnx_assay.core.dtypes import STRING, DType
from onnx_assay.core.instructions import Instruction, Literal, Region, Sizes, Untyped, needed
from onnx_assay.core.sizes import shape_text

_SHOWN = 16  # Elements. A larger constant is shown by a digest of them.
_CHUNK = 2**20


def program_text(
    inputs: tuple[Instruction, ...],
    outputs: tuple[Instruction, ...],
    region: Region,
    describe: Callable[[Any], str],
) -> str:
    printer = _Printer(describe)
    printer.block("program", inputs, outputs, region, "")
    return "\n".join(printer.lines)


class _Printer:
    def __init__(self, describe: Callable[[Any], str]) -> None:
        self.lines: list[str] = []
        self._describe = describe
        self._names: dict[Instruction, str] = {}
        self._taken: set[str] = set()
        self._count = 0

    def block(
        self,
        title: str,
        arguments: Sequence[Instruction],
        outputs: Sequence[Instruction],
        region: Region,
        indent: str,
    ) -> None:
        signature = ", ".join(f"{self._define(item)}: {item!r}" for item in arguments)
        self.lines.append(f"{indent}{title}({signature}) {{")
        for item in needed(
            outputs, lambda item: item.region is None or region in item.region.chain
        ):
            if item.name == "block" and item.region is region:
                inner = item.parameters["region"]
                title = f"{self._define(item)} = block"
                self.block(title, inner.arguments, item.operands, inner, indent + "  ")
            elif item.region is region and item.name not in ("input", "argument"):
                self.lines.append(f"{indent}  {self._line(item)}")
        self.lines.append(f"{indent}  return {', '.join(map(self._operand, outputs))}".rstrip())
        self.lines.append(f"{indent}}}")

    def _define(self, item: Instruction) -> str:
        if item.name == "input":
            name = "%" + re.sub(r"\W|^(?=\d)", "_", item.parameters["name"], flags=re.ASCII)
            while name in self._taken:
                name += "_"
            self._taken.add(name)
        else:
            name = f"%{self._count}"
            self._count += 1
        self._names[item] = name
        return name

    def _line(self, item: Instruction) -> str:
        arguments = [self._operand(operand) for operand in item.operands]
        arguments += [f"{key}={parameter_text(value)}" for key, value in item.parameters.items()]
        kind = "" if isinstance(item, Untyped) else f": {item!r}"
        line = f"{self._define(item)}{kind} = {item.name}({', '.join(arguments)})"
        if item.origin is None:
            return line
        return f"{line}  # {' '.join(self._describe(item.origin).split())}"

    def _operand(self, item: Instruction) -> str:
        if item not in self._names:
            self._names[item] = _inline(item)
        return self._names[item]


def _inline(item: Instruction) -> str:
    kind = repr(item) if item.shape else str(item.dtype)
    if isinstance(item, Sizes):
        return f"{kind}{{{', '.join(map(str, item.elements.flat))}}}"
    data = cast(Literal, item).read().data
    if data.size <= _SHOWN:
        return f"{kind}{{{', '.join(number_text(value, item.dtype) for value in data.flat)}}}"
    digest = hashlib.sha256()
    for start in range(0, data.size, _CHUNK):
        chunk = data.flat[start : start + _CHUNK]
        if item.dtype is STRING:
            digest.update(json.dumps(chunk.tolist()).encode())
        else:
            digest.update(chunk.astype(item.dtype.storage).tobytes())
    return f'{kind}{{digest="{digest.hexdigest()[:16]}"}}'


def number_text(value: Any, dtype: DType) -> str:
    """The shortest text that tells an element from the others of its type."""
    if dtype is STRING:
        return json.dumps(value)
    if not dtype.is_float:
        return str(np.asarray(value).astype(dtype.storage))
    with np.errstate(over="ignore"):
        stored = dtype.storage.type(value)
    text = str(stored if math.isfinite(stored) else float(value))
    return re.sub(r"e\+?(-?)0*(?=\d)", r"e\1", text).removesuffix(".0")


def parameter_text(value: Any) -> str:
    if isinstance(value, tuple):
        return shape_text(map(parameter_text, value))
    if isinstance(value, bytes):
        return f'"{hashlib.sha256(value).hexdigest()[:16]}"'
    return json.dumps(value) if isinstance(value, str) else str(value)

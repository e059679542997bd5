"""Any program that reads one model file and writes another. No shell is involved."""

import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import About

ABOUT = About("cmd", "transform", module="onnx", options={"command": ()}, variant="command")

_LARGEST_WHOLE = 2**30
_LAST_WORDS = 600


def transform(model: Any, off: Sequence[str], command: str) -> Any:
    import onnx

    with tempfile.TemporaryDirectory() as folder:
        # The program gets a copy, because it may write over its input.
        source, target = Path(folder, "in.onnx"), Path(folder, "out.onnx")
        size = sum(len(tensor.raw_data) for tensor in model.graph.initializer)
        onnx.save(model, source, save_as_external_data=size > _LARGEST_WHOLE)
        words = shlex.split(command)
        words = [word.replace("{in}", str(source)).replace("{out}", str(target)) for word in words]
        ended = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        said = ended.stdout[-_LAST_WORDS:].decode(errors="replace").strip()
        if ended.returncode < 0:
            raise ChildProcessError(f"{words[0]} was ended by signal {-ended.returncode}. {said}")
        if ended.returncode:
            raise RuntimeError(f"{words[0]} exited with status {ended.returncode}. {said}")
        if not target.is_file():
            raise RuntimeError(f"{words[0]} wrote nothing to {{out}}. {said}")
        return onnx.load(target)

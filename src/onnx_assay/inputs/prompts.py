"""A prompt's text as tokens."""

import os
from pathlib import Path

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.errors import OptionError
from onnx_assay.models import Model

_FILE = "tokenizer.json"


def tokens_of(text: str, model: Model, tokenizer: str | os.PathLike[str] | None) -> Data:
    """As a batch of one. `tokenizer` is a file, or a folder that holds one."""
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise OptionError("--prompt needs `pip install 'onnx-assay[tokenizers]'`.") from None
    path = _found(model) if tokenizer is None else Path(tokenizer)
    path = path / _FILE if path.is_dir() else path
    try:
        loaded = Tokenizer.from_str(path.read_text("utf-8-sig"))
    except Exception as error:  # The library raises nothing more specific.
        cause = error.strerror if isinstance(error, OSError) else error
        raise OptionError(f"cannot read the tokenizer {path}: {cause}.") from None
    loaded.no_truncation()
    loaded.no_padding()
    if not (ids := loaded.encode(text.encode(errors="replace").decode()).ids):
        raise OptionError("--prompt gives no tokens.")
    return np.array([ids], np.int64)


def _found(model: Model) -> Path:
    # A repository on a model hub keeps its ONNX files in a folder called `onnx`.
    folders = [model.folder] if model.folder else []
    folders += [folder.parent for folder in folders if folder.name == "onnx"]
    for folder in folders:
        if (folder / _FILE).is_file():
            return folder / _FILE
    raise OptionError(
        f"--prompt needs a tokenizer, and no {_FILE} lies beside the model. Give --tokenizer."
    )

"""ONNX Runtime's tokenizer, which scikit-learn's text pipelines are converted to."""

import re
from collections.abc import Sequence
from typing import Annotated

from onnx_assay.core.dtypes import STRING
from onnx_assay.core.errors import NoRuleError
from onnx_assay.core.primitives import constant, numbers, require, reshape
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import Attributes, Carried, Meaning
from onnx_assay.operators.operands import require_rank
from onnx_assay.operators.regexes import compiled, longest_match
from onnx_assay.operators.registry import operator
from onnx_assay.operators.rules.ort_fused import ORT

_START, _END = "\x02", "\x03"


def _matches(text: str, token: re.Pattern[str], least: int) -> list[str]:
    tokens, at = [], 0
    while at < len(text) and (span := longest_match(token, text, at)):
        start, end = span
        is_token = end - start >= least
        tokens += [text[start:end]] if is_token else []
        at = end if is_token else start + 1
    return tokens


def _between(text: str, separator: re.Pattern[str]) -> list[str]:
    pieces, at = [], 0
    while span := longest_match(separator, text, at):
        if span[0] == span[1]:  # The text does not say what that separates.
            raise NoRuleError(f"the rule does not handle an empty match of {separator.pattern!r}")
        pieces.append(text[at : span[0]])
        at = span[1]
    return [*pieces, text[at:]]


def _patterns(node: Attributes) -> Sequence[str]:
    return node.get("separators") or [node.get("tokenexp", "")]


@operator("Tokenizer", domain=ORT)
def tokenise(
    x: Annotated[Carried, Meaning(patterns=_patterns)],
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Tensor:
    require_rank(x, "the input", 1, 2)
    require(bool(separators) != bool(tokenexp), "it needs one of separators and tokenexp")
    require(mincharnum > 0, f"mincharnum must be positive, and is {mincharnum}")
    texts = list(numbers(x).flat)
    if not texts:
        return x
    if list(separators) == [""] or tokenexp == ".":
        require(mincharnum == 1, "single characters need mincharnum=1")
        rows = [list(text) for text in texts]
    elif tokenexp:
        token = compiled(tokenexp, texts)
        rows = [_matches(text, token, mincharnum) for text in texts]
    else:
        rows = [[text] for text in texts]
        for regex in (compiled(separator, texts) for separator in separators):
            pieces = ([piece for text in row for piece in _between(text, regex)] for row in rows)
            rows = [[piece for piece in row if len(piece) >= mincharnum] for row in pieces]
    if mark and any(rows):
        rows = [[_START, *row, _END] for row in rows]
    width = max(map(len, rows))
    padded = [row + [pad_value] * (width - len(row)) for row in rows]
    return reshape(constant(padded, STRING), (*x.shape, width))

"""RE2's regular expressions, as far as Python's can stand for them."""

import re
from collections.abc import Sequence

from onnx_assay.core.errors import NoRuleError
from onnx_assay.core.primitives import require

_ESCAPE_OR_CLASS = r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]"
# Look-arounds, back-references, atomic groups, possessive repeats and some flags.
_NOT_RE2 = re.compile(r"\\[1-9](?![0-7])|\\[ZuUN]|\(\?(?:[=!>#(]|<[=!]|P=|[ims]*[aLux])|[*+?]\+")
_FLAGS = re.compile(r"\(\?([ims]+)\)(.*)", re.DOTALL)


def compiled(pattern: str, texts: Sequence[str]) -> re.Pattern[str]:
    """Raises NoRuleError where the two libraries may differ on these texts."""
    for piece in re.finditer(f"({_NOT_RE2.pattern})|{_ESCAPE_OR_CLASS}", pattern, re.DOTALL):
        require(not piece[1], f"RE2 has no {piece[1]!r}, which the pattern {pattern!r} uses")
    unshared = NoRuleError(f"the rule does not handle the RE2 pattern {pattern!r}")
    if "[:" in pattern or "{," in pattern:  # Python reads these, and reads them otherwise.
        raise unshared
    try:
        # RE2's classes, such as \w, are ASCII, and its case folding is not.
        regex = re.compile(pattern, re.ASCII)
    except (re.error, OverflowError, RecursionError):
        raise unshared from None
    joined = "".join(texts)
    if (
        (re.search(r"\(\?[ms]*i", pattern) and not joined.isascii())
        or ("\v" in joined and r"\s" in pattern.lower())  # It is a space only to Python.
    ):
        raise unshared
    return regex


def longest_match(regex: re.Pattern[str], text: str, start: int) -> tuple[int, int] | None:
    """The span of the leftmost match, made as long as it can be.

    Python takes the first alternative that fits, so it is asked for one that leaves less behind.
    """
    if "$" in regex.pattern and text.endswith("\n"):  # Python's also matches before that.
        raise NoRuleError(f"the rule does not handle {regex.pattern!r} before a last line break")
    found = regex.search(text, start)
    if found is None:
        return None
    flagged = _FLAGS.fullmatch(regex.pattern)
    group = f"(?{flagged[1]}:{flagged[2]})" if flagged else f"(?:{regex.pattern})"
    start, end = found.span()
    while longer := re.compile(f"{group}(?!(?s:.){{{len(text) - end}}})", re.ASCII).match(
        text, start
    ):
        end = longer.end()
    return start, end

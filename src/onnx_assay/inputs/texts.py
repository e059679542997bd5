"""Strings for one input: what its nodes look for, and near misses of that."""

import re
import string
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

from numpy.random import Generator

from onnx_assay.inputs.patterns import is_readable, matching
from onnx_assay.inputs.roles import Use

_WORDS = ("the", "Quick", "fox", "a b", "", "12", "-0.5", "naïve", "DOG")
_DRAWS = 16  # For each pattern.
_EDITED = 3  # Matches of each pattern.
_CHARACTERS = string.printable + "éÉß٣中😀\u00a0"


def texts(use: Use, count: int, rng: Generator) -> list[str]:
    """Each kind of string comes once before any comes twice, so that a few show the most."""
    known = [mark for mark in use.landmarks if isinstance(mark, str)]
    patterns = list(filter(is_readable, use.patterns))
    if not known and not patterns:
        return [_WORDS[index] for index in rng.integers(len(_WORDS), size=count)]
    keys = _some(known, _DRAWS, rng)
    matches = [matching(pattern, rng) for pattern in patterns for _ in range(_DRAWS)]
    misses = [_near_miss(text, rng) for text in (*keys, *matches)]
    sentences = [_sentence(known or _WORDS, matches, rng) for _ in matches[:_DRAWS]]
    kinds = defaultdict(list)
    for origin, pool in enumerate((keys, matches, [*misses, *_some(_WORDS, 2, rng)], sentences)):
        for text in pool:
            # Two patterns differ on the strings that only one of them matches, which may be rare.
            answers = (bool(re.fullmatch(pattern, text, re.ASCII)) for pattern in patterns)
            kinds[origin, *answers].append(text)
    pools = [rng.permutation(len(pool)) for pool in kinds.values()]
    mixed = [[pool[i] for i in order] for pool, order in zip(kinds.values(), pools, strict=True)]
    turns = zip_longest(*(mixed[index] for index in rng.permutation(len(mixed))))
    ordered = [text for turn in turns for text in turn if text is not None]
    return [ordered[index % len(ordered)] for index in range(count)]


def edge_texts(patterns: Sequence[str], rng: Generator) -> list[str]:
    """Where two patterns may part: one repeat too many, or any one character in a match."""
    found: list[str] = []
    for pattern in filter(is_readable, patterns):
        found += [matching(pattern, rng, overshoots=True) for _ in range(_DRAWS)]
        matches = sorted({matching(pattern, rng) for _ in range(_DRAWS)} - {""})
        for text in sorted(matches, key=len)[:_EDITED]:
            for at in rng.permutation(len(text))[:_DRAWS]:
                found += [text[:at] + other + text[at + 1 :] for other in _CHARACTERS]
    return found


def _some(words: Sequence[str], count: int, rng: Generator) -> list[str]:
    return [words[index] for index in rng.permutation(len(words))[:count]]


def _near_miss(text: str, rng: Generator) -> str:
    at = rng.integers(max(len(text), 1))
    head, here, tail = text[:at], text[at : at + 1], text[at + 1 :]
    other = "aZ0 _.-"[rng.integers(7)]
    edits = [head + tail, head + other + tail, head + here + here + tail]
    edits += [text + other, other + text, text.upper(), text.lower(), text.capitalize()]
    changed = [edit for edit in edits if edit != text]
    return changed[rng.integers(len(changed))]


def _sentence(words: Sequence[str], matches: Sequence[str], rng: Generator) -> str:
    """Words in the order of their list, which is how a pool of n-grams holds them.

    A pattern may describe the gaps or the words, so a gap is a match, a space, or both.
    """
    start, text = rng.integers(len(words)), ""
    for index in range(start, start + rng.integers(2, 6)):
        found = matches[int(rng.integers(len(matches)))]
        text += words[index % len(words)] + (found, " ", " ", f" {found} ")[rng.integers(4)]
    return text if rng.random() < 0.3 else text + words[int(rng.integers(len(words)))]

"""Fifty equivalent pairs, written by a model that had not seen the prover."""

from pathlib import Path

import pytest

from onnx_assay import models
from onnx_assay.proof import prove

PAIRS = sorted(Path(__file__).with_name("written_blind").iterdir())
UNPROVED = {
    "control-while-condition": "a rounding moves inside a loop",
    "logic-ring-position": "a remainder of a remainder, of either sign",
}


@pytest.mark.parametrize("folder", PAIRS, ids=lambda folder: folder.name)
def test_it_is_proved_unless_we_know_why_not(folder):
    proof = prove(*(models.load(folder / f"{name}.onnxtxt") for name in ("before", "after")))
    assert proof.proved == (folder.name not in UNPROVED), proof.reason

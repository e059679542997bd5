"""The known cases in `tests/cases`, for any test: `from tests.known_cases import known_cases`."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

from onnx_assay import models
from onnx_assay.subjects.catalog import built_in

FOLDER = Path(__file__).with_name("cases")
_CONSTRAINTS = FOLDER.parents[1] / "constraints.txt"


@dataclass(frozen=True)
class Case:
    name: str
    subject: str
    symptom: str | None
    guilty_pass: str | None
    needs_special_inputs: bool
    depends_on_cpu: bool
    expected_lists: dict

    @property
    def model_path(self):
        return FOLDER / self.name / "model.onnxtxt"

    @property
    def inputs_path(self):
        return FOLDER / self.name / "inputs.json"

    @cached_property
    def model(self):
        return models.load(self.model_path)

    @property
    def inputs(self):
        return models.read_inputs(self.inputs_path, self.model)

    @property
    def expected(self):
        """The right outputs, in their declared types."""
        return {
            output.name: np.array(self.expected_lists[output.name], object).astype(
                models.element_type(output.type.tensor_type.elem_type).numpy
            )
            for output in self.model.proto.graph.output
        }


def known_case(name):
    facts = json.loads((FOLDER / name / "case.json").read_text())
    flags = facts["needs_special_inputs"], facts.get("depends_on_cpu", False)
    return Case(name, facts["subject"], facts["symptom"], facts["pass"], *flags, facts["expected"])


def all_cases():
    return [known_case(file.parent.name) for file in sorted(FOLDER.glob("*/case.json"))]


def known_cases(keep=lambda case: True):
    """Parameters for pytest. Each is skipped unless its subject is the pinned release."""
    return [
        pytest.param(case, id=case.name, marks=needs(case.subject))
        for case in filter(keep, all_cases())
    ]


def needs(subject):
    """A mark that skips a test unless the pinned release of this subject is installed."""
    distribution = built_in()[re.split("[:,]", subject)[0]].ABOUT.distribution
    pins = dict(re.findall(r"^([\w.-]+)==(\S+)", _CONSTRAINTS.read_text(), re.MULTILINE))
    try:
        installed = metadata.version(distribution)
    except metadata.PackageNotFoundError:
        installed = None
    pinned = pins[distribution]
    return pytest.mark.skipif(installed != pinned, reason=f"needs {distribution}=={pinned}")

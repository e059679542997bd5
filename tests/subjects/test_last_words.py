import pytest

from onnx_assay.subjects import SubjectFailure, resolve
from tests.known_cases import known_case, needs


@needs("tract")
def test_a_crash_is_told_by_its_cause_and_not_by_its_backtrace():
    case = known_case("tract-negative-pad-aborts")
    with pytest.raises(SubjectFailure, match="could not broadcast") as caught:
        resolve("tract").run(case.model, case.inputs)
    assert "0x" not in caught.value.message

import itertools

import pytest

from onnx_assay import models
from onnx_assay.diagnosis import Cure, find_cure
from onnx_assay.inputs import Trial
from onnx_assay.subjects import resolve
from onnx_assay.trials import examine
from tests.diagnosis import faulty
from tests.diagnosis.helpers import X, buried, chain, finding, operators_of


def cure_of(model, subject, **options):
    return find_cure(examine(models.load(model), resolve(subject), [Trial(X)]), **options)


@pytest.mark.parametrize("subject", [faulty.optimiser, faulty.runtime, faulty.observed])
@pytest.mark.parametrize(
    ("operators", "cure"),
    [
        (("Abs", "Neg"), Cure(("abs_neg",))),
        (("Floor", "Ceil"), Cure(("floor_ceil",))),
        (("Sin", "Cos"), Cure(("sin_cos", "sin_cos_again"))),
        (("Atan",), Cure(stays=True)),
    ],
)
def test_the_fewest_passes_that_cure_are_named(subject, operators, cure):
    assert cure_of(chain(*operators), subject) == cure


def test_a_subject_without_switches_gets_no_claim_about_passes():
    assert cure_of(chain("Abs", "Neg"), lambda model: faulty.optimiser(model)) == Cure()


def test_a_defect_that_does_not_show_again_is_blamed_on_no_pass():
    calls = itertools.count()

    class Once(faulty.Optimiser):
        def __call__(self, model):
            return model if next(calls) else super().__call__(model)

    cure = cure_of(chain("Abs", "Neg"), Once())
    assert (cure.passes, cure.stays) == ((), False)
    assert "did not show again" in cure.doubt


def test_a_pass_is_found_in_a_tool_that_cannot_do_without_another():
    class Brittle(faulty.Optimiser):
        def __call__(self, model):
            assert "tidy" in self.passes
            return super().__call__(model)

    assert cure_of(chain("Abs", "Neg"), Brittle()) == Cure(("abs_neg",))


def test_a_search_that_runs_out_of_steps_names_only_what_it_saw_cure():
    assert cure_of(chain("Abs", "Neg"), faulty.optimiser, steps=1).passes == ()
    assert "abs_neg" in cure_of(chain("Abs", "Neg"), faulty.optimiser, steps=3).passes


def test_of_two_defects_the_first_is_diagnosed_and_the_second_mentioned():
    result = finding(buried("Abs", "Neg", "Sinh", "Atan"), faulty.observed)
    assert (operators_of(result.nodes), result.passes) == (["Abs", "Neg"], ("abs_neg",))
    assert any("another defect" in warning for warning in result.warnings)


def test_a_pass_that_cures_only_the_cut_is_not_named_alone():
    class Large(faulty.Observed):
        def __call__(self, model):
            if "tidy" in self.passes and len(model.graph.node) > 15:
                faulty.fuse_abs_neg(model)
            return super().__call__(model)

    assert finding(buried("Abs", "Neg"), Large()).passes == ("tidy", "abs_neg")

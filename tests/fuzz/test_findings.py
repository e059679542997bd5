"""A worker's task: each defect is diagnosed and named once, and known ones cost no diagnosis."""

import pickle
from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import pytest

from onnx_assay import models
from onnx_assay.fuzz import Generator, searching
from onnx_assay.fuzz.findings import confirmed
from onnx_assay.fuzz.generation.generator import origin
from onnx_assay.fuzz.leads import vanished
from onnx_assay.fuzz.searching import Attempt, Order, search
from onnx_assay.fuzz.steering import Knowledge
from onnx_assay.fuzz.unchanged import is_unchanged
from onnx_assay.trials import examine
from tests.fuzz.planted import FAULTY, MENDED, SUBTLE

ORDER = Order(tuple(range(40)), Generator(("Abs",)), (FAULTY,), 60, 600)


def search_on(order):
    """Tasks until one has a finding, or the seeds run out."""
    attempts = search(order)
    rest = order.seeds[len(attempts) :]
    if rest and not attempts[-1].findings:
        attempts += search_on(replace(order, seeds=rest))
    return attempts


@pytest.fixture(scope="module")
def filed():
    (found,) = search_on(ORDER)[-1].findings
    return found


def test_a_finding_is_filed_unshrunk_if_time_is_up(filed):
    late = replace(ORDER, seeds=(filed.finding.result.seed,), seconds=-60)
    result = search(late)[0].findings[0].finding.result
    assert result.passes == ("drop_abs",) and len(result.nodes) > 1
    assert "ran out of time" in result.warnings[-1]


def test_a_finding_has_its_pass_its_smallest_model_and_its_seed(filed):
    result = filed.finding.result
    assert (result.verdict, result.passes) == ("differs", ("drop_abs",))
    assert filed.finding.operators == ("Abs",)
    assert len(onnx.load_from_string(filed.files["model.onnx"]).graph.node) == 1
    assert "Abs" in ORDER.generator(result.seed).operators


def test_another_model_with_the_same_defect_gets_the_same_name(filed):
    (other,) = search_on(replace(ORDER, seeds=tuple(range(40, 80))))[-1].findings
    assert other.finding.result.seed != filed.finding.result.seed
    assert other.finding.name == filed.finding.name


def test_what_a_task_carries_of_a_finding_is_small(filed):
    brief = filed.finding.brief()
    assert brief.name == filed.finding.name
    assert len(pickle.dumps(brief)) < 1000 < len(pickle.dumps(filed.finding))


def test_a_known_defect_is_not_diagnosed_and_a_new_one_is(filed):
    known = replace(ORDER, known=(filed.finding.brief(),))
    seeds = tuple(seed for seed in range(25) if "Floor" not in ORDER.generator(seed).operators)
    attempts = search_on(replace(known, seeds=seeds))
    assert sum(each.verdicts.get(FAULTY) == "differs" for each in attempts) > 5
    assert not any(each.findings or each.errors for each in attempts)
    floors = Generator(("Floor",))
    seeds = tuple(seed for seed in range(10) if "Abs" not in floors(seed).operators)
    (new,) = search_on(replace(known, generator=floors, seeds=seeds))[-1].findings
    assert new.finding.result.passes == ("floor_to_ceil",)


def test_a_model_with_two_defects_gives_a_finding_with_one_cure():
    generator = Generator(("Abs", "Floor"))
    both = [seed for seed in range(60) if generator(seed).operators >= {"Abs", "Floor"}]
    found = [search(replace(ORDER, generator=generator, seeds=(seed,)))[0] for seed in both[:4]]
    cures = [filed.finding.result.passes for attempt in found for filed in attempt.findings]
    assert cures and {len(passes) for passes in cures} == {1}


def test_a_fault_of_our_own_costs_one_seed(monkeypatch):
    monkeypatch.setattr(searching, "passes_checker", lambda model: 1 / 0)
    attempts = search_on(replace(ORDER, seeds=(1, 2)))
    assert ["ZeroDivisionError" in each.errors[0] for each in attempts] == [True, True]


def test_what_is_unsupported_is_counted_and_then_avoided():
    knowledge = Knowledge()
    knowledge.learn(Attempt(0, needs=frozenset({"opset 13"}), verdicts={FAULTY: "same"}), 0)
    needs = frozenset({"opset 13", "Abs float32 float32"})
    for seed in range(3):
        assert not knowledge.avoided()[FAULTY]
        knowledge.learn(Attempt(seed, needs=needs, verdicts={FAULTY: "unsupported"}), 0)
    assert knowledge.avoided() == {FAULTY: {"Abs float32 float32"}}
    assert knowledge.coverage().verdicts == {FAULTY: {"same": 1, "unsupported": 3}}
    seed = next(n for n in range(1, 11) if "Abs float32 float32" in ORDER.generator(n).needs)
    (attempt,) = search_on(replace(ORDER, seeds=(seed,), avoided=knowledge.avoided()))
    assert attempt.verdicts == {FAULTY: "avoided"}


def test_a_theme_that_makes_new_passes_fire_gets_more_seeds():
    generator, plain, favouring = Generator(), Knowledge(), Knowledge()
    for number in range(5):
        passes = {"tool": (f"pass {number}",)}
        favouring.learn(Attempt(0, "gelu", verdicts={"tool": "same"}, passes=passes), 0)
    drawn = ([n for n in x.draw_seeds(generator, 4000) if n >= 0] for x in (plain, favouring))
    few, many = ([*map(generator.theme, seeds)].count("gelu") / len(seeds) for seeds in drawn)
    assert many > 1.6 * few


def test_a_rare_pass_gets_as_many_variations_as_a_common_one():
    knowledge = Knowledge()
    for seed in range(100):
        passes = {"tool": ("common" if seed else "rare",)}
        knowledge.learn(Attempt(seed, verdicts={"tool": "same"}, passes=passes), 0)
    seeds = [seed for _ in range(10) for seed in knowledge.draw_seeds(Generator(), 40)]
    of_rare = Counter(origin(seed) == 0 for seed in seeds if seed < 0)
    assert 50 < of_rare[True] < 80 and 120 < of_rare.total() <= 130
    assert knowledge.meant_for == {str(seed): "tool" for seed in seeds if seed < 0}


def test_a_variation_is_tried_on_its_own_subject_alone():
    order = replace(ORDER, seeds=(-5,), subjects=(FAULTY, MENDED))
    assert set(search(order)[0].verdicts) == {FAULTY, MENDED}
    assert set(search(replace(order, meant_for={"-5": MENDED}))[0].verdicts) == {MENDED}


def test_a_model_that_brings_one_subject_a_finding_is_tried_on_all(filed):
    seed = filed.finding.result.seed
    order = replace(ORDER, seeds=(seed,), subjects=(MENDED, FAULTY), meant_for={str(seed): FAULTY})
    assert list(search(order)[0].verdicts) == [FAULTY, MENDED]
    assert list(search(replace(order, known=(filed.finding.brief(),)))[0].verdicts) == [FAULTY]


def test_a_transform_that_names_no_passes_is_known_by_what_it_removes():
    text = '<ir_version: 8, opset_import: ["" : 18]> g (float[2] x) => (float[2] y) { %s }'
    before = models.load(text % "a = Abs(x) b = Relu(a) y = Neg(b)")
    after = models.load(text % "a = Abs(x) y = Neg(a)")
    assert vanished(before, after) == ("Abs into Relu", "Relu into Neg")


def test_other_inputs_are_sought_where_a_change_is_not_proved(monkeypatch):
    order = replace(ORDER, generator=Generator(("Relu",), 18), subjects=(SUBTLE,))
    monkeypatch.setattr(searching, "_SEARCHES_TRANSFORM", 1)
    (found,) = (attempt := search_on(order)[-1]).findings
    assert found.finding.result.passes == ("cap_relu",)
    monkeypatch.setattr(searching, "_searched", lambda *_: None)
    assert search(replace(order, seeds=(attempt.seed,)))[0].verdicts == {SUBTLE: "same"}


def test_the_quickest_subject_gets_more_new_models():
    knowledge = Knowledge()
    seconds = {"quick": 0.01, "slow": 0.2}
    knowledge.learn(Attempt(0, verdicts=dict.fromkeys(seconds, "same"), seconds=seconds), 0)
    assert len(knowledge.draw_seeds(Generator(), 20)) == 20
    assert list(knowledge.meant_for.values()) == ["quick"] * 10


def test_a_finding_that_no_pass_cures_does_not_hide_one_that_a_pass_does(filed):
    brief = filed.finding.brief()
    kernel = replace(brief, result=replace(brief.result, passes=()))
    (attempt,) = search(replace(ORDER, seeds=(filed.finding.result.seed,), known=(kernel,)))
    assert [x.finding.result.passes for x in attempt.findings] == [("drop_abs",)]


@pytest.mark.parametrize(
    ("old", "new", "unchanged"),
    [
        ("tmp", "other", True),
        ("{ c = Constant <value = float {2}> ()", "<float c = {2}> {", True),
        ("{2}", "{3}", False),
        ("x, c", "c, x", False),
        ("0.5", "0.25", False),
        ("Sub", "Div", False),
        ("[N] y", "[2] y", False),
    ],
)
def test_only_an_unchanged_model_goes_without_a_proof(old, new, unchanged):
    text = (
        '<ir_version: 8, opset_import: ["" : 18]> g (float[N] x) => (float[N] y) '
        "{ c = Constant <value = float {2}> () tmp = Sub(x, c) y = Elu <alpha = 0.5> (tmp) }"
    )
    assert old in text
    assert is_unchanged(models.load(text), models.load(text.replace(old, new))) == unchanged


@pytest.mark.parametrize(
    ("node", "shape", "stands"),
    [("y = GlobalMaxPool(x)", (1, 0, 1, 1), False), ("r = Relu(x) y = Clip(r, low)", (2,), True)],
)
def test_an_error_on_what_the_tool_does_not_support_is_no_finding(node, shape, stands):
    kind, sizes = ("double" if stands else "float"), ",".join(map(str, shape))
    proto = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 18]> g ({kind}[{sizes}] x) => ({kind}[{sizes}] y) '
        f"<{kind} low = {{1}}> {{ {node} }}"
    )
    inputs = {"x": np.ones(shape, np.float64 if stands else np.float32)}
    generated = replace(Generator()(0), model=proto, inputs=inputs)
    subject = searching.subject_named("ort", 60)
    outcome = examine(models.load(proto), subject, generated.trials)
    assert outcome.is_defect
    assert (confirmed(outcome, generated, subject) is not None) == stands

"""The verdicts on a runtime that draws at random."""

import subprocess
import sys

import numpy as np
import pytest

import onnx_assay as assay
from onnx_assay.models import all_nodes
from onnx_assay.trials import draws, sampling
from tests.trials.test_coupling import NORMAL, TWO, UNIFORM, X, classes, loop, model
from tests.trials.test_running import Runtime, result_of

SEEDED = "RandomNormalLike <seed = 1.0> (x)"
SHARES = np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum()


@pytest.fixture(autouse=True)
def fewer_runs(monkeypatch):
    monkeypatch.setattr(draws, "_FIRST_RUNS", 512)


def drawing(draw, seed=None):
    """With a seed, it starts again in each run."""
    kept = np.random.default_rng(0)
    return Runtime(
        lambda x: {"y": np.float32(draw(kept if seed is None else np.random.default_rng(seed), x))}
    )


RIGHT_AND_WRONG = {
    "inverted": ("y = Bernoulli(x)", lambda r, x: r.random(2) < x, lambda r, x: r.random(2) > x),
    "merged": (
        f"{TWO} y = Concat <axis = 0> (a, b)",
        lambda r, x: r.normal(size=4),
        lambda r, x: np.tile(r.normal(size=2), 2),
    ),
    "scaled": (
        f"r = {NORMAL} y = Exp(r)",
        lambda r, x: np.exp(r.normal(0, 1, 2)),
        lambda r, x: np.exp(r.normal(0, 1.5, 2)),
    ),
    "constant": (
        f"r = {UNIFORM} y = Add(x, r)",
        lambda r, x: x + r.random(2),
        lambda r, x: x + 0.5,
    ),
    "one draw for all turns": (
        loop(f"o = {UNIFORM}"),
        lambda r, x: r.random((3, 2)),
        lambda r, x: np.tile(r.random(2), (3, 1)),
    ),
    "kept values not scaled": (
        "y = Dropout(x, ratio, yes)",
        lambda r, x: x * (r.random(2) > 0.25) / 0.75,
        lambda r, x: x * (r.random(2) > 0.25),
    ),
    "logits ignored": (
        classes("logits"),
        lambda r, x: r.choice(3, (1, 2), p=SHARES),
        lambda r, x: r.choice(3, (1, 2)),
    ),
}


@pytest.mark.parametrize("kind", RIGHT_AND_WRONG)
def test_a_draw_is_judged_by_its_distribution(kind):
    body, right, wrong = RIGHT_AND_WRONG[kind]
    passed, failed = (result_of(model(body), drawing(draw), X) for draw in (right, wrong))
    assert passed.verdict == "same" and "judged on 512 runs" in passed.warnings[-1]
    assert (failed.verdict, failed.symptom) == ("differs", "distribution")


@pytest.mark.parametrize(("error", "verdict"), [(0, "inconclusive"), (1e-3, "differs")])
def test_a_draw_that_is_made_again_to_be_shown_convicts_nobody(error, verdict):
    source = np.random.default_rng(0)

    def run(x, r=None):
        return {"y": np.float32(x + (source.random(2) if r is None else r) + error)}

    def observe(x, r=None):
        return {"r": np.float32(source.random(2)), **run(x, r)}

    result = result_of(model(f"r = {UNIFORM} y = Add(x, r)"), Runtime(run, observe), X)
    assert result.verdict == verdict
    assert ("drew again" in result.message) == (not error)


def test_a_wrong_fusion_with_a_draw_is_no_pass():
    source = np.random.default_rng(0)

    def observe(x, r=None):
        drawn = np.float32(source.random(2)) if r is None else r
        return {"r": drawn, "y": np.float32(x + drawn * (1.02 if r is None else 1))}

    runtime = Runtime(lambda **given: {"y": observe(**given)["y"]}, observe)
    assert not result_of(model(f"r = {UNIFORM} y = Add(x, r)"), runtime, X).ok


@pytest.mark.parametrize("kind", ["merged", "one draw for all turns", "kept values not scaled"])
def test_onnx_runtime_draws_rightly(kind):
    assert result_of(model(RIGHT_AND_WRONG[kind][0]), "ort", X).verdict == "same"


def test_an_element_that_repeats_behind_later_nodes_is_given_other_seeds():
    # ONNX Runtime seeds Dropout's runs with consecutive numbers, so its first draw hardly moves.
    body = "d = Dropout(x, ratio, yes) y = ReduceSum(d)"
    assert result_of(model(body), "ort", {"x": [1.0, 0.1]}).verdict == "same"


def test_merged_draws_that_cancel_are_not_taken_for_a_repeat():
    kept = np.random.default_rng(0)

    class Merging:
        def run(self, proto, inputs):
            a, b = np.float32(kept.normal(size=(2, 2)))
            b = b if proto.graph.node[0].attribute else a
            return {"a": a, "b": b, "y": a - b}

    assert result_of(model(f"{TWO} y = Sub(a, b)"), Merging(), X).verdict == "differs"


def test_one_element_outside_the_support_is_enough():
    result = result_of(model(f"y = {UNIFORM}"), drawing(lambda r, x: [0.5, 1.001]), X)
    assert (result.verdict, result.symptom) == ("differs", "value")


class Seeding:
    """Starts again in each run, from the first seed in the model or else from 0."""

    def __init__(self, draw):
        self._draw = draw

    def run(self, proto, inputs):
        nodes = all_nodes(proto.graph)
        seed = next((a.f for node in nodes for a in node.attribute if a.name == "seed"), 0)
        return {"y": np.float32(self._draw(np.random.default_rng(int(seed))))}


@pytest.mark.parametrize("draw", [NORMAL, SEEDED])
def test_a_runtime_that_repeats_is_given_other_seeds(draw):
    right = result_of(model(f"y = {draw}"), Seeding(lambda r: r.normal(0, 1, 2)), X)
    assert right.verdict == "same" and "judged on 512 runs" in right.warnings[-1]
    assert any("same in every run" in text for text in right.warnings) == (draw == NORMAL)
    wrong = result_of(model(f"y = {draw}"), Seeding(lambda r: r.normal(0, 2, 2)), X)
    assert wrong.verdict == "differs"


def test_a_seed_may_start_again_in_each_turn():
    repeating = Seeding(lambda r: np.tile(r.normal(size=2), (3, 1)))
    assert result_of(model(loop(f"o = {SEEDED}")), repeating, X).verdict == "same"


def test_one_run_of_few_elements_is_too_little_to_judge():
    result = result_of(model(f"y = {SEEDED}"), drawing(lambda r, x: r.normal(0, 2, 2), seed=0), X)
    assert result.verdict == "same" and "too few" in result.warnings[-1]


@pytest.mark.parametrize(
    ("node", "right", "wrong"),
    [
        (SEEDED, lambda r, x: r.normal(0, 1, 4000), lambda r, x: r.normal(0, 1.5, 4000)),
        (SEEDED, lambda r, x: r.normal(0, 1, 4000), lambda r, x: r.normal(0, 1, 2000).repeat(2)),
        ("Bernoulli(x)", lambda r, x: r.random(4000) < x, lambda r, x: r.random(4000) > x),
    ],
)
def test_a_model_too_large_to_sample_is_judged_by_its_elements(node, right, wrong, monkeypatch):
    monkeypatch.setattr(sampling, "_WORK", 0)
    wide, x = model(f"y = {node}").replace("float[2]", "float[4000]"), np.linspace(0, 1, 4000)
    passed, failed = (result_of(wide, drawing(draw, 0), {"x": x}) for draw in (right, wrong))
    assert passed.verdict == "same" and "within single runs" in passed.warnings[-1]
    assert failed.verdict == "differs"


def test_a_slow_runtime_is_not_run_for_long(monkeypatch):
    monkeypatch.setattr(draws, "_SECONDS", 0)
    body, right, _ = RIGHT_AND_WRONG["scaled"]
    result = result_of(model(body), drawing(right), X)
    assert result.verdict == "inconclusive" and "too few" in result.warnings[-1]


def test_a_reproducer_says_that_one_run_cannot_show_a_distribution(tmp_path):
    before, after = model(f"y = {NORMAL}"), model(f"y = {UNIFORM}")
    assay.compare(before, after, X, repro=tmp_path)
    (script,) = tmp_path.glob("*/repro.py")
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert "one run cannot show a distribution" in run.stdout

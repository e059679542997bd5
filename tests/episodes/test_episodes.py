"""Models with state, checked in episodes."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace

import onnx_assay as assay
from onnx_assay import models
from onnx_assay.inputs.state import paired_state
from onnx_assay.operators import plan_of
from onnx_assay.render import html_text, plain_text
from tests.episodes.decoder import KEY, LONGEST, VALUE, WINDOW, Runtime, decoder
from tests.episodes.defects import DEFECTS, past_of, zeroed_when

RESTARTING = ("places = Identity(position_ids)", "r = Sub(position_ids, before0) places = Abs(r)")
BEFORE = ("h = Gather", f'p0 = Shape<start = 2, end = 3>("{KEY}") before0 = Squeeze(p0) h = Gather')
STREAM = """g (float[1,4] x, float[1,4] {0}) => (float[1,4] y, float[1,4] {1}) {{
    sum = Add(x, {0})  {1} = Tanh(sum)  y = Neg({1})
}}"""


@pytest.fixture
def folder(tmp_path):
    onnx.save(decoder(), tmp_path / "model.onnx")
    tokenizer = Tokenizer(WordLevel({"?": 0, "one": 1, "two": 2, "three": 3}, "?"))
    tokenizer.pre_tokenizer = Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def checked(runtime, model=None, **options):
    (result,) = assay.check(model or decoder(), [runtime], diagnose=False, **options).results
    return result


def test_a_right_runtime_passes_up_to_the_end_of_the_table():
    (result,) = assay.check(decoder()).results
    assert (result.verdict, result.warnings, result.step) == ("same", (), None)
    assert f"present.0.key → {KEY}" in result.state
    assert f"{LONGEST};" in result.covered and "agrees with itself" in result.covered


@pytest.mark.parametrize("name", DEFECTS)
def test_a_defect_of_state_is_found_at_its_step(name):
    changes, episode, step = DEFECTS[name]
    result = checked(Runtime(decoder(), **changes))
    assert (result.verdict, result.step) == ("differs", step)
    assert result.inputs.startswith(f"step {step} of {episode}")


@pytest.mark.parametrize(
    ("runtime", "tokens"),
    [
        (lambda: Runtime(decoder(window=WINDOW + 1)), WINDOW + 1),
        (lambda: Runtime(decoder(window=WINDOW - 1)), WINDOW),
        (lambda: Runtime(decoder(base=110.0)), 6),
        (lambda: Runtime(decoder(), **zeroed_when(lambda x: past_of(x) == LONGEST - 1)), LONGEST),
    ],
)
def test_a_defect_of_length_is_found_at_its_first_token(runtime, tokens):
    result = checked(runtime())
    assert result.verdict == "differs" and result.inputs.endswith(f"at {tokens} tokens")


def test_a_reproducer_is_one_call_that_holds_the_state(tmp_path):
    runtime = Runtime(decoder(), **DEFECTS["a cache that is read as zeros"][0])
    report = assay.check(decoder(), [runtime], repro=tmp_path)
    assert json.loads(report.to_json())["results"][0]["step"] == 1
    assert report.results[0].reproducer


@pytest.mark.parametrize(
    ("edits", "said"),
    [
        ([BEFORE, RESTARTING], "tokens one by one"),
        ([("seen = And(band, real)", "seen = Identity(band)")], "tokens beside padding"),
    ],
)
def test_a_broken_export_is_the_models_own_fault(edits, said):
    report = assay.check(decoder(*edits))
    runtime, own = report.results
    assert (runtime.verdict, own.verdict, own.subject) == ("same", "differs", "the model itself")
    assert said in own.message and report.exit_code == 1
    assert "disagrees with itself" in plain_text(report)


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (("band = And(causal, near)", "band = Identity(near)"), "tokens after it"),
        (
            (
                "sum = Add(h, flat)",
                "c,s,z = DynamicQuantizeLinear(flat) f = DequantizeLinear(c,s,z) sum = Add(h, f)",
            ),
            "quantises its activations",
        ),
    ],
)
def test_a_model_that_is_not_causal_and_exact_is_not_held_to_itself(edit, reason):
    (result,) = assay.check(decoder(edit)).results
    assert not result.is_defect and any(reason in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("name", "output", "paired"),
    [
        ("state", "stateN", True),
        ("h0", "hn", True),
        ("cache_in", "cache_out", True),
        ("past_0", "present_0", True),
        ("prev_context", "next_context", True),
        ("hidden_states", "hidden_states_out", False),
        ("image_in", "image_out", False),
        ("past_0", "present_1", False),
    ],
)
def test_state_is_paired_by_name(name, output, paired):
    plan = plan_of(models.load(STREAM.format(name, output)))
    assert paired_state(plan, {}) == ({name: output} if paired else {})


def test_a_cache_is_paired_with_the_unnamed_output_that_extends_it():
    model = decoder(('"present.0.key"', "cat_7"), ('"present.0.value"', "cat_3"))
    assert paired_state(plan_of(models.load(model)), {}) == {KEY: "cat_7", VALUE: "cat_3"}


def test_a_stream_is_fed_the_runtimes_own_state():
    model, fed = models.load(STREAM.format("a", "b")).proto, []
    runtime = Runtime(model, after=lambda inputs, outputs: fed.append((inputs, outputs)) or {})
    assert checked(runtime, model, state={"b": "a"}).verdict == "same"
    fed = fed[::2]  # Each call is made again, to see inside.
    assert not fed[0][0]["a"].any()
    assert all(np.array_equal(fed[i + 1][0]["a"], fed[i][1]["b"]) for i in range(19))


def test_a_prompt_is_tokenised_and_continued_greedily(folder):
    calls = []
    runtime = Runtime(
        decoder(), after=lambda inputs, outputs: calls.append((inputs, outputs)) or {}
    )
    assert checked(runtime, folder, prompt="three one", steps=2).tried == 3
    assert calls[0][0]["input_ids"].tolist() == [[3, 1]]
    assert calls[-3][0]["input_ids"].item() == calls[0][1]["logits"][0, -1].argmax()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"state": {"present": KEY}}, "no output 'present'"),
        ({"state": {KEY: "present.0.key"}}, "Write OUTPUT=INPUT"),
        ({"state": {"logits": KEY}}, "cannot feed"),
        ({"prompt": "one " * 60}, f"longer than the {LONGEST} tokens"),
        ({"prompt": "one " * 46, "steps": 5}, f"longer than the {LONGEST} tokens"),
        ({"prompt": ""}, "no tokens"),
        ({"prompt": "one", "tokenizer": "nowhere.json"}, "cannot read the tokenizer"),
        ({"steps": -1}, "--steps must be"),
        ({"min_top1": 90}, "a share from 0 to 1"),
    ],
)
def test_a_wrong_option_gets_a_clear_error(folder, options, said):
    with pytest.raises(assay.AssayError, match=said):
        assay.check(folder, **options)


def test_a_missing_tokenizer_and_missing_state_get_clear_errors():
    with pytest.raises(assay.AssayError, match="Give --tokenizer"):
        assay.check(decoder(), prompt="one")
    with pytest.raises(assay.AssayError, match="Give --state"):
        assay.check(STREAM.format("a", "b"), steps=3)


def other_layout(**options):
    names = [(f'"{KEY}"', "past_k"), (f'"{VALUE}"', "past_v"), ("logits", "scores_out")]
    names += [('"present.0.key"', "present_k"), ('"present.0.value"', "present_v")]
    return decoder(*names, **options)


@pytest.mark.parametrize(("window", "verdict"), [(WINDOW, "same"), (WINDOW + 5, "differs")])
def test_decoders_of_two_exporters_are_compared_by_their_logits(window, verdict):
    (result,) = assay.compare(decoder(), other_layout(window=window)).results
    assert result.verdict == verdict and "'scores_out'" in result.warnings[0]


def test_a_map_pairs_what_the_names_do_not():
    first, second = STREAM.format("a", "b"), STREAM.format("b", "sum2")
    assert assay.compare(first, second).results[0].symptom == "interface"
    assert assay.compare(first, second, map={"a": "b", "b": "sum2"}).results[0].verdict == "proved"
    with pytest.raises(assay.AssayError, match="no input or output 'c'"):
        assay.compare(first, second, map={"c": "b"})


def quantised(levels):
    """With the last matrix in so many steps each way."""
    proto = decoder(
        ("logits = MatMul(sum, wo)", "w = DequantizeLinear(codes, step) logits = MatMul(sum, w)")
    )
    weights = next(numpy_helper.to_array(x) for x in proto.graph.initializer if x.name == "wo")
    step = np.float32(np.abs(weights).max() / levels)
    stored = {"codes": np.int8(np.rint(weights / step)), "step": step}
    proto.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in stored.items())
    return proto


def test_the_drift_of_logits_is_given_by_step_and_gated(tmp_path):
    gates = {"steps": 12, "min_top1": 0.8, "max_kl": 0.01}
    fine, coarse = (assay.compare(decoder(), quantised(n), **gates) for n in (127, 1))
    assert (fine.results[0].verdict, coarse.results[0].verdict) == ("same", "differs")
    drift = coarse.results[0].drift
    assert len(drift.steps) == 13 and drift.kl > 0.01 and drift.layers[0].figures.name == "logits"
    assert drift.steps[drift.parts_at].top1 < 1
    assert all(step.top1 == 1 for step in drift.steps[1 : drift.parts_at])
    assert "Greedy decoding parts" in html_text(coarse)
    coarse.save(tmp_path / "report.json")
    assert assay.Report.load(tmp_path / "report.json") == coarse


def test_the_divergence_is_from_the_first_model():
    text = "g (float[1,2] x) => (float[1,2] logits) <{}> {{ {} logits = Add(x, b) }}"
    first = text.format("float[2] b = {0, 0}", "")
    second = text.format("int8[2] c = {0, 1}, float s = {2}", "b = DequantizeLinear(c, s)")
    inputs = {"x": np.zeros((1, 2), np.float32)}
    (result,) = assay.compare(first, second, inputs, max_kl=1).results
    assert result.drift.kl == pytest.approx(np.log(np.cosh(1)))

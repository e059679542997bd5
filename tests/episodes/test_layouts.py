"""Decoders and streams that are laid out otherwise than Optimum's."""

import numpy as np
import pytest
from onnx import numpy_helper

import onnx_assay as assay
from onnx_assay import models
from tests.episodes.decoder import KEY, VALUE, Runtime, decoder
from tests.episodes.test_episodes import BEFORE, RESTARTING, checked, quantised

MASK, POSITIONS = "int64[batch,total] attention_mask", "int64[batch,new] position_ids"
FLAGS = "flags = Cast<to = 9>(attention_mask)"
REAL = "real = Unsqueeze(flags, middle)"
PLACES, LOGITS = "places = Identity(position_ids)", "float[batch,new,40] logits"
ADDED = [("seen = And(band, real)", "s = Add(scores, real)"), ("(seen, scores", "(band, s")]
FLOATS = FLAGS, "flags = Identity(attention_mask)"
SPREAD = "size = Shape(input_ids) places = Expand({}, size)"
STARTING = "n = Shape<start = 1>(input_ids) m = Squeeze(n) r = Range(zero, m, one) p = Add(r, {}) "
ADDITIVE = [(MASK, "float[batch,total] attention_mask"), FLOATS, *ADDED]


def from_first(name):
    return [(POSITIONS, f"int64[1] {name}"), (PLACES, STARTING.format(name) + SPREAD.format("p"))]


LAYOUTS = {
    "an additive mask": ADDITIVE,
    "an inverted mask": [
        (MASK, "bool[batch,total] attention_mask"),
        (FLAGS, "flags = Not(attention_mask)"),
    ],
    "a mask with a row for each token": [
        (MASK, "float[batch,1,new,total] attention_mask"),
        FLOATS,
        (REAL, "real = Identity(flags)"),
        ("seen = And(band, real)", "s = Add(scores, real)"),
        ("(seen, scores", "(near, s"),
    ],
    "positions of rank 1": [
        (POSITIONS, "int64[new] position_ids"),
        (PLACES, SPREAD.format("position_ids")),
    ],
    "shared positions": [
        (POSITIONS, "int64[1,new] position_ids"),
        (PLACES, SPREAD.format("position_ids")),
    ],
    "positions of rank 3": [
        (POSITIONS, "int64[3,batch,new] position_ids"),
        (PLACES, "places = Gather(position_ids, zero)"),
    ],
    "a first position": from_first("position"),
    "a first slot": from_first("input_pos"),
    "an offset": from_first("offset"),
    "short names": [("input_ids", "x"), ("position_ids", "pos")],
    "a cache with no telling name": [(f'"{KEY}"', "ka"), (f'"{VALUE}"', "va")],
    "attention as the first output": [
        (LOGITS, "float[batch,1,new,total] shares, float[batch,new,40] out"),
        ("logits =", "out ="),
    ],
    "the sequence axis first": [
        (f'[batch,1,past,16] "{KEY}"', "[past,batch,1,16] past_k"),
        ('[batch,1,total,16] "present.0.key"', "[total,batch,1,16] present_k"),
        ("h = Gather", f'"{KEY}" = Transpose<perm = [1,2,0,3]>(past_k) h = Gather'),
        ("keys = ", 'present_k = Transpose<perm = [2,0,1,3]>("present.0.key") keys = '),
    ],
}


def zeroing(model, test):
    def after(inputs, outputs):
        return {name: np.zeros_like(x) for name, x in outputs.items() if test(inputs)}

    return Runtime(model, after=after)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_is_played_and_agrees_with_itself(name):
    model = decoder(*LAYOUTS[name])
    result = checked(Runtime(model), model)
    assert result.verdict == "same" and "agrees with itself" in result.covered
    runtime = zeroing(model, lambda inputs: inputs.get(VALUE, inputs.get("va")).shape[2] == 7)
    assert checked(runtime, model).step == 2


def test_a_broken_export_with_an_additive_mask_is_at_fault():
    report = assay.check(decoder(*ADDITIVE, BEFORE, RESTARTING))
    assert report.results[-1].subject == "the model itself"


def giving(declared, last):
    return [(LOGITS, declared), ("logits = MatMul(sum, wo)", f"l = MatMul(sum, wo) {last}")]


@pytest.mark.parametrize(
    ("edits", "said"),
    [
        (giving("int64[batch,new] t", "t = ArgMax<axis = 2, keepdims = 0>(l)"), "not hold logits"),
        (giving("float[rows,40] logits", "logits = Flatten<axis = 2>(l)"), "not hold logits"),
        (
            giving("float[batch,40,new] logits", "logits = Transpose<perm = [0,2,1]>(l)"),
            "not hold logits",
        ),
        (
            [
                ('"present.0.value" = Concat', '"present.0.value" = Identity(v) all = Concat'),
                ('shares, "present.0.value"', "shares, all"),
                ('total,16] "present.0.value"', 'new,16] "present.0.value"'),
            ],
            "only the new tokens",
        ),
        (
            [
                (POSITIONS, "float[1] t"),
                (
                    PLACES,
                    "u = Abs(t) w = Cast<to = 7>(u) " + STARTING.format("w") + SPREAD.format("p"),
                ),
            ],
            "'t' stays the same",
        ),
        ([("position_ids", "where")], "step 0 of a prompt, which the model refuses"),
        ([("[batch,new", "[batch,4")], "a fixed number of tokens"),
        (
            [
                ("[batch,new", "[1,1"),
                ("[batch,total", "[1,8"),
                ("batch,1,past", "1,1,7"),
                ("batch,1,total", "1,1,8"),
            ],
            "give --state",
        ),
    ],
)
def test_what_cannot_be_checked_is_a_warning_and_no_alarm(edits, said):
    (result,) = assay.check(decoder(*edits)).results
    assert result.verdict == "same" and said in " ".join(result.warnings)


def test_crossed_state_is_not_the_models_fault():
    (result,) = assay.check(
        decoder(), state={"present.0.key": VALUE, "present.0.value": KEY}
    ).results
    assert "under --state" in " ".join(result.warnings)


def test_a_stream_whose_cache_grows_is_tried_with_none():
    model = models.load("""g (float[1,t,4] x, float[1,p,4] cache)
        => (float[1,t,4] y, float[1,q,4] new_cache) {
        new_cache = Concat<axis = 1>(cache, x)  y = Neg(x)
    }""").proto
    result = checked(zeroing(model, lambda inputs: not inputs["cache"].size), model)
    assert (result.verdict, result.state) == ("differs", "new_cache → cache")


def test_given_positions_are_used_and_continued():
    seen, tokens = [], np.array([[1, 2, 3]])
    runtime = Runtime(decoder(), before=lambda x: seen.append(x["position_ids"].tolist()) or {})
    checked(runtime, inputs={"input_ids": tokens, "position_ids": tokens + 4}, steps=1)
    assert (seen[0], seen[-1]) == ([[5, 6, 7]], [[8]])


def test_a_mask_that_is_longer_than_the_tokens_is_one_call():
    inputs = {"input_ids": np.array([[1, 2, 3]]), "attention_mask": np.ones((1, 5), np.int64)}
    assert checked(Runtime(decoder()), inputs=inputs).tried == 1


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"steps": 1.5}, "whole number"),
        ({"state": "a=b"}, "must be a dict"),
        ({"map": "a=b"}, "must be a dict"),
        ({"min_top1": "high"}, "must be a number"),
        ({"map": {"logits": "input_ids"}}, "an input and one an output"),
        ({"map": {KEY: VALUE}}, "Pair that one"),
        ({"inputs": {"input_ids": np.zeros((1, 0), np.int64)}, "steps": 2}, "at least one token"),
    ],
)
def test_a_wrong_option_gets_a_clear_error(options, said):
    with pytest.raises(assay.AssayError, match=said):
        assay.compare(decoder(), decoder(), **options)


def test_a_gate_says_when_it_stopped_short_of_a_window():
    near, far = (
        " ".join(assay.compare(decoder(), quantised(127), max_kl=1, steps=n).results[0].warnings)
        for n in (4, 20)
    )
    assert "a window cuts in" in near and "a window cuts in" not in far


def test_a_quantised_decoder_with_another_vocabulary_fails_its_gate():
    second = quantised(127)
    codes = next(x for x in second.graph.initializer if x.name == "codes")
    codes.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(codes)[:, :30], "codes"))
    second.graph.output[0].type.tensor_type.shape.dim[2].dim_value = 30
    second.graph.output[0].name = second.graph.node[-1].output[0] = "scores_out"
    assert assay.compare(decoder(), second, min_top1=0.5).results[0].verdict == "differs"

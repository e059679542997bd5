"""Each aimed recipe gives the values that it is named for, where the rules allow them."""

import re

import numpy as np
import pytest

from onnx_assay import models
from onnx_assay.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT64, STRING
from onnx_assay.inputs import Supply, Wishes
from onnx_assay.inputs.patterns import matching
from onnx_assay.inputs.recipes import Order, Recipe, Tame, tensor
from onnx_assay.inputs.roles import Flow, Role, Use
from onnx_assay.inputs.wishes import slot_of
from onnx_assay.operators import plan_of

DATA = Use(Role.DATA, ())


def load(text, opset=20):
    imports = f'"" : {opset}, "ai.onnx.ml" : 3'
    return models.load(f"<ir_version: 9, opset_import: [{imports}]> {text}")


def use_of(text, *also, opset=20):
    """Of the last input."""
    plan = plan_of(load(text, opset))
    flow = Flow(plan, also=[plan_of(load(other, opset)) for other in also])
    return flow.use_of(slot_of(plan.graph.input[-1]))


def draws(use, recipe, dtype=INT64, shape=(4, 9), tame=Tame.NOT, **order):
    return [
        tensor(dtype, shape, Order(use, **order), recipe, tame, np.random.default_rng(seed))
        for seed in range(8)
    ]


def generated(text, name):
    return [trial.inputs[name] for trial in Supply(load(text), Wishes())]


@pytest.mark.parametrize("shape", [(1, 3), (4, 9), (2, 3, 6)])
def test_masks_are_padded_on_the_left_inside_or_all_along_a_row(shape):
    mask = Use(Role.MASK, ())
    for x in draws(mask, Recipe.LEFT_PADDED, shape=shape):
        assert (np.diff(x) >= 0).all() and x[..., -1].all() and not x[..., 0].all()
    for x in draws(mask, Recipe.HOLES, shape=shape):
        assert x[..., 0].all() and x[..., -1].all() and not x.all()
    for x in draws(mask, Recipe.EMPTY_ROW, shape=shape):
        assert (x.sum(-1) == 0).sum() == 1


@pytest.mark.parametrize("dtype", [INT64, FLOAT32, STRING])
@pytest.mark.parametrize(
    "recipe", [Recipe.LEFT_PADDED, Recipe.HOLES, Recipe.EMPTY_ROW, Recipe.NEGATIVE_INDICES]
)
def test_other_inputs_stay_random(recipe, dtype):
    assert np.array_equal(draws(DATA, recipe, dtype), draws(DATA, Recipe.RANDOM, dtype))


@pytest.mark.parametrize(
    ("nodes", "opset", "allowed"),
    [
        ("y = Gather(w, i)", 11, True),
        ("j = Identity(i) y = Gather(w, j)", 20, True),
        ("y = Gather(w, i)", 10, False),
        ("v = Gather(w, i) y = ai.onnx.ml.ArrayFeatureExtractor(w, i)", 20, False),
    ],
)
def test_indices_are_negative_only_where_every_rule_allows_it(nodes, opset, allowed):
    use = use_of(f"g (float[5] w, int64[N] i) => (float[] y) {{ {nodes} }}", opset=opset)
    for x in draws(use, Recipe.NEGATIVE_INDICES, bound=5):
        assert (x.min(), x.max()) == ((-5, -1) if allowed else (0, 4))


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16, FLOAT32, FLOAT64])
def test_offset_and_huge_values_fit_their_type(dtype):
    for x in draws(DATA, Recipe.OFFSET, dtype):
        assert 0 < 8 * x.astype(float).std() < x.astype(float).mean()
    for x in draws(DATA, Recipe.HUGE, dtype):
        x = x.astype(float)
        assert 100 <= np.abs(x).min() <= 200 and dtype.highest / 5 < np.abs(x).max() < dtype.highest
        assert x.min() < 0 < x.max()
    for x in draws(DATA, Recipe.HUGE, dtype, tame=Tame.NO_ZEROS):
        assert np.square(x.astype(float)).max() < dtype.highest


EMBEDS = """g (int64[N] i) => (float[N] y) <float n={30000}, float o={1}, float z={0}, int64 t={%d}>
{ w = Range(z, n, o) %s }"""
BLANKS = "g = Gather(w, i) e = Equal(i, t) y = Where(e, z, g)"


def test_an_index_holds_the_ids_that_it_is_compared_with_and_both_ends():
    seen = np.concatenate(generated(EMBEDS % (103, BLANKS), "i"))
    assert {0, 103, 29999} <= set(seen.tolist())


def test_an_id_outside_the_table_is_tried_only_where_the_graph_takes_it_out():
    replaces = "e = Equal(i, t) k = Constant<value_int=0>() j = Where(e, k, i) y = Gather(w, j)"
    assert 40000 in np.concatenate(generated(EMBEDS % (40000, replaces), "i"))
    assert np.concatenate(generated(EMBEDS % (40000, BLANKS), "i")).max() == 29999


def test_a_second_plan_adds_its_landmarks():
    first, second = EMBEDS % (103, "y = Gather(w, i)"), EMBEDS % (103, BLANKS)
    assert use_of(first).landmarks == ()
    assert all(103 in x for x in draws(use_of(first, second), Recipe.RANDOM, bound=30000))


@pytest.mark.parametrize(
    "pattern",
    [
        r"[a-z]+@[a-z]+\.(com|org)",
        r"\d{3}-\d{2,4}",
        r"a[^b\d]*?.\W\s",
        r"^(a+)+b?$",
        "[é-ÿ]",
        "",
    ],
)
def test_a_drawn_string_matches_its_pattern(pattern):
    rng = np.random.default_rng(0)
    assert all(re.fullmatch(pattern, matching(pattern, rng), re.ASCII) for _ in range(50))


MATCHES = 'g (string[N] x) => (bool[N] y) { y = RegexFullMatch<pattern="%s">(x) }'


def test_strings_match_and_just_miss_a_pattern():
    seen = np.concatenate(generated(MATCHES % "id-[0-9]{4}", "x")).tolist()
    misses = [text for text in seen if not re.fullmatch("id-[0-9]{4}", text)]
    assert len(misses) < len(seen) and any(re.fullmatch("id-.{3,5}", text) for text in misses)


def test_strings_tell_two_close_patterns_apart():
    use = use_of(MATCHES % "[a-y]{1,3}", MATCHES % "[a-z]{1,3}")
    for x in draws(use, Recipe.RANDOM, STRING, (8,)):
        assert any(re.fullmatch("[a-z]{1,3}", text) and "z" in text for text in x)


def test_strings_hold_delimiters_and_stop_words_in_either_case():
    split = 'g (string[N] x) => (string[N,M] y) { y, n = StringSplit<delimiter="|.">(x) }'
    assert any(text.count("|.") > 1 for text in np.concatenate(generated(split, "x")))
    stops = 'g (string[N] x) => (string[M] y) { y = StringNormalizer<stopwords=["und"]>(x) }'
    seen = set(np.concatenate(generated(stops, "x")))
    assert "und" in seen and seen & {"Und", "UND"}


@pytest.mark.parametrize(
    ("kind", "listed", "left", "right"),
    [
        ("string", "cats_strings", ["lima", "oslo"], ["red", "tan", "blue"]),
        ("int64", "cats_int64s", [70, 80], [-100, 0, 2000]),
        ("float", "cats_int64s", [70, 80], [-100, 0, 2000]),
    ],
)
def test_each_column_holds_only_the_categories_of_its_encoder(kind, listed, left, right):
    text = f"""g ({kind}[N,2] x) => (float[N,1,2] y, float[N,1,3] z) {{
        a, b = Split<axis=1, num_outputs=2>(x)
        y = ai.onnx.ml.OneHotEncoder<{listed}={left}, zeros=0>(a)
        z = ai.onnx.ml.OneHotEncoder<{listed}={right}, zeros=0>(b) }}""".replace("'", '"')
    rows = np.concatenate(generated(text, "x"))
    assert (set(rows[:, 0]), set(rows[:, 1])) == (set(left), set(right))


def test_keys_are_used_where_an_encoder_s_default_is_invalid():
    text = """g (string[N] x) => (float[N,2] y) {
        n = ai.onnx.ml.LabelEncoder<keys_strings=["a", "b"], values_int64s=[0, 1]>(x)
        y = ai.onnx.ml.OneHotEncoder<cats_int64s=[0, 1], zeros=0>(n) }"""
    assert set(np.concatenate(generated(text, "x"))) == {"a", "b"}


@pytest.mark.parametrize("recipe", Recipe)
def test_a_probability_and_a_scale_stay_within_their_bounds(recipe):
    chance = use_of("g (float[N] p) => (float[N] y) { y = Bernoulli(p) }")
    assert all(((x >= 0) & (x <= 1)).all() for x in draws(chance, recipe, FLOAT32))
    scale = use_of("g (uint8[N] x, float s) => (float[N] y) { y = DequantizeLinear(x, s) }")
    assert all(((x > 0) & np.isfinite(x)).all() for x in draws(scale, recipe, FLOAT16))

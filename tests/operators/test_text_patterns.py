"""The operators that take RE2's patterns, against ONNX Runtime's kernels."""

import pytest

import onnx_assay as assay
from onnx_assay.core.errors import NoRuleError
from onnx_assay.operators import NodeError
from tests.operators.support import ORT, assert_runtime_agrees, on_oracle, one_node, texts

LINES = ["Hello, wide  world", "", "naïve a1 abab;x", " ", "b.a\nc", "aab"]


def tokenizer(lines=LINES, **attributes):
    attributes = {"mark": 0, "mincharnum": 1, "pad_value": "#"} | attributes
    return one_node("Tokenizer", texts(lines), domain=ORT, **attributes)


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    "attributes",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b\w\w+\b"},
        {"tokenexp": "a|ab|abab"},  # The longest wins, and not the first.
        {"tokenexp": "[a-z]*?", "mincharnum": 2},
        {"tokenexp": "^.|.$"},
        {"tokenexp": "."},
        {"tokenexp": "q"},
        {"separators": [""]},
        {"separators": [" "]},
        {"separators": [",|, w", r"\s+", ";"], "mincharnum": 2},
    ],
    ids=str,
)
def test_tokens(attributes, mark):
    assert_runtime_agrees(*tokenizer(mark=mark, **attributes))


@pytest.mark.parametrize("lines", [[["A b", "c"], ["", "d e F"]], [], [[], []]])
def test_the_shapes_of_tokens(lines):
    sample = tokenizer(lines, tokenexp="(?i)[a-z]")
    assert_runtime_agrees(*sample)
    assert on_oracle(*sample)[0].shape[:2] == texts(lines).shape


@pytest.mark.parametrize(
    "attributes",
    [{}, {"tokenexp": "a", "separators": ["b"]}, {"tokenexp": ".", "mincharnum": 2}],
    ids=str,
)
def test_an_invalid_tokenizer(attributes):
    with pytest.raises(NodeError):
        on_oracle(*tokenizer(**attributes))


@pytest.mark.parametrize("pattern", ["(?=a)a", r"(a)\1", "(?u)a", "a++", r"a\Z", "(?<!b)a"])
def test_what_only_python_reads_is_invalid(pattern):
    with pytest.raises(NodeError, match="RE2 has no"):
        on_oracle(*one_node("RegexFullMatch", texts(["a"]), pattern=pattern))


@pytest.mark.parametrize("pattern", [r"\(?=a", "[(?=+]+", r"\++", r"a\\1", "(?P<n>a)+?"])
def test_the_same_characters_may_be_plain_ones(pattern):
    lines = texts(["=a", "(+", "++", "a\\1", "aa"])
    assert_runtime_agrees(*one_node("RegexFullMatch", lines, pattern=pattern))


def test_a_character_that_the_libraries_class_apart_has_no_rule():
    with pytest.raises(NoRuleError):
        on_oracle(*one_node("RegexFullMatch", texts(["\v"]), pattern=r"\s"))


PIPELINE = """<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]>
g (string[N] text) => (float[N,3] y) {
  t = com.microsoft.Tokenizer <mark=0, mincharnum=1, pad_value="#", tokenexp = "[a-z]+"> (text)
  y = TfIdfVectorizer <mode = "TF", min_gram_length = 1, max_gram_length = %d, max_skip_count = 0,
    pool_strings=["owl", "elk", "owl", "elk"], ngram_counts=[0, 2], ngram_indexes=[0, 1, 2]> (t)
}"""


def test_a_text_pipeline_is_judged_on_sentences_of_its_own_words():
    assert assay.check(PIPELINE % 2, "ort", diagnose=False).results[0].verdict == "same"
    assert assay.compare(PIPELINE % 2, PIPELINE % 1).results[0].verdict == "differs"

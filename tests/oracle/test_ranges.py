"""A value outside its function's range is a defect, and an overshoot of an ulp or two is not."""

import subprocess
import sys

import numpy as np
import pytest

import onnx_assay as assay
from tests.trials.test_running import Runtime, result_of

ULP = 2.0**-23


def result_for(body, x, y, **options):
    model = f"g (float[2] x) => (float[2] y) <float k = {{-1000}}> {{ {body} }}"
    return result_of(model, Runtime(lambda x: {"y": np.float32(y)}), {"x": x}, **options)


@pytest.mark.parametrize(
    ("operator", "x", "right", "inside", "outside"),
    [
        ("Softplus", [9, -20], 9.000123, 2e-7, -2e-7),
        ("Sigmoid", [0, -20], 0.5, 6e-8, -6e-8),
        ("Sigmoid", [0, 20], 0.5, 1 + 2 * ULP, 1 + 12 * ULP),
        ("Tanh", [0, -20], 0, -1 - 2 * ULP, -1 - 12 * ULP),
        ("Erf", [0, 20], 0, 1 + 2 * ULP, 1 + 12 * ULP),
        ("Cos", [np.pi / 3, 0], 0.5, 1 + 2 * ULP, 1 + 12 * ULP),
        ("Sin", [0, np.pi / 2], 0, 1 + 2 * ULP, 1 + 12 * ULP),
        ("Acos", [0, 1], np.pi / 2, 2e-7, -2e-7),
        ("Exp", [0, -95], 1, 0, -1e-39),
        ("Softmax", [0, -95], 1, 0, -1e-39),
        ("Elu", [1, -30], 1, -1 - 2 * ULP, -1 - 12 * ULP),
    ],
)
def test_noise_excuses_an_error_only_within_the_range(operator, x, right, inside, outside):
    assert result_for(f"y = {operator}(x)", x, [right, inside]).verdict == "same"
    wrong = result_for(f"y = {operator}(x)", x, [right, outside])
    assert wrong.verdict == "differs" and "its range ends at" in wrong.message


def test_the_sign_is_held_through_a_scale():
    body = "s = Softplus(x) y = Mul(s, k)"
    assert result_for(body, [9, -20], [-9000.123, -2e-4]).verdict == "same"
    assert result_for(body, [9, -20], [-9000.123, 2e-4]).verdict == "differs"


def test_a_given_tolerance_widens_the_range():
    assert result_for("y = Softplus(x)", [9, -20], [9.000123, -2e-7], atol=1e-6).verdict == "same"


def test_there_is_no_range_outside_the_domain():
    assert result_for("y = Sigmoid(x)", [0, np.nan], [0.5, -1]).verdict == "same"


def test_a_reproducer_holds_the_range(tmp_path):
    model = "g (float[2] x) => (float[2] y) { y = Softplus(x) }"
    lower = "g (float[2] x) => (float[2] y) <float k = {2e-7}> { s = Softplus(x) y = Sub(s, k) }"
    assay.compare(model, lower, {"x": [9, -20]}, repro=tmp_path)
    (script,) = tmp_path.glob("*/repro.py")
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert "y leaves its range" in run.stdout

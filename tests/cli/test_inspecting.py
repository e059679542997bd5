"""`run`, `show`, `inline` and `subjects`, and the input options as people type them."""

from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import pytest


@pytest.fixture
def echoed(assay):
    """The inputs that some options lead to, as `x`, `ids` and `on`."""

    def run(options):
        result = assay(f"run echo.onnxtxt -o out.npz {options}")
        assert (result.exit_code, result.stdout) == (0, ""), result.stderr
        with np.load("out.npz") as outputs:
            return {"x": outputs["a"], "ids": outputs["b"], "on": outputs["c"]}

    return run


@pytest.mark.parametrize(
    "options",
    [
        *(
            f"--shape 'x={text}'"
            for text in ("3x5", "3X5", "3×5", "3,5", "[3, 5]", "(3, 5)", "3 5")
        ),
        "--shape 'x = 3 x 5'",
        "--shape=x=3x5",
        "--dim B=3 --dim W=5",
        "--dim B=3 --shape x=3x5",
    ],
)
def test_a_shape_may_be_spelled_in_the_usual_ways(echoed, options):
    assert echoed(options)["x"].shape == (3, 5)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("ids=7", [7, 7]),
        ("ids=-7", [-7, -7]),
        ("ids=[1, 2]", [1, 2]),
        ("ids=1,2", [1, 2]),
        ("ids=9007199254740993", [2**53 + 1] * 2),
        ("x=[[.5, 1e3]]", [[0.5, 1000]]),
        ("ids=(1, 2)", [1, 2]),
        ("ids=[True, False]", [1, 0]),
        ("on=true", True),
        ("on=False", False),
    ],
)
def test_a_value_may_be_spelled_in_the_usual_ways(echoed, option, value):
    assert echoed(f"--value '{option}'")[option.split("=")[0]].tolist() == value


def test_a_range_holds_its_first_bound_and_not_its_second(echoed):
    given = echoed("--range ids=4:5 --range x=-2.5:-2 --shape x=9x9")
    assert given["ids"].tolist() == [4, 4]
    assert ((given["x"] >= -2.5) & (given["x"] < -2)).all()


def test_the_seed_decides_the_inputs(echoed):
    a, b, c = (echoed(f"--seed {seed} --shape x=2x2")["x"].tolist() for seed in (1, 1, 2))
    assert a == b != c


def test_given_inputs_are_used_and_the_rest_generated(echoed):
    Path("my inputs.json").write_text('{"x": [[1, 2]]}', "utf-8-sig")
    np.savez("in.npz", x=np.float32([[1, 2]]))
    for file in ("'my inputs.json'", "in.npz"):
        given = echoed(f"--inputs {file}")
        assert (given["x"].tolist(), given["ids"].shape) == ([[1, 2]], (2,))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run echo.onnxtxt --shape 3x5", "x=1x3x48x320"),
        ("run echo.onnxtxt --shape x=3xN", "x=1x3x48x320"),
        ("run echo.onnxtxt --shape x=3x5 --shape x=3x6", "twice"),
        ("run echo.onnxtxt --shape z=3x5", "Its inputs: 'x', 'ids', 'on'"),
        ("run echo.onnxtxt --shape x=3x5 --dim B=4", "B is 4"),
        ("run echo.onnxtxt --dim batch=2", "'B', 'W'"),
        ("run echo.onnxtxt --range ids=0-9", "ids=0:100"),
        ("run echo.onnxtxt --range ids=9:0", "does not fit"),
        ("run echo.onnxtxt --value ids=seven", "ids"),
        ("run echo.onnxtxt --value ids=1.5", "ids"),
        ("run echo.onnxtxt --inputs missing.npz", "missing.npz"),
        ("run echo.onnxtxt --inputs a.npz --inputs b.npz", "one set"),
        ("run echo.onnxtxt --limit speed=1", "speed"),
        ("run echo.onnxtxt --limit tensor_bytes=100 --shape x=99x99 -o out.npz", "tensor_bytes"),
        ("run echo.onnxtxt -o echo.onnxtxt", "is an input"),
        ("run echo.onnxtxt -o ''", "empty"),
        ("run broken.onnxtxt -o out.npz", "'gone'"),
        ("show broken.onnxtxt", "'gone'"),
        ("show double.onnxtxt --level 1 --disable nothing", "nothing"),
        ("inline calling.onnxtxt", "--output"),
        ("inline calling.onnxtxt -o calling.onnxtxt", "is an input"),
        ("inline calling.onnxtxt -o nowhere/flat.onnx", "does not exist"),
        ("inline broken.onnxtxt -o flat.onnx", "'gone'"),
    ],
)
def test_a_bad_option_is_refused_with_its_cause_and_nothing_is_written(refused, line, cause):
    assert cause in refused(line)


def test_run_prints_the_outputs_by_name(assay):
    result = assay("run double.onnxtxt --value 'x=[[1,2]]'")
    assert (result.exit_code, result.stdout) == (0, "y: float32[1,2]\n[[2. 4.]]\n")


def test_run_says_which_operator_it_does_not_know(assay):
    result = assay("run unknown.onnxtxt -o out.npz")
    assert result.exit_code == 3 and "own.Secret" in result.stderr
    assert not Path("out.npz").exists()


def test_show_prints_the_lowered_program_without_calls(assay):
    result = assay("show calling.onnxtxt")
    assert result.exit_code == 0 and "add(" in result.stdout


def test_inline_writes_the_same_model_without_functions(assay):
    assert assay("inline calling.onnxtxt -o flat.onnx").exit_code == 0
    flat = onnx.load("flat.onnx")
    assert [node.op_type for node in flat.graph.node] == ["Add"] and not flat.functions
    assert assay("compare double.onnxtxt flat.onnx").exit_code == 0


def test_subjects_lists_versions_and_passes(assay):
    result = assay("subjects")
    lines = result.stdout.splitlines()
    assert result.exit_code == 0 and "DivMulFusion" in result.stdout
    assert ["ort", "runtime", metadata.version("onnxruntime")] in map(str.split, lines)

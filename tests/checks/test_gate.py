"""The gate: its file, its baseline and its cache."""

import os
import signal
import subprocess
import sys
import time
import tomllib
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import psutil
import pytest

import onnx_assay as assay
from onnx_assay.checks import Node, Result
from onnx_assay.checks.gating import baseline
from onnx_assay.checks.gating.cache import Cache
from onnx_assay.checks.gating.config import Task
from onnx_assay.drift import Drift, Figures
from onnx_assay.drift.figures import StepFigures
from onnx_assay.render import junit_text, plain_text
from onnx_assay.subjects import Handle
from tests.cli.conftest import HEADER
from tests.fuzz.planted import FAULTY, MENDED
from tests.known_cases import known_case, needs
from tests.render.reports import HOSTILE, dense_pair

BASELINE = Path("assay.baseline.toml")


def configure(on=FAULTY, more="depends = []"):
    Path("assay.toml").write_text(f'[[check]]\nmodel = "m/*.onnxtxt"\non = "{on}"\n{more}\n')


def gate(**options):
    report = assay.gate(jobs=1, **options)
    return report, [(Path(x.model).stem, x.standing and x.standing.status) for x in report.results]


def test_it_fails_is_accepted_passes_and_fails_on_only_what_is_new(put):
    put("m/abs"), put("m/floor"), put("m/relu"), configure()
    report, found = gate()
    assert (report.exit_code, found) == (1, [("abs", "new"), ("floor", "new"), ("relu", "passes")])
    assert not BASELINE.exists()
    assert gate(accept=True)[0].exit_code == 0
    accepted = BASELINE.read_bytes()
    report, found = gate()
    assert report.ok and report.gate.cached == 3
    assert found == [("abs", "known"), ("floor", "known"), ("relu", "passes")]

    put("m/relu", "abs"), put("m/floor", "relu")
    report, found = gate(repro="found")
    assert (report.exit_code, found) == (1, [("abs", "known"), ("floor", "fixed"), ("relu", "new")])
    assert report.gate.cached == 1 and BASELINE.read_bytes() == accepted
    assert [path.name for path in Path("found").iterdir()] == ["relu-drop-abs"]
    assert "The gate fails: 1 new, 1 fixed, 1 known" in plain_text(report)
    junit = ElementTree.fromstring(junit_text(report).encode())
    assert [junit.get(key) for key in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    report.save("r.json")
    assert assay.Report.load("r.json") == report


def test_a_known_defect_does_not_hide_a_new_one_in_the_same_model(put):
    put("m/one", "abs"), configure(), gate(accept=True), put("m/one", "both")
    report, _ = gate()
    assert {(x.passes, x.standing.status) for x in report.results} == {
        (("drop_abs",), "known"),
        (("floor_to_ceil",), "new"),
    }
    gate(accept=True), put("m/one", "abs")
    report, _ = gate()
    assert report.ok and "floor_to_ceil" in report.gate.gone[0]


@pytest.mark.parametrize("layers", [1, 9])
def test_nor_does_one_that_no_pass_cures(put, layers):
    def write(last):
        steps = " ".join(f"a{n} = Abs(t{n}) t{n + 1} = Sin(a{n})" for n in range(layers))
        graph = f"g (float[N,3] t0) => (float[N,3] y) {{ {steps} y = {last}(t{layers}) }}"
        Path("m/one.onnxtxt").write_text(f"{HEADER} {graph}")

    put("m/one", "abs"), configure("py:tests.fuzz.planted:without_switches", "dims = { N = 5 }")
    write("Neg"), gate(accept=True), write("Exp")
    assert gate()[1] == [("one", "known")]
    write("Floor")
    known, new = gate()[0].results
    assert (known.standing.status, new.standing.status) == ("known", "new")
    assert new.nodes[-1].op_type == "Floor" and new.warnings[0] == "it shows once Abs is cut out"


BOTH = "a = Abs(x) s = Sin(a) r = Floor(s)"


def found_in(body, functions=""):
    header = '<ir_version: 10, opset_import: ["" : 18, "own" : 1]>'
    graph = f"g (float[5,3] x, bool c) => (float[5,3] y) {{ {body} y = Neg(t) }}"
    Path("m/one.onnxtxt").write_text(f"{header} {graph} {functions}")
    configure("py:tests.fuzz.planted:without_switches")
    return gate()[0]


def test_nor_does_one_in_the_same_function(put):
    put("m/one", "abs")
    function = f'<domain: "own", opset_import: ["" : 18]> F (x) => (r) {{ {BOTH} }}'
    report = found_in("t = own.F(x)", function)
    assert {x.nodes[-1].op_type for x in report.results} == {"Abs", "Floor"}
    assert "may hide" not in plain_text(report)


def test_a_defect_that_repeats_takes_no_branch_with_it(put):
    put("m/one", "abs")
    branches = """then_branch = p () => (float[5,3] r) { k = Exp(v) l = Abs(k) r = Floor(l) },
        else_branch = q () => (float[5,3] e) { e = Neg(v) }"""
    report = found_in(f"a = Abs(x) s = Sin(a) b = Abs(s) v = Sin(b) t = If(c) <{branches}>")
    assert "Floor" in {node.op_type for x in report.results for node in x.nodes}


def test_it_says_where_it_could_not_look(put):
    put("m/one", "abs")
    branches = f"""then_branch = p () => (float[5,3] r) {{ {BOTH} }},
        else_branch = q () => (float[5,3] e) {{ e = Neg(x) }}"""
    found_in(f"[choice] t = If(c) <{branches}>"), gate(accept=True)
    report, _ = gate()
    assert report.ok
    assert "since all of If 'choice' had to be cut out" in " ".join(plain_text(report).split())


def test_a_bad_model_fails_the_gate_and_is_never_accepted(put):
    put("m/relu"), Path("m/bad.onnxtxt").write_text("junk"), configure()
    report, found = gate(accept=True)
    assert (report.exit_code, found) == (2, [("bad", None), ("relu", "passes")])
    assert not BASELINE.exists()


def test_paths_are_read_from_the_files_folder_however_it_was_saved(put):
    before, after = dense_pair()
    Path("a team").mkdir(), onnx.save(before, "a team/a.onnx"), onnx.save(after, "a team/b.onnx")
    text = (
        '[defaults]\non = "tract"\nmin-snr = 10\n[[compare]]\nbefore = "a.onnx"\nafter = "b.onnx"\n'
    )
    Path("a team/assay.toml").write_text(text, "utf-8-sig", newline="\r\n")
    here = Path.cwd()
    assert assay.gate("a team/assay.toml", accept=True).results[0].drift.min_snr == 10
    (entry,) = tomllib.loads(Path("a team", BASELINE).read_text())["result"]
    assert entry["snr"] == pytest.approx(15, abs=2) and Path.cwd() == here


@pytest.mark.parametrize("written", ["'m\\a.onnx'", '"./m/a.onnx"', '"m/"', "'m\\*.onnx'"])
def test_a_model_has_one_name_however_its_path_is_written(put, written):
    Path("m").mkdir(), onnx.save(dense_pair()[0], "m/a.onnx")
    Path("assay.toml").write_text(f"[[check]]\nmodel = {written}\ntrials = 1")
    assert [(x.model, x.verdict) for x in gate()[0].results] == [("m/a.onnx", "same")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[[check]]\nmodel = "m"\nshape = {}', "unknown key 'shape'. Did you mean 'shapes'"),
        ('[[checks]]\nmodel = "m"', "unknown key 'checks'"),
        ('[defaults]\nsead = 1\n[[check]]\nmodel = "m"', "unknown key 'sead'"),
        ('[[check]]\nmodel = "m"\nslack = {db = 1}', "unknown key 'db'"),
        ('[check]\nmodel = "m"', "two brackets"),
        ('[[check]]\nmodel = "m"\nseed = "1"', "'seed' .* must be a whole number"),
        ('[[check]]\nmodel = "m"\nranges = {x = [1]}', r"like .* = \[0, 100\]"),
        ('[[check]]\nmodel = "m"\nshapes = {input.1 = [1]}', "quotes where a name has a dot"),
        ("[[check]]\nmodel = “m”\nseed = 1", "line is: model = “m”. Text goes in straight quotes"),
        ('[[check]]\nmodel = "m\\relu.onnxtxt"', "as an escape"),
        ('[[check]]\nmodel = "m"\ninputs = ""', "'inputs' .* is an empty path"),
        ('on = "ort"\n[[check]]\nmodel = "m"', r"under \[defaults\]"),
        ('[[check]]\nmodel = "m"\ncache = false', "top of the file"),
        ('[[check]]\nmodel = "m"\nrtol = -1', "number 1 .* rtol"),
        ('[[check]]\nmodel = "m"\non = []', "no subject"),
        ('[[check]]\nmodel = "m"\non = "otr"', "no subject 'otr'"),
        ('[[check]]\nmodel = "*.onnx"', "matches no file"),
        ('[[check]]\nmodel = "m"\n[[check]]\nmodel = "m"\non = "ort:all"', "listed twice"),
        ('[[check]]\nmodel = "m"\n[[check]]\nmodel = "m"\nname = ""', "listed twice"),
        ('[[compare]]\nbefore = "m"', "'after' is missing"),
        ('[[check]]\nmodel = "m\\x.onnx"', "single quotes"),
        ('baseline = "assay.toml"\n[[check]]\nmodel = "m"', "is an input"),
        ("", "lists nothing"),
    ],
)
def test_a_fault_in_the_file_is_named_before_any_work(put, text, words):
    put("m/relu"), Path("assay.toml").write_text(text, "utf-8")
    with pytest.raises(assay.AssayError, match=words):
        assay.gate(accept=True)
    assert sorted(path.name for path in Path().iterdir()) == ["assay.toml", "m"]


def test_a_baseline_with_a_merge_conflict_is_refused_and_kept(put):
    put("m/relu"), configure(), BASELINE.write_text("<<<<<<< HEAD")
    with pytest.raises(assay.AssayError, match=r"assay\.baseline\.toml is not valid TOML"):
        assay.gate(accept=True)
    assert BASELINE.read_text() == "<<<<<<< HEAD"


def drifting(snr=30.0, top1=0.9, kl=0.1, verdict="same", kind="quantised", **others):
    outputs = tuple(Figures(name, x, 1) for name, x in {'"y.0': snr, **others}.items())
    drift = Drift(kind, outputs, steps=(StepFigures(top1, kl, 9),))
    return Result("ort", verdict, drift=drift)


def wrong(op="Div", name="a", passes=("Fuse",), version="1"):
    return Result("ort", "differs", "value", (Node(name, op, (name,)),), passes, version=version)


def error(message):
    return Result("ort", "failed", "error", message=message)


SAME, UNSUPPORTED = Result("ort", "same"), Result("ort", "unsupported")


@pytest.mark.parametrize(
    ("old", "new", "status", "code"),
    [
        (wrong(), wrong(name="renamed"), "known", 0),
        (wrong(), wrong("Mul"), "new", 1),
        (wrong(), wrong(passes=()), "new", 1),
        (wrong(), wrong(passes=("FuseL1",)), "new", 1),
        (wrong(), wrong(passes=("FuseL1",), version="2"), "known", 0),
        (wrong(), wrong("Mul", passes=("FuseL1",), version="2"), "new", 1),
        (wrong(), wrong(passes=(), version="2"), "new", 1),
        (wrong(), UNSUPPORTED, "new", 3),
        (SAME, UNSUPPORTED, "worse", 3),
        (UNSUPPORTED, UNSUPPORTED, "known", 0),
        (UNSUPPORTED, wrong(), "new", 1),
        (UNSUPPORTED, SAME, "fixed", 0),
        (Result("ort", "proved"), SAME, "passes", 0),
        (error("a.cc:12 bad size 3 of 'x'"), error("a.cc:19 bad size 4 of 'y'"), "known", 0),
        (error("bad size"), error("bad type"), "new", 1),
        (drifting(), drifting(snr=29.6), "passes", 0),
        (drifting(), drifting(snr=29.4), "worse", 1),
        (drifting(), drifting(snr=-np.inf), "worse", 1),
        (drifting(snr=np.inf), drifting(snr=120), "passes", 0),
        (drifting(snr=np.inf), drifting(snr=90), "worse", 1),
        (drifting(snr=90, kind="second"), drifting(snr=70, kind="second"), "passes", 0),
        (drifting(snr=90, kind="second"), drifting(snr=50, kind="second"), "worse", 1),
        (drifting(z=50), drifting(z=49.7), "passes", 0),
        (drifting(z=50), drifting(z=35), "worse", 1),
        (drifting(z=50), drifting(renamed=35), "passes", 0),
        (drifting(z=50), drifting(renamed=25), "worse", 1),
        (drifting(verdict="inconclusive"), drifting(), "fixed", 0),
        (drifting(verdict="inconclusive"), drifting(snr=20), "worse", 1),
        (drifting(verdict="differs"), drifting(snr=20), "worse", 1),
        (drifting(), drifting(snr=31), "better", 0),
        (drifting(snr=np.inf, kl=np.inf), drifting(snr=np.inf, kl=np.inf), "passes", 0),
        (drifting(), drifting(top1=0.895, kl=0.115), "passes", 0),
        (drifting(), drifting(snr=40, top1=0.88), "worse", 1),
        (drifting(), drifting(kl=0.125), "worse", 1),
        (drifting(verdict="differs"), drifting(verdict="differs"), "known", 0),
        (drifting(verdict="differs"), drifting(snr=20, verdict="differs"), "worse", 1),
    ],
)
def test_how_a_result_stands_against_a_stored_one(old, new, status, code):
    old, new = (replace(x, model=" ".join(HOSTILE) + '\\"\x7f') for x in (old, new))
    stored = tomllib.loads(baseline.baseline_text([baseline.entry_of(old)]))
    (held,), _ = baseline.held_against([new], [baseline.Slack()], baseline.entries_in(stored, ""))
    assert (held.standing.status, assay.Report((held,)).exit_code) == (status, code)


def test_one_accepted_finding_lets_only_one_through():
    found = [wrong(passes=(name,), version="2") for name in ("Other", "Fuse")]
    held, _ = baseline.held_against(found, [baseline.Slack()] * 2, [baseline.entry_of(wrong())])
    assert [x.standing.status for x in held] == ["new", "known"]


def test_two_findings_that_read_alike_are_both_accepted():
    found = [wrong(), wrong(), SAME, SAME]
    held, gone = baseline.held_against(found, [baseline.Slack()] * 4, map(baseline.entry_of, found))
    assert ([x.standing.status for x in held], gone) == (["known"] * 2 + ["passes"] * 2, ())


def scaling(name, y, z=None):
    output, node = (", float[2] z", "z = Mul(x, d)") if z else ("", "")
    ends = f"(float[2] x) => (float[2] y{output}) <float c = {{{y}}}, float d = {{{z or 0}}}>"
    Path(f"{name}.onnxtxt").write_text(f"{HEADER} g {ends} {{ y = Mul(x, c) {node} }}")


COMPARE = '[[compare]]\nbefore = "a.onnxtxt"\nafter = "b.onnxtxt"'
EXPECT = '[[check]]\nmodel = "b.onnxtxt"\ninputs = "x.npz"\nexpected = "right.npz"'


@pytest.mark.parametrize(
    ("table", "accepted", "then", "status"),
    [
        (COMPARE, (2.01, 3), (1.99, 3), "known"),
        (COMPARE, (2.01, 3), (-50, 3), "worse"),
        (COMPARE, (2,), (5,), "worse"),
        (EXPECT, (2.5, 3), (2.1, 3), "better"),
        (EXPECT, (2.5, 3), (2.5, 3.1), "worse"),
    ],
    ids=["as-large", "grown", "behind-a-lost-output", "shrunk", "in-another-output"],
)
def test_an_accepted_difference_may_not_grow(put, table, accepted, then, status):
    x = np.float32([1, 2])
    np.savez("x.npz", x=x), np.savez("right.npz", y=2 * x, z=3 * x)
    Path("assay.toml").write_text(table), scaling("a", 2, 3), scaling("b", *accepted)
    gate(accept=True), scaling("b", *then)
    assert gate()[1][-1] == ("b", status)


@pytest.mark.parametrize(
    "graph",
    [
        "(float[2] x) => (string[2] y) { y = Cast<to = 8>(x) }",
        "(float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x, x) }",
        "(int64[2] x) => (int64[2] y) { y = Neg(x) }",
        "(float[3,3] x) => (float[3,3] y) { y = MatMul(x, x) }",
        "(float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }",
        "(float[2] x) => (float[2] y) { y = RandomNormalLike(x) }",
    ],
)
def test_a_difference_of_any_kind_can_be_accepted(put, graph):
    scaling("a", 2), Path("b.onnxtxt").write_text(f"{HEADER} g {graph}")
    Path("assay.toml").write_text(COMPARE), gate(accept=True)
    assert gate(cache=False)[1] == [("b", "known")]


def test_the_key_follows_which_file_holds_which_weights(put):
    model = dense_pair()[0]
    first, second = (x.name for x in model.graph.initializer[:2])
    for index, tensor in enumerate(model.graph.initializer):
        tensor.raw_data = np.full(64, index, np.float32).tobytes()
    apart = {"all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(model, "a.onnx", save_as_external_data=True, **apart)
    task = Task("check", ("a.onnx",), {})
    key = Cache(Path("c")).key(task)
    Path(first).rename("t"), Path(second).rename(first), Path("t").rename(second)
    assert Cache(Path("c")).key(task) not in (key, None)


def test_the_key_follows_the_packages_that_a_tool_may_use(put, monkeypatch):
    def key(name, version, origin="{}"):
        folder = Path(f"site/{name}.dist-info")
        folder.mkdir(exist_ok=True), (folder / "direct_url.json").write_text(origin)
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}")
        os.utime("site", (len(keys), len(keys)))  # Python keeps a folder's listing by its time.
        keys.append(Cache(Path("c")).key(task))

    task, keys = Task("check", (put("relu"),), {}), []
    Path("site").mkdir(), monkeypatch.syspath_prepend(Path("site").absolute())
    key("passes", 1), key("passes", 1), key("passes", 2), key("passes", 2, '{"url": "git"}')
    assert keys[0] == keys[1] and len({*keys} - {None}) == 3
    key("onnxruntime", 1, '{"dir_info": {"editable": true}}')
    assert keys[-1] is None


def test_the_key_follows_all_that_decides_a_result(put, monkeypatch):
    def save(weight):
        model = dense_pair()[0]
        model.graph.initializer[0].raw_data = np.full(64, weight, np.float32).tobytes()
        Path("w").unlink(missing_ok=True)
        onnx.save(model, "a.onnx", save_as_external_data=True, location="w", size_threshold=0)

    def key(**changes):
        return Cache(Path("c")).key(
            replace(Task("check", ("a.onnx",), {"inputs": ["in"]}), **changes)
        )

    save(1), Path("in").mkdir(), Path("in/0.npy").write_text("a"), Path("tool.py").touch()
    keys = [key()]
    save(1)
    assert key() == keys[0]
    save(2), keys.append(key())
    Path("in/0.npy").write_text("b"), keys.append(key())
    keys += [key(options={"inputs": ["in"], "seed": 1}), key(limits={"nodes": 9})]
    assert key(options={"on": FAULTY}) is None
    keys.append(key(options={"on": FAULTY}, depends=("tool.py",)))
    Path("tool.py").write_text("#"), keys.append(key(options={"on": FAULTY}, depends=("tool.py",)))
    monkeypatch.setattr(Handle, "version", "99"), keys.append(key())
    assert len({*keys} - {None}) == 8


def test_a_damaged_entry_of_the_cache_is_made_again(put):
    put("m/relu"), configure(), gate()
    (entry,) = Path(".assay-cache").glob("*.json")
    entry.write_text("{")
    assert [gate(cache=cache)[0].gate.cached for cache in (True, True, False)] == [0, 1, 0]


def started(*words):
    code = "from onnx_assay.cli import main; main()"
    return subprocess.Popen([sys.executable, "-c", code, *words], stdout=subprocess.PIPE)


@pytest.mark.skipif(os.name == "nt", reason="needs a signal for one process")
def test_ctrl_c_keeps_the_baseline_and_what_was_finished_and_leaves_no_process(put):
    put("m/relu"), configure("py:tests.checks.tools:by_name"), gate(accept=True)
    accepted = BASELINE.read_bytes()
    put("m/abs"), put("m/slow")
    with started("gate", "--accept", "--jobs=2") as process:
        deadline = time.monotonic() + 50
        while not Path("started").exists() or len([*Path(".assay-cache").glob("*.json")]) < 2:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
    while any(map(is_alive, family)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert BASELINE.read_bytes() == accepted
    Path("m/slow.onnxtxt").unlink()
    assert gate()[0].gate.cached == 2


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_two_runs_at_once_leave_one_whole_baseline_and_cache(put):
    put("m/abs"), put("m/relu"), configure()
    with (
        started("gate", "--accept", "--jobs=1") as one,
        started("gate", "--accept", "--jobs=1") as other,
    ):
        assert (one.wait(), other.wait()) == (0, 0)
    report, found = gate()
    assert (report.gate.cached, found) == (2, [("abs", "known"), ("relu", "passes")])


def test_an_upgrade_says_what_broke_what_was_fixed_and_what_stayed(put):
    put("m/abs"), put("m/floor"), put("m/relu")
    forward, back = (
        assay.upgrade(*x, "m", jobs=1, trials=2) for x in ((FAULTY, MENDED), (MENDED, FAULTY))
    )
    assert (forward.exit_code, back.exit_code) == (0, 1)
    assert "0 broke, 1 fixed, 1 stayed" in plain_text(forward, 300)
    assert "1 broke, 0 fixed, 1 stayed" in plain_text(back, 300)


@needs("ort")
def test_an_upgrade_of_a_gate_changes_only_that_tool_in_each_subject(put):
    model = known_case("ort-div-mul-integer").model_path.as_posix()
    subjects = '["onnx-inliner+ort:basic", "ort:none,accuracy=cuda", "onnx-inliner"]'
    Path("assay.toml").write_text(f"[[check]]\nmodel = '{model}'\non = {subjects}")
    report = assay.upgrade("ort,disable=DivMulFusion", "ort", jobs=1)
    assert [(x.subject, x.standing.status) for x in report.results] == [
        ("onnx-inliner+ort:basic", "new"),
        ("ort:none,accuracy=cuda", "passes"),
    ]

"""Every command on one damaged model. Each must end in a verdict or a clear error."""

import traceback
from collections import Counter

from click.testing import CliRunner

from onnx_assay.cli import main
from tests.robustness.damage import damaged

# Low, so that a model which is merely large is refused, and any that takes long is a fault.
LIMITS = ["--limit", "tensor_bytes=4000000", "--limit", "loop_iterations=100"]


def lines_for(folder, seed):
    good, bad, page = (str(folder / name) for name in ("good.onnx", "bad.onnx", "page.html"))
    pair = [(good, bad), (bad, good), (bad, bad)][seed % 3]
    common = ["--seed", str(seed), "--trials", "3" if seed % 4 else "13"]
    reports = ["--json", str(folder / "report.json"), "--html", page]
    return [
        ["inline", bad, "-o", str(folder / "flat.onnx")],
        ["compare", *pair, *common, *reports, *["--min-snr", "20"] * (seed % 2)],
        ["run", bad, *common[:2], *["-o", str(folder / "outputs.npz")] * (seed % 2)],
        ["show", bad, "--level", str(seed % 3)],
        ["check", bad, *common, *reports, "--timeout", "10"],
    ]


def try_damaged(model, seed, folder):
    """How the commands ended, and a line and a traceback for each that ended otherwise."""
    content, changes = damaged(model, seed)
    (folder / "good.onnx").write_bytes(model.SerializeToString())
    (folder / "bad.onnx").write_bytes(content)
    endings, faults = Counter(), []
    for line in lines_for(folder, seed):
        result = CliRunner().invoke(main, [*line, *LIMITS])
        endings[line[0], result.exit_code] += 1
        title = f"seed {seed} ({', '.join(changes)}): {' '.join(line)}"
        if not isinstance(result.exception, SystemExit | None):
            faults.append((title, "".join(traceback.format_exception(result.exception))))
        elif "out of memory" in result.stderr or "Usage:" in result.stderr:
            faults.append((title, result.stderr))
    return endings, faults

"""Install the package as users do, each time into an empty environment, and use it there.

`python -m benchmarks.installs [wheel] [git] [oldest]` runs those parts, or all three, with the
Python that runs this. `git` installs the last commit.
"""

import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "onnx_assay"
DEFECT = ROOT / "tests" / "cases" / "ort-transpose-matmul-vector" / "model.onnxtxt"
SOUND = "g (float[N,4] x) => (float[N,4] y) { t = Erf(x)  y = Softmax(t) }"


def run(*command: object, folder: Path, codes: tuple[int, ...] = (0,)) -> str:
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    if done.returncode not in codes or "Traceback" in done.stderr:
        sys.exit(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def built_wheel(python: Path, folder: Path) -> Path:
    run(python, "-m", "pip", "wheel", "--no-deps", ROOT, folder=folder)
    (wheel,) = folder.glob("*.whl")
    files = (x for x in PACKAGE.rglob("*") if x.is_file() and x.suffix != ".pyc")
    wanted = {"onnx_assay/py.typed", *(x.relative_to(PACKAGE.parent).as_posix() for x in files)}
    if lacking := wanted - {*zipfile.ZipFile(wheel).namelist()}:
        sys.exit(f"the wheel lacks {sorted(lacking)}")
    return wheel


def oldest() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return [requirement.replace(">=", "==") for requirement in project["dependencies"]]


def install_and_use(part: str, folder: Path) -> None:
    run(sys.executable, "-m", "venv", "environment", folder=folder)
    python, assay = (folder / "environment" / "bin" / name for name in ("python", "onnx-assay"))
    source = f"git+{ROOT.as_uri()}" if part == "git" else built_wheel(python, folder)
    pins = oldest() if part == "oldest" else []
    run(python, "-m", "pip", "install", "--no-compile", source, *pins, folder=folder)
    (folder / "sound.onnxtxt").write_text(SOUND)
    shutil.copy(DEFECT, folder / "defect.onnxtxt")
    run(assay, "check", "sound.onnxtxt", folder=folder)
    run(assay, "compare", "sound.onnxtxt", "sound.onnxtxt", folder=folder)
    # A later ONNX Runtime may have cured the defect.
    reports = "--html", "page.html", "--repro", "findings"
    found = run(assay, "check", "defect.onnxtxt", *reports, folder=folder, codes=(0, 1))
    print(f"{part}, Python {sys.version.split()[0]}: {found.splitlines()[0]}", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("wheel", "git", "oldest"):
        with tempfile.TemporaryDirectory() as scratch:
            install_and_use(part, Path(scratch))

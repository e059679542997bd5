"""Damage valid models for a while, and list what ends in neither a verdict nor a clear error.

`python -m benchmarks.mutation FOLDER [--minutes 20] [--seed 0]` keeps each fault in that folder,
and in its `blamed` each model for which ONNX Runtime was blamed, to be read by hand.
"""

import argparse
import faulthandler
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from itertools import count
from pathlib import Path

import onnx

from benchmarks.real_models import fetch
from tests.known_cases import all_cases
from tests.operators.support import node_cases
from tests.robustness.commands import try_damaged

MEMORY, SMALL_SECONDS, REAL_SECONDS = 4 * 2**30, 10, 120


class Hang(Exception):
    pass


def hang(*_: object) -> None:
    raise Hang


def sources() -> list[list[onnx.ModelProto]]:
    """Known cases, ONNX's node cases, and real models."""
    known = [case.model.proto for case in all_cases()]
    plain = [case.model for case in node_cases().values() if "expanded" not in case.name]
    real = [onnx.load(fetch(name)) for name in ("ocr-classifier", "voice", "voice-sequence")]
    return [known, [model for model in plain if model.ByteSize() < 100_000], real]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    known, nodes, real = sources()
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    signal.signal(signal.SIGPROF, hang)
    endings, failed, end = Counter(), 0, time.monotonic() + 60 * options.minutes
    with tempfile.TemporaryDirectory() as scratch:
        for seed in count(options.seed):
            if time.monotonic() > end:
                break
            rng = random.Random(-seed)
            group = rng.choices([known, nodes, real], [15, 85, 0.1])[0]
            seconds = REAL_SECONDS if group is real else SMALL_SECONDS
            signal.setitimer(signal.ITIMER_PROF, seconds, seconds)
            ended, faults = try_damaged(rng.choice(group), seed, Path(scratch))
            endings += ended
            if ended["check", 1] and not faults:
                shutil.copytree(scratch, options.folder / "blamed" / str(seed), dirs_exist_ok=True)
            if faults:
                failed += 1
                kept = shutil.copytree(scratch, options.folder / str(seed), dirs_exist_ok=True)
                (kept / "faults.txt").write_text("\n".join(f"{a}\n{b}" for a, b in faults))
                print(faults[0][0].split(":")[0], faults[0][1].splitlines()[-1][:100], flush=True)
    signal.setitimer(signal.ITIMER_PROF, 0)
    for command in sorted({command for command, _ in endings}):
        print(f"{command:8}", *(f"exit {n}: {endings[command, n]:<6}" for n in range(4)))
    minutes = sum(os.times()[:2]) / 60
    print(f"{seed - options.seed} models in {minutes:.1f} minutes of CPU, {failed} with a fault")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()

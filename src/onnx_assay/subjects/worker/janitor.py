"""Ends the workers and removes their files once the process that started them is gone.

It is a process of its own, because a worker that hangs in native code can notice nothing. Each line
on its input adds a worker's process group or, with a minus sign, takes one away.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress


def main(scratch: str) -> None:
    groups: set[int] = set()
    for group in map(int, sys.stdin):
        if group > 0:
            groups.add(group)
        else:
            groups.discard(-group)
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])

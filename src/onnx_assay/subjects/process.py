"""One worker process, seen from our side."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx_assay.core.errors import OptionError
from onnx_assay.subjects.errors import SubjectFailure
from onnx_assay.subjects.scratch import needing_room, scratch
from onnx_assay.subjects.worker import wire

# Mounts this folder as a package without running its __init__, which needs the rest of the project.
_BOOTSTRAP = """\
import sys, types
sys.path[:] = filter(None, sys.path)
sys.modules["onnx_assay_worker"] = types.ModuleType("onnx_assay_worker")
sys.modules["onnx_assay_worker"].__path__ = [sys.argv[1]]
from onnx_assay_worker.worker.main import main
main()
"""
# OpenVINO has no switch of its own in the environment, and reports nothing where CI is set.
NO_USAGE_REPORTS = {"ORT_DISABLE_TELEMETRY": "1", "CI": "true"}
# With glibc, this saves most of the page faults of loading a model.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
_SECONDS_TO_START = 120
_LAST_WORDS = 600
# A native backtrace would push out the cause, and a thread's number differs from run to run.
_CLUTTER = re.compile(r"(?m)^\s+(\d+: |at ).*|thread '.*' \(\d+\) ")
_LONGEST_WAIT = 1e8


@dataclass(frozen=True)
class Launch:
    """How a worker starts. Handles with equal launches share workers."""

    python: str
    tool: str
    """An adapter's module, or `module:name`."""
    folder: str
    search_path: tuple[str, ...] = ()


class Worker:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.sessions: list[str] = []
        self.has_seen_a_model = False
        self._ready = False
        self._deadline = 0.0
        root = scratch.root()
        with needing_room():
            self._errors = tempfile.TemporaryFile("a+b", buffering=0, dir=root)  # noqa: SIM115
        self._channel, theirs = socket.socketpair()
        arguments = [str(theirs.fileno()), launch.tool, json.dumps(launch.search_path)]
        try:
            self._process = subprocess.Popen(
                [launch.python, "-c", _BOOTSTRAP, Path(__file__).parent, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
                pass_fds=[theirs.fileno()],
                cwd=launch.folder,
                env={
                    **_HUGE_PAGES,
                    **os.environ,
                    **NO_USAGE_REPORTS,
                    "TMPDIR": root,
                    "RUST_BACKTRACE": "0",
                },
                start_new_session=True,
            )
        except OSError as error:
            self._close_files()
            raise OptionError(f"cannot start {launch.python}: {error.strerror}.") from None
        finally:
            theirs.close()
        scratch.tell_janitor(self._process.pid)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: dict[str, Any], timeout: float) -> dict[str, Any]:
        """The worker's reply. After any exception, the worker must be closed."""
        if not self._ready:
            self._wait_until_ready()
        self.has_seen_a_model |= "model" in request
        self._errors.truncate(0)
        reply = self._exchange(wire.pack(request), timeout)
        self.sessions = reply["sessions"]
        return reply

    def _wait_until_ready(self) -> None:
        try:
            problem = self._exchange([], _SECONDS_TO_START).get("message")
        except SubjectFailure as failure:
            problem = failure.message
        if problem:
            raise OptionError(f"cannot load {self.launch.tool} in {self.launch.python}: {problem}")
        self._ready = True

    def _exchange(self, buffers: list[Any], timeout: float) -> dict[str, Any]:
        self._deadline = time.monotonic() + min(timeout, _LONGEST_WAIT)
        try:
            for buffer in buffers:
                self._limit_wait()
                self._channel.sendall(buffer)
            reply: dict[str, Any] = wire.unpack(self._fill)
        except TimeoutError:
            if self.is_alive():
                raise SubjectFailure("hang", f"it gave no answer in {timeout:g} s") from None
            raise SubjectFailure("crash", self._cause_of_death()) from None
        except (OSError, EOFError, ValueError):
            raise SubjectFailure("crash", self._cause_of_death()) from None
        return reply

    def _limit_wait(self) -> None:
        self._channel.settimeout(max(self._deadline - time.monotonic(), 1e-3))

    def _fill(self, buffer: memoryview) -> None:
        while buffer:
            self._limit_wait()
            if not (count := self._channel.recv_into(buffer)):
                raise EOFError
            buffer = buffer[count:]

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self.kill()
        code = self._process.wait()
        how = f"exited with status {code}"
        if code < 0:
            how = f"was ended by signal {-code} ({signal.strsignal(-code)})"
        if code == -signal.SIGKILL:
            how += ", as happens when memory runs out"
        self._errors.seek(max(self._errors.seek(0, os.SEEK_END) - 100 * _LAST_WORDS, 0))
        written = _CLUTTER.sub("", self._errors.read().decode(errors="replace"))
        words = " ".join(written.split())[-_LAST_WORDS:]
        return f"its process {how}" + (f". It last wrote: {words}" if words else "")

    def kill(self) -> None:
        """End the worker and whatever it started. Any thread may call this."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        scratch.tell_janitor(-self._process.pid)

    def close(self) -> None:
        self.kill()
        self._close_files()

    def disown(self) -> None:
        """In a forked child, to which the worker does not belong."""
        self._process.returncode = 0
        self._close_files()

    def _close_files(self) -> None:
        self._channel.close()
        self._errors.close()

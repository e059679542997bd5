"""The workers that are running. Each serves one request at a time, and then waits for the next."""

import atexit
import os
import threading
from collections.abc import Callable
from typing import Any

from onnx_assay.subjects.errors import SubjectFailure
from onnx_assay.subjects.process import Launch, Worker
from onnx_assay.subjects.scratch import scratch

_IDLE_KEPT = 16


class _Pool:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()

    def warm(self, launch: Launch) -> None:
        """Start a worker of this kind if there is none, without waiting for it."""
        with self._lock:
            if not any(worker.launch == launch for worker in (*self._idle, *self._busy)):
                self._keep(Worker(launch))

    def ask(
        self, launch: Launch, request: Callable[[Worker], dict[str, Any]], timeout: float
    ) -> dict[str, Any]:
        worker = self._take(launch)
        used = worker.has_seen_a_model
        try:
            reply = worker.ask(request(worker), timeout)
        except BaseException as error:
            was_closed = not self._release(worker)
            worker.close()
            if was_closed and isinstance(error, Exception):
                raise KeyboardInterrupt("the workers were closed") from None
            if not (used and isinstance(error, SubjectFailure) and error.symptom == "crash"):
                raise
            # An earlier model may have damaged that worker's memory, so a new one decides.
            return self.ask(launch, request, timeout)
        with self._lock:
            if self._release(worker):
                self._keep(worker)
            else:
                worker.close()
        return reply

    def _take(self, launch: Launch) -> Worker:
        with self._lock:
            for worker in reversed(self._idle.copy()):
                if worker.launch == launch:
                    self._idle.remove(worker)
                    if worker.is_alive():
                        break
                    worker.close()
            else:
                worker = Worker(launch)
            self._busy.add(worker)
            return worker

    def _release(self, worker: Worker) -> bool:
        with self._lock:
            was_busy = worker in self._busy
            self._busy.discard(worker)
            return was_busy

    def _keep(self, worker: Worker) -> None:
        self._idle.append(worker)
        if len(self._idle) > _IDLE_KEPT:
            self._idle.pop(0).close()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()
            while self._busy:
                self._busy.pop().kill()  # The thread that waits on it closes its files.

    def disown(self) -> None:
        for worker in (*self._idle, *self._busy):
            worker.disown()
        self._lock, self._idle, self._busy = threading.RLock(), [], set()


pool = _Pool()


def close_workers() -> None:
    """End every worker. A call that waits on one raises KeyboardInterrupt; later calls work."""
    pool.close()


def _at_exit() -> None:
    pool.close()
    scratch.close()


def _after_fork() -> None:
    pool.disown()
    scratch.disown()


atexit.register(_at_exit)
os.register_at_fork(after_in_child=_after_fork)

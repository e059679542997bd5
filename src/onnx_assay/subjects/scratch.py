"""The temporary folder that workers share, and the janitor that clears up however we end."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PosixPath

from onnx_assay.core.errors import OptionError

_JANITOR = Path(__file__).with_name("worker") / "janitor.py"
_SPARE = 2**16  # Bytes.


def no_room(cause: object) -> OptionError:
    """A full disk is no defect of the subject that met it."""
    return OptionError(
        f"cannot write a temporary file: {cause}. Free some space, or set TMPDIR to another disk."
    )


@contextmanager
def needing_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise no_room(error.strerror or error) from None


def require_room(*written: Path) -> None:
    """Raises if these files, or a new one, cannot grow. A subject then cannot be blamed."""
    with needing_room(), scratch.file() as new:
        for path in [*filter(Path.is_file, written)] or [new]:
            with path.open("ab") as file:
                size = file.tell()
                file.write(bytes(_SPARE))
                file.truncate(size)


class _Folder(PosixPath):
    """A path that can be referred to weakly."""


class _Scratch:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._janitor: subprocess.Popen[bytes] | None = None
        self._root = ""

    def root(self) -> str:
        with self._lock:
            if self._janitor is None:
                with needing_room():
                    self._root = tempfile.mkdtemp(prefix="onnx-assay-")
                self._janitor = subprocess.Popen(
                    [sys.executable, "-I", "-S", _JANITOR, self._root],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            return self._root

    def folder(self) -> Path:
        """A new folder, which lasts as long as this very object, such as a model's `folder`."""
        with needing_room():
            folder = _Folder(tempfile.mkdtemp(dir=self.root()))
        weakref.finalize(folder, _remove, str(folder), os.getpid())
        return folder

    @contextmanager
    def file(self, suffix: str = "") -> Iterator[Path]:
        """A new name, whose file goes when the block ends, if it was written at all."""
        path = Path(self.root(), uuid.uuid4().hex + suffix)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def tell_janitor(self, group: int) -> None:
        if self._janitor and self._janitor.stdin:
            with suppress(OSError, ValueError):
                self._janitor.stdin.write(b"%d\n" % group)

    def close(self) -> None:
        with self._lock:
            if self._janitor:
                self._janitor.communicate()
            self._janitor = None

    def disown(self) -> None:
        """In a forked child, whose copy of the pipe would keep the parent's janitor waiting."""
        if self._janitor and self._janitor.stdin:
            self._janitor.stdin.close()
            self._janitor.returncode = 0
        self._lock, self._janitor = threading.Lock(), None


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


scratch = _Scratch()

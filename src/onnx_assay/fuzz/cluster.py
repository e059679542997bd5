"""The Dask cluster that a campaign runs on: its own on loopback, or the user's."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from onnx_assay.core.errors import OptionError

# Dask's status pages listen on every interface unless they are told otherwise.
_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 10
_SETTINGS = {
    "distributed.worker.profile.enabled": False,
    # Dask's debugging logs keep whole tasks and results alive, by default the last thousand.
    "distributed.admin.low-level-log-length": 10,
}


@contextmanager
def connected(scheduler: str | None, jobs: int) -> Iterator[Any]:
    """A Dask client."""
    try:
        import dask
        import distributed
    except ImportError:
        raise OptionError(
            "fuzz needs Dask. In this project's folder, run: pip install '.[fuzz]'"
        ) from None
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_SETTINGS))
        target = scheduler
        if target is None:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            target = stack.enter_context(
                distributed.LocalCluster(
                    n_workers=jobs,
                    threads_per_worker=1,
                    processes=True,
                    host=_LOOPBACK,
                    dashboard_address=f"{_LOOPBACK}:0",
                    worker_dashboard_address=f"{_LOOPBACK}:0",
                    scheduler_kwargs={"dashboard": False},
                    local_directory=scratch,
                    memory_limit=None,
                    silence_logs=logging.CRITICAL,
                    preload=["onnx_assay.fuzz.preload"],
                )
            )
        try:
            client = distributed.Client(target, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError, TimeoutError) as error:
            raise OptionError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
        yield stack.enter_context(client)

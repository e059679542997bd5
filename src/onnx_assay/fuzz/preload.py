"""Dask loads this into each worker of a campaign's own cluster."""

import signal
from typing import Any


def dask_setup(worker: Any) -> None:
    # Ctrl-C reaches the whole process group, and the campaign closes its workers in good order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)

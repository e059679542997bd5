"""Settings for every test."""

import os

# Some tests load a subject in this process, where no worker turns its usage reporting off.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("CI", "true")
# The suite runs in several processes, each of which would otherwise take every core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

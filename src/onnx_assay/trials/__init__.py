"""One model, some inputs and one subject: a verdict.

`examining` sends each kind of subject its way. `running` judges a runtime on each trial, and
`comparing` a second model. Both leave it to `verdicts` to weigh what the oracle found.
"""

from onnx_assay.trials.examining import Examiner, examine
from onnx_assay.trials.outcome import Outcome, Status, Subject

__all__ = ["Examiner", "Outcome", "Status", "Subject", "examine"]

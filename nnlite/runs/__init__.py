"""From a file of samples to a trained model in a folder, and from that to predictions.

This is all that `nnlite train`, `predict` and `export` do.
"""

from nnlite.runs.experiment import Experiment
from nnlite.runs.options import Options, Reading
from nnlite.runs.run import Predictions, Run
from nnlite.runs.sets import Prepared, prepare
from nnlite.runs.training import train

__all__ = ["Experiment", "Options", "Predictions", "Prepared", "Reading", "Run", "prepare", "train"]

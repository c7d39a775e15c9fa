"""Everything around the step: the loop, metrics, logs, and checkpoints that resume exactly."""

from nnlite.train.callback import Callback
from nnlite.train.callbacks.sample_losses import SampleLosses
from nnlite.train.callbacks.stopping import EarlyStopping, RestoreBest
from nnlite.train.callbacks.tensorboard import TensorBoard
from nnlite.train.checkpoint import CheckpointError, read_checkpoint
from nnlite.train.classification import ROCAUC, Accuracy, ErrorRate, MRRAtK, RecallAtK
from nnlite.train.finite import NonFiniteError
from nnlite.train.metrics import Metric
from nnlite.train.objective import Result
from nnlite.train.plots import confusion_matrix, plot_confusion_matrix, plot_curves
from nnlite.train.progress import Every
from nnlite.train.regression import MSE, PSNR, R2, SquaredCorrelation
from nnlite.train.trainer import Trainer

__all__ = [
    "MSE",
    "PSNR",
    "R2",
    "ROCAUC",
    "Accuracy",
    "Callback",
    "CheckpointError",
    "EarlyStopping",
    "ErrorRate",
    "Every",
    "MRRAtK",
    "Metric",
    "NonFiniteError",
    "RecallAtK",
    "RestoreBest",
    "Result",
    "SampleLosses",
    "SquaredCorrelation",
    "TensorBoard",
    "Trainer",
    "confusion_matrix",
    "plot_confusion_matrix",
    "plot_curves",
    "read_checkpoint",
]

"""Gradients as values, and ops of your own."""

import importlib
from typing import TYPE_CHECKING

from nnlite.autograd import functional
from nnlite.autograd.anomaly_mode import detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from nnlite.autograd.function import Function, FunctionCtx
from nnlite.autograd.gradcheck import gradcheck, gradgradcheck
from nnlite.autograd.gradients import backward, grad
from nnlite.autograd.variable import Variable
from nnlite.core import absent, grad_mode as grad_mode
from nnlite.core.grad_mode import (
    enable_grad as enable_grad,
    inference_mode as inference_mode,
    no_grad as no_grad,
    set_grad_enabled as set_grad_enabled,
)

__all__ = [
    "Function",
    "FunctionCtx",
    "Variable",
    "backward",
    "detect_anomaly",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "is_anomaly_enabled",
    "set_detect_anomaly",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        if name == "profiler":  # It is built on `explain`, which loads on first use.
            return importlib.import_module("nnlite.autograd.profiler")
        raise AttributeError(absent.message(f"autograd.{name}"))

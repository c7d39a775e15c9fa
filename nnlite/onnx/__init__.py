"""Writing a model as an ONNX file, so that it runs without Python. See docs/onnx.md."""

from __future__ import annotations

import contextvars
import enum
import os
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, TypeAlias

from nnlite.core.device import is_array
from nnlite.core.files import PathLike, atomic_write
from nnlite.core.nested import map_nested
from nnlite.ops.operands import read

__all__ = ["ExportError", "TrainingMode", "export", "is_in_onnx_export"]

DynamicAxes: TypeAlias = Mapping[str, Mapping[int, str] | Sequence[int]]
_exporting = contextvars.ContextVar("exporting", default=False)


class ExportError(RuntimeError):
    """The model does something that its graph would not do."""


class TrainingMode(enum.Enum):
    """The mode that a model is exported in."""

    EVAL, PRESERVE, TRAINING = False, None, True


def is_in_onnx_export() -> bool:
    """Whether `export` is running the model."""
    return _exporting.get()


def export(
    model: Callable[..., Any],
    args: Any = (),
    f: PathLike | IO[bytes] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: DynamicAxes | None = None,
    opset_version: int | None = None,
    training: TrainingMode = TrainingMode.EVAL,
    export_params: bool = True,
    keep_initializers_as_inputs: bool | None = False,
    verbose: bool | None = None,
    do_constant_folding: bool = True,
    dynamo: bool = False,
    external_data: bool = False,
    optimize: bool = True,
) -> Any:
    """Write what `model(*args, **kwargs)` computes to the file `f`. Returns the `onnx.ModelProto`.

    The tensors among the arguments become the graph's inputs, and all else is built in.
    `dynamic_axes` says which of their sizes may change, as in `{"input": {0: "batch"}}`. What a
    graph cannot do raises `ExportError`, and then nothing is written. The last four options are
    hints, with no effect.
    """
    try:
        import onnx
    except ImportError as error:
        raise ImportError("onnx.export needs onnx: pip install onnx") from error
    from nnlite.onnx.exporting import to_model

    if not export_params or keep_initializers_as_inputs:
        raise ValueError("onnx.export: got a request for weights as inputs, expected them built in")
    args = args if isinstance(args, tuple) else (args,)
    if not kwargs and args and isinstance(args[-1], dict):  # As in PyTorch.
        args, kwargs = args[:-1], args[-1]
    arguments = map_nested(
        lambda x: read("onnx.export", x) if is_array(x) else x, (args, dict(kwargs or {}))
    )
    names = input_names or [], output_names or []
    token = _exporting.set(True)
    try:
        mode = TrainingMode(training).value
        proto = to_model(model, arguments, *names, dynamic_axes or {}, opset_version or 18, mode)
    finally:
        _exporting.reset(token)
    if verbose:
        print(onnx.printer.to_text(proto.graph))
    if isinstance(f, str | os.PathLike):
        with atomic_write(f) as file:
            file.write(proto.SerializeToString())
    elif f is not None:
        f.write(proto.SerializeToString())
    return proto

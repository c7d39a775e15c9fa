"""From `export`'s arguments to a checked model."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import onnx

from nnlite.core.nested import leaves
from nnlite.core.random import seeded_globals
from nnlite.core.tensor import Tensor
from nnlite.nn import Module
from nnlite.nn.parameter import UninitializedParameter
from nnlite.onnx import DynamicAxes, ExportError, writing
from nnlite.onnx.graph import Value
from nnlite.onnx.probing import Prober
from nnlite.onnx.sizes import columns

OPSETS = range(11, 24)


def to_model(
    model: Callable[..., Any],
    arguments: tuple[Sequence[Any], dict[str, Any]],
    input_names: Sequence[str],
    output_names: Sequence[str],
    dynamic_axes: DynamicAxes,
    opset: int,
    training: bool | None,
) -> onnx.ModelProto:
    if opset not in OPSETS:
        raise ValueError(
            f"onnx.export: got opset_version={opset}, expected {OPSETS[0]} to {OPSETS[-1]}"
        )
    if isinstance(model, Module) and leaves(list(model.parameters()), UninitializedParameter):
        raise ValueError(
            "onnx.export: got a lazy layer that has no weights yet. Call it once first"
        )
    for x in leaves(arguments):  # Its tensors would be built in, and the graph would ignore them.
        fields = [getattr(x, name, None) for name in getattr(x, "__slots__", ())]
        if not isinstance(x, Tensor) and leaves([getattr(x, "__dict__", {}), fields], Tensor):
            raise ValueError(
                f"onnx.export: got tensors in a {type(x).__name__}, "
                "expected them in tuples, lists or dicts"
            )
    tensors = leaves(arguments, Tensor)
    inputs = names_for("input", input_names, len(tensors))
    axes = [_axes(dynamic_axes, name, x.ndim) for name, x in zip(inputs, tensors, strict=True)]
    with _in_mode(model, training), seeded_globals(0):
        graph, runs = Prober(model, arguments, axes, opset).graph()
    outputs = names_for("output", output_names, len(graph.outputs))
    names = [*inputs, *outputs]
    if twice := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise ValueError(f"onnx.export: got the name {twice[0]!r} twice, expected each once")
    if unknown := dynamic_axes.keys() - names:
        raise ValueError(f"onnx.export: got dynamic axes for {min(unknown)!r}, expected {names}")

    # An output's axis that has always had the size of a dynamic one takes its name.
    known = {tuple(run.sizes[name] for run in runs): name for name in runs[0].sizes}

    def shape(name: str, values: Sequence[Value]) -> list[int | str]:
        named = _axes(dynamic_axes, name, values[0].ndim)
        return [
            named.get(dim)
            or (known.get(sizes, f"{name}_{dim}") if len(set(sizes)) > 1 else sizes[0])
            for dim, sizes in enumerate(columns([x for x in values if x.ndim == values[0].ndim]))
        ]

    ends = zip(*[run.graph.inputs + run.graph.outputs for run in runs], strict=True)
    shapes = dict(zip(names, map(shape, names, ends), strict=True))
    proto = writing.model(graph, {n: shapes[n] for n in inputs}, {n: shapes[n] for n in outputs})
    try:
        onnx.checker.check_model(proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(f"onnx.export: opset {opset} cannot express the model: {error}") from None
    return proto


def names_for(kind: str, given: Sequence[str], count: int) -> list[str]:
    if isinstance(given, str) or len(given) > count or not all(given):
        raise ValueError(f"onnx.export: got {kind}_names={given!r}, expected a list of {count}")
    return [*given, *(f"{kind}_{i}" if count > 1 else kind for i in range(len(given), count))]


def _axes(dynamic_axes: DynamicAxes, name: str, ndim: int) -> dict[int, str]:
    given = dynamic_axes.get(name, {})
    if not all(isinstance(dim, int) and -ndim <= dim < ndim for dim in given):
        raise ValueError(
            f"onnx.export: got the dynamic axes {given} for {name!r}, which has {ndim} axes"
        )
    if isinstance(given, Mapping):
        return {dim % ndim: label for dim, label in given.items()}
    return {dim % ndim: f"{name}_{dim % ndim}" for dim in given}


@contextlib.contextmanager
def _in_mode(model: Any, training: bool | None) -> Iterator[None]:
    modes = [(part, part.training) for part in model.modules()] if isinstance(model, Module) else []
    try:
        if modes and training is not None:
            model.train(training)
        yield
    finally:
        for part, mode in modes:
            part.training = mode

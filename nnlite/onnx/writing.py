"""A graph as ONNX's protocol buffer."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import onnx
from onnx import helper, numpy_helper

from nnlite.onnx import ExportError
from nnlite.onnx.graph import Graph, Value, element_type

#: The name of each input or output, with its shape. A dynamic axis has a name for a size.
Signature: TypeAlias = Mapping[str, Sequence[int | str] | None]


def model(graph: Graph, inputs: Signature, outputs: Signature) -> onnx.ModelProto:
    names: dict[Any, str] = {None: ""}
    names.update(zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True))
    taken, constants = set(names.values()), {}
    numbers = itertools.count()

    def fresh(stem: str, wanted: str = "") -> str:
        while wanted in taken:
            wanted = f"{stem}_{next(numbers)}"
        taken.add(wanted)
        return wanted

    def name_of(x: Value | None) -> str:
        if x is None or x.array is None:
            return names[x]
        is_small = x.array.size <= 16 and not x.name  # Equal ones are stored once.
        key = (x.dtype, x.array.shape, x.array.tobytes()) if is_small else id(x.array)
        if key not in names:
            names[key] = fresh("constant", x.name)
            constants[names[key]] = x.array
        return names[key]

    nodes = []
    for node in graph.nodes:
        names.update({y: fresh(node.type) for y in node.outputs if y not in names})
        given, made = list(map(name_of, node.inputs)), list(map(name_of, node.outputs))
        while not given[-1]:
            given.pop()
        nodes.append(helper.make_node(node.type, given, made, made[0], **node.attributes))
    if (size := sum(x.nbytes for x in constants.values())) > 2e9:
        raise ExportError(f"onnx.export: got {size / 1e9:.1f} GB of weights, expected 2 at most")

    def described(values: Sequence[Value], signature: Signature) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(name, element_type(x.dtype), shape)
            for x, (name, shape) in zip(values, signature.items(), strict=True)
        ]

    weights = [numpy_helper.from_array(x, name) for name, x in constants.items()]
    ends = described(graph.inputs, inputs), described(graph.outputs, outputs)
    opsets = [helper.make_opsetid("", graph.opset)]
    return helper.make_model(
        helper.make_graph(nodes, "main", *ends, weights),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="nnlite",
    )

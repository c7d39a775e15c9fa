import numpy as np
import onnx
import onnxruntime

import nnlite
from nnlite.core.nested import leaves


def run(model, *inputs):
    """What ONNX Runtime gives for a file or a model."""
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    pairs = zip(session.get_inputs(), leaves(inputs), strict=True)
    return session.run(None, {place.name: np.array(x, order="C") for place, x in pairs})


def assert_agrees(proto, model, *inputs):
    actual = run(proto, *inputs)
    with nnlite.no_grad():
        expected = leaves(model(*inputs), nnlite.Tensor)
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b.numpy(), 1e-4, 1e-4, strict=True)


def check(model, make, sizes, *others, **options):
    """Export at `make(*sizes)`, with each of those sizes dynamic, and compare at the others too."""
    if isinstance(model, nnlite.nn.Module):
        model.eval()
    marks = [13, 17, 19][: len(sizes)]
    axes = {
        f"x{i}": {dim: f"n{marks.index(n)}" for dim, n in enumerate(x.shape) if n in marks}
        for i, x in enumerate(leaves(make(*marks)))
    }
    proto = nnlite.onnx.export(
        model, as_tuple(make(*sizes)), input_names=list(axes), dynamic_axes=axes, **options
    )
    for each in (sizes, *others):
        assert_agrees(proto, model, *as_tuple(make(*each)))
    return proto


def as_tuple(x):
    return x if isinstance(x, tuple) else (x,)


def types(proto):
    return {node.op_type for node in proto.graph.node}

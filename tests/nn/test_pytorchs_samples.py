"""Every module that PyTorch keeps samples for, on all of those samples."""

import functools

import numpy as np
import pytest

import nnlite
from nnlite import nn
from tests.nn.twins import arrays_of, assert_same, backpropagate, leaves

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")

MISSING = {"LinearCrossEntropyLoss"}
NAMES = """AdaptiveAvgPool# AdaptiveMaxPool# AvgPool# BatchNorm# CircularPad# ConstantPad# Conv#
ConvTranspose# InstanceNorm# LPPool# LazyConv# LazyConvTranspose# MaxPool# ReflectionPad#
ReplicationPad# ZeroPad# BCELoss BCEWithLogitsLoss Bilinear CELU CTCLoss CosineEmbeddingLoss
CrossEntropyLoss ELU Embedding FractionalMaxPool2d FractionalMaxPool3d GELU GLU GRU GRUCell
GaussianNLLLoss GroupNorm Hardshrink Hardswish Hardtanh HingeEmbeddingLoss HuberLoss KLDivLoss
L1Loss LSTM LSTMCell LayerNorm LeakyReLU Linear LocalResponseNorm LogSigmoid LogSoftmax MSELoss
MarginRankingLoss Mish MultiLabelMarginLoss MultiLabelSoftMarginLoss MultiMarginLoss
MultiheadAttention NLLLoss PReLU PoissonNLLLoss RMSNorm RNN RNNCell ReLU ReLU6 SELU SiLU Sigmoid
SmoothL1Loss SoftMarginLoss Softmax Softmax2d Softmin Softplus Softshrink Softsign Tanh Tanhshrink
Threshold Transformer TransformerDecoderLayer TransformerEncoder TransformerEncoderLayer"""
#: Written out, because importing the samples takes seconds, and collecting tests should not.
SAMPLED = sorted({name.replace("#", f"{n}d") for name in NAMES.split() for n in (1, 2, 3)})


@functools.cache
def entries():
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_modules import module_db

    return {entry.name.removeprefix("nn."): entry for entry in module_db}


def converted(value, engine, seen):
    """A sample's arguments for either engine. Every float tensor becomes a leaf of its own."""
    again = functools.partial(converted, engine=engine, seen=seen)
    if isinstance(value, torch.Tensor):
        if id(value) not in seen:
            copy = engine.tensor(value.detach().numpy().copy())
            seen[id(value)] = copy.requires_grad_(value.requires_grad)
        return seen[id(value)]
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return engine.nn.utils.rnn.PackedSequence(*map(again, value))
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(again, value))
    if isinstance(value, dict):
        return {name: again(item) for name, item in value.items()}
    if engine is torch:
        return value
    if isinstance(value, torch.dtype):
        return getattr(nnlite, str(value).removeprefix("torch."))
    if isinstance(value, torch.nn.TransformerEncoderLayer):
        attention, first = value.self_attn, value.linear1
        sizes = first.in_features, attention.num_heads, first.out_features, value.dropout.p
        options = value.norm1.eps, attention.batch_first, value.norm_first, first.bias is not None
        return nn.TransformerEncoderLayer(*sizes, again(value.activation), *options)
    return getattr(nn.functional, value.__name__) if callable(value) else value


def built(engine, name, sample, dtype):
    given = sample.constructor_input
    args, kwargs = converted((given.args, given.kwargs), engine, {})
    return getattr(engine.nn, name)(*args, **kwargs).to(getattr(engine, dtype))


def step(engine, module, sample, training):
    for part in module.train(training).modules():  # The engines would draw other masks.
        if isinstance(part, engine.nn.Dropout | engine.nn.MultiheadAttention):
            part.eval()
    module.zero_grad()
    seen, given = {}, sample.forward_input
    args, kwargs = converted((given.args, given.kwargs), engine, seen)
    outputs = leaves(module(*args, **kwargs))
    if any(y.requires_grad for y in outputs):
        backpropagate(engine, outputs)
    sources = [x for x in [*seen.values(), *module.parameters()] if x.requires_grad]
    grads = [engine.zeros_like(x) if x.grad is None else x.grad for x in sources]
    return [*outputs, *grads, *module.state_dict().values()]


def compare(name, sample, dtype, tolerance):
    theirs, ours = (built(engine, name, sample, dtype) for engine in (torch, nnlite))
    if name.startswith("Lazy"):
        step(torch, theirs, sample, False)
    else:
        assert repr(ours) == repr(theirs)
    for weight in theirs.parameters():  # Initial ones and zeros would hide a mistake.
        weight.data += 0.1 * torch.randn_like(weight)
    ours.load_state_dict(arrays_of(theirs))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for training in (True, False) if entries()[name].train_and_eval_differ else (True,):
        expected = step(torch, theirs, sample, training)
        if (
            hasattr(theirs, "ignore_index")
            and (sample.forward_input.args[1] == theirs.ignore_index).all()
        ):
            expected[0] = expected[0].nan_to_num()  # The mean of no losses is 0 here, not NaN.
        assert_same(step(nnlite, ours, sample, training), expected, tolerance)


def test_no_module_is_left_out():
    assert set(entries()) == {*SAMPLED, *MISSING}
    assert not MISSING & set(nn.__all__)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float32", 1e-3)])
@pytest.mark.parametrize("name", SAMPLED)
def test_values_gradients_state_and_printing_agree(name, dtype, tolerance):
    entry = entries()[name]
    torch.manual_seed(0)
    np.random.seed(0)
    options = {"device": "cpu", "dtype": getattr(torch, dtype), "requires_grad": True}
    samples = list(entry.module_inputs_func(entry, **options, training=True))
    assert samples
    # float32 is there for the dtypes of the results, which a few samples show.
    for i, sample in enumerate(samples if dtype == "float64" else samples[:3]):
        try:
            compare(name, sample, dtype, tolerance)
        except Exception as error:
            error.add_note(f"Sample {i}: {sample.desc}")
            raise

"""One table of every module, each beside its PyTorch twin."""

import copy
import inspect
import pickle
import warnings

import numpy as np
import pytest

import nnlite
from nnlite import nn
from tests.nn.twins import (
    arrays_of,
    assert_same,
    assert_same_distribution,
    backpropagate,
    leaves,
    tensors,
)

stream = np.random.default_rng(0)


def normal(*shape):
    return stream.normal(size=shape)


def unit(*shape):
    return stream.uniform(0.05, 0.95, shape)


def integers(count, *shape):
    return stream.integers(count, size=shape)


class Row:
    """How to build a module in either engine, and what to call it on."""

    def __init__(self, name, *args, **options):
        self.name, self.args, self.options = name, args, options

    def on(self, *inputs, **keywords):
        self.inputs, self.keywords = inputs, keywords
        return self

    def build(self, engine):
        def given(value):
            if isinstance(value, Row):
                return value.build(engine)
            return engine.tensor(value).float() if isinstance(value, np.ndarray) else value

        options = {name: given(value) for name, value in self.options.items()}
        with warnings.catch_warnings(action="ignore" if engine is not nnlite else "error"):
            return getattr(engine.nn, self.name)(*map(given, self.args), **options)

    def run(self, engine, module, dtype="float32"):
        """The outputs, and the inputs that they came from."""
        inputs = tensors(engine, self.inputs, dtype)
        with warnings.catch_warnings(action="ignore" if engine is not nnlite else "error"):
            return leaves(module(*inputs, **tensors(engine, self.keywords, "float32"))), leaves(
                inputs
            )


ROWS, SEQUENCES, IMAGES = normal(5, 4), normal(3, 4, 9), normal(2, 4, 7, 6)
STEPS, TOKENS = normal(5, 3, 4), normal(5, 3, 8)
LATER = np.triu(np.ones((5, 5), bool), 1)
ABSENT = np.arange(5) >= np.array([[5], [2], [3]])
PADDING_MODES = ["zeros", "reflect", "replicate", "circular"]


def recurrent_rows(name):
    def state(*shape):
        return (normal(*shape), normal(*shape)) if name == "LSTM" else normal(*shape)

    return [
        Row(name, 4, 6).on(STEPS),
        Row(name, 4, 6, bias=False, batch_first=True).on(STEPS, state(1, 5, 6)),
        Row(name, 4, 6, 3, bidirectional=True).on(STEPS, state(6, 3, 6)),
        Row(name, 4, 6, 2, batch_first=True, bidirectional=True).on(ROWS, state(4, 6)),
        Row(name, 4, 6, 2, dropout=1.0).on(STEPS),
        Row(name, 4, 6).on(ROWS),
        Row(f"{name}Cell", 4, 6).on(ROWS),
        Row(f"{name}Cell", 4, 6, False).on(ROWS, state(5, 6)),
        Row(f"{name}Cell", 4, 6).on(normal(4), state(6)),
    ]


TABLE = [
    Row("Linear", 4, 3).on(ROWS),
    Row("Linear", 9, 3, False).on(SEQUENCES),
    Row("Identity", 7, unused=True).on(ROWS),
    Row("Flatten").on(IMAGES),
    Row("Flatten", 0, 1).on(IMAGES),
    Row("Unflatten", 1, (2, -1)).on(SEQUENCES),
    Row("Sequential", Row("Linear", 4, 3), Row("BatchNorm1d", 3), Row("Tanh")).on(ROWS),
    Row("Embedding", 7, 3).on(integers(7, 4, 5)),
    Row("Embedding", 3, 4, padding_idx=-2).on(integers(3, 20)),
    Row("Embedding", 3, 4, 1).on(np.array(2, np.int32)),
    *(Row(name).on(3 * ROWS) for name in ["ReLU", "LeakyReLU", "Tanh", "Sigmoid", "GELU"]),
    *(Row(name).on(15 * ROWS) for name in ["SiLU", "ELU", "Softplus"]),
    Row("LeakyReLU", 0.2).on(ROWS),
    Row("GELU", "tanh").on(3 * ROWS),
    Row("ELU", 0.3).on(ROWS),
    Row("Softplus", 2, 1).on(ROWS),
    Row("Softmax", -1).on(SEQUENCES),
    Row("Softmax").on(SEQUENCES),
    Row("LogSoftmax", dim=1).on(SEQUENCES),
    *(Row(name, p).on(IMAGES) for name in ["Dropout", "Dropout2d"] for p in [0, 1]),
    Row("Conv1d", 4, 6, 3).on(SEQUENCES),
    Row("Conv1d", 4, 6, (3,), 2, 3, 2, 2, False).on(SEQUENCES[0]),
    *(Row("Conv1d", 4, 2, 4, padding="same", padding_mode=m).on(SEQUENCES) for m in PADDING_MODES),
    Row("Conv1d", 4, 2, 3, padding=2, padding_mode="circular").on(SEQUENCES[0]),
    Row("Conv2d", 4, 6, 3).on(IMAGES),
    Row("Conv2d", 4, 6, (3, 2), (2, 1), (2, 1), (1, 2), 2, False).on(IMAGES[0]),
    *(Row("Conv2d", 4, 2, (4, 3), 1, "same", padding_mode=m).on(IMAGES) for m in PADDING_MODES),
    *(Row("Conv2d", 4, 2, 3, 2, (1, 2), padding_mode=m).on(IMAGES) for m in PADDING_MODES),
    Row("ConvTranspose2d", 4, 3, 4, 2, 1).on(IMAGES),
    Row("ConvTranspose2d", 4, 6, (3, 2), (2, 3), (1, 0), (1, 2), 2, False, 2).on(IMAGES[0]),
    Row("ConvTranspose2d", 4, 3, 3, 2, 1).on(IMAGES, output_size=(2, 3, 14, 11)),
    Row("MaxPool1d", 2).on(SEQUENCES),
    Row("MaxPool1d", 3, 2, 1, 2, ceil_mode=True).on(SEQUENCES[0]),
    Row("MaxPool2d", 2).on(IMAGES),
    Row("MaxPool2d", (3, 2), 2, 1, (1, 2), ceil_mode=True).on(IMAGES),
    Row("AvgPool2d", 2).on(IMAGES),
    Row("AvgPool2d", 3, 2, 1, True, False).on(IMAGES),
    Row("AvgPool2d", 3, divisor_override=2).on(IMAGES[0]),
    Row("AdaptiveAvgPool2d", 1).on(IMAGES),
    Row("AdaptiveAvgPool2d", (3, None)).on(IMAGES),
    *(
        Row(name, padding).on(IMAGES)
        for name in ["ZeroPad2d", "ReflectionPad2d", "ReplicationPad2d"]
        for padding in [2, (1, 0, -2, 3)]
    ),
    Row("Upsample", scale_factor=2).on(IMAGES),
    Row("Upsample", (10, 4)).on(IMAGES),
    Row("Upsample", scale_factor=(1.5, 0.7), mode="bilinear").on(IMAGES),
    Row("Upsample", 13, mode="linear", align_corners=True).on(SEQUENCES),
    Row("BatchNorm1d", 4).on(ROWS),
    Row("BatchNorm1d", 4, 0.1, None).on(SEQUENCES),
    Row("BatchNorm1d", 4, affine=False, track_running_stats=False).on(ROWS),
    Row("BatchNorm2d", 4).on(3 * IMAGES + 2),
    Row("BatchNorm2d", 4, momentum=0.5, bias=False).on(IMAGES[:1]),
    Row("LayerNorm", 9).on(SEQUENCES),
    Row("LayerNorm", [4, 9], 0.1, bias=False).on(SEQUENCES),
    Row("LayerNorm", (5, 4), elementwise_affine=False).on(ROWS),
    *recurrent_rows("RNN"),
    *recurrent_rows("GRU"),
    *recurrent_rows("LSTM"),
    Row("RNN", 4, 6, 2, "relu", False, True).on(STEPS),
    Row("RNNCell", 4, 6, nonlinearity="relu").on(ROWS, normal(5, 6)),
    Row("MultiheadAttention", 8, 2).on(TOKENS, normal(4, 3, 8), normal(4, 3, 8)),
    Row("MultiheadAttention", 8, 2).on(TOKENS, TOKENS, TOKENS, ABSENT, False, LATER),
    Row("MultiheadAttention", 8, 4, bias=False, batch_first=True).on(
        TOKENS, TOKENS, TOKENS, None, True, normal(20, 3, 3), False
    ),
    Row("MultiheadAttention", 8, 2, batch_first=True).on(
        TOKENS[:, 0], TOKENS[:, 1], TOKENS[:, 2], ABSENT[1], attn_mask=LATER
    ),
    Row("TransformerEncoderLayer", 8, 2, 16, 0.0).on(TOKENS, None, ABSENT),
    Row("TransformerEncoderLayer", 8, 2, 16, 0.0, "gelu", 0.1, True, True, False).on(TOKENS),
    Row(
        "TransformerEncoder", Row("TransformerEncoderLayer", 8, 2, 16, 0.0), 2, Row("LayerNorm", 8)
    ).on(TOKENS, LATER, is_causal=True),
    *(
        Row(name, reduction=reduction).on(ROWS, normal(5, 4))
        for name in ["MSELoss", "L1Loss", "HuberLoss", "SmoothL1Loss"]
        for reduction in ["mean", "none"]
    ),
    Row("HuberLoss", "sum", 0.4).on(ROWS, normal(5, 4)),
    *(Row("SmoothL1Loss", beta=beta).on(ROWS, normal(5, 4)) for beta in [0, 2]),
    Row("BCELoss").on(unit(5, 4), unit(5, 4)),
    Row("BCELoss", unit(4), reduction="none").on(unit(5, 4), unit(5, 4)),
    Row("BCEWithLogitsLoss").on(10 * ROWS, unit(5, 4)),
    Row("BCEWithLogitsLoss", unit(5, 1), reduction="sum", pos_weight=unit(4)).on(ROWS, unit(5, 4)),
    Row("KLDivLoss").on(ROWS, unit(5, 4)),
    Row("KLDivLoss", reduction="batchmean", log_target=True).on(ROWS, normal(5, 4)),
    Row("NLLLoss").on(ROWS, integers(4, 5)),
    Row("NLLLoss", unit(4), ignore_index=1, reduction="none").on(SEQUENCES, integers(4, 3, 9)),
    Row("CrossEntropyLoss").on(ROWS, unit(5, 4)),
    Row("CrossEntropyLoss", unit(4), ignore_index=1, label_smoothing=0.2).on(
        SEQUENCES, integers(4, 3, 9)
    ),
    # What PyTorch keeps no samples of.
    *(Row(name, 0).on(IMAGES[0]) for name in ["Dropout1d", "AlphaDropout", "FeatureAlphaDropout"]),
    Row("Dropout3d", 1).on(IMAGES),
    Row("RReLU", 0.25, 0.25).on(ROWS),
    Row("Hardsigmoid").on(9 + ROWS),
    Row("PixelShuffle", 2).on(IMAGES),
    Row("PixelUnshuffle", 2).on(IMAGES[:, :, 1:]),
    Row("ChannelShuffle", 2).on(IMAGES),
    Row("Unfold", (3, 2), 2, 1, 2).on(IMAGES),
    Row("Fold", (4, 4), 2).on(SEQUENCES),
    Row("MaxUnpool1d", 3, 1).on(ROWS, np.tile([0, 2, 2, 5], (5, 1))),
    Row("MaxUnpool2d", 2).on(SEQUENCES, np.arange(108).reshape(3, 4, 9), (9, 19)),
    Row("MaxUnpool3d", 2, 2, 1).on(IMAGES, np.arange(336).reshape(2, 4, 7, 6)),
    Row("UpsamplingNearest2d", scale_factor=2).on(IMAGES),
    Row("UpsamplingBilinear2d", (3, 9)).on(IMAGES),
    Row("CosineSimilarity").on(ROWS, np.zeros((1, 4))),
    Row("PairwiseDistance", 1, keepdim=True).on(ROWS, normal(4)),
    Row("Embedding", 4, 3, 1, 1.0, 1.0, True).on(integers(4, 2, 5)),
    Row("EmbeddingBag", 4, 3, max_norm=1.0, padding_idx=0).on(integers(4, 3, 5)),
    Row("EmbeddingBag", 9, 3, mode="max").on(np.arange(9), np.array([0, 4, 4, 5])),
    Row("SyncBatchNorm", 4).on(SEQUENCES),
    Row("DataParallel", Row("Linear", 4, 3)).on(ROWS),
    Row("LSTM", 4, 6, 2, bidirectional=True, proj_size=3).on(ROWS, (normal(4, 3), normal(4, 6))),
    Row("MultiheadAttention", 8, 2, 0.0, True, True, True, 4, 4).on(
        TOKENS, STEPS, STEPS, ABSENT, True, LATER, is_causal=True
    ),
    Row("TransformerDecoder", Row("TransformerDecoderLayer", 8, 2, 16, 0.0), 2).on(
        TOKENS, normal(5, 3, 8), LATER, memory_key_padding_mask=ABSENT
    ),
    Row("AdaptiveLogSoftmaxWithLoss", 4, 9, [2, 5], 2.0).on(ROWS, np.array([0, 8, 2, 4, 5])),
    Row("TripletMarginLoss", 2.0, 1, swap=True).on(ROWS, normal(5, 4), normal(5, 4)),
    Row("TripletMarginWithDistanceLoss", distance_function=Row("CosineSimilarity")).on(
        ROWS, normal(5, 4), normal(5, 4)
    ),
    Row("NLLLoss2d", None, False, 1).on(IMAGES, integers(4, 2, 7, 6)),
    Row("CrossEntropyLoss", None, None, 1, False).on(ROWS, integers(4, 5)),
]
each_row = pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)

#: These have no forward pass of their own. See test_containers.py and test_module.py.
HOLDERS = {"Module", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList"}
BASES = {"RNNBase", "RNNCellBase"}
MODULES = [
    name
    for name in nn.__all__
    if name[0].isupper() and issubclass(getattr(nn, name), nn.Module) and name not in BASES
]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_every_module_has_a_row_or_samples_of_pytorchs():
    from tests.nn.test_pytorchs_samples import SAMPLED

    lazy = {name for name in MODULES if name.startswith("Lazy")}
    assert {row.name for row in TABLE} | set(SAMPLED) | lazy == set(MODULES) - HOLDERS


@pytest.mark.parametrize(
    "row",
    [
        Row("LazyLinear", 3).on(ROWS),
        Row("LazyConv2d", 6, 3, groups=2, bias=False).on(IMAGES),
        Row("LazyConvTranspose1d", 2, 3).on(SEQUENCES[0]),
        Row("LazyBatchNorm1d", affine=False).on(ROWS),
        Row("LazyBatchNorm2d").on(IMAGES),
        Row("LazyBatchNorm3d").on(IMAGES[:, :, None]),
    ],
    ids=lambda row: row.name,
)
def test_a_lazy_layer_becomes_the_plain_one_and_keeps_its_parameters(torch, row):
    ours, loaded, theirs = row.build(nnlite), row.build(nnlite), row.build(torch)
    before = list(ours.parameters())
    (y,), _ = (row.run(*pair)[0] for pair in [(nnlite, ours), (torch, theirs)])
    assert repr(ours) == repr(theirs) and y.std() > 0
    assert [(id(x), type(x)) for x in ours.parameters()] == [(id(x), nn.Parameter) for x in before]
    loaded.load_state_dict(arrays_of(theirs))
    assert_same(row.run(nnlite, loaded.eval())[0], row.run(torch, theirs.eval())[0], 1e-5)


@each_row
def test_printing_is_pytorchs(torch, row):
    assert repr(row.build(nnlite)) == repr(row.build(torch))


@pytest.mark.parametrize("name", MODULES)
def test_arguments_have_pytorchs_places_and_defaults(torch, name):
    ours, theirs = (
        inspect.signature(getattr(e.nn, name).__init__).parameters for e in (nnlite, torch)
    )
    if "kwargs" in theirs or "options" in ours:  # These are passed on. The table has their places.
        return
    for place, argument in enumerate(ours.values()):
        if argument.kind is not argument.VAR_POSITIONAL and not callable(argument.default):
            assert argument.default == theirs[argument.name].default
        if argument.kind is argument.POSITIONAL_OR_KEYWORD:
            assert list(theirs)[place] == argument.name


@each_row
def test_state_has_pytorchs_names_shapes_and_order(torch, row):
    def layout(module):
        state = [(name, x.shape, x.dtype) for name, x in arrays_of(module).items()]
        return state, [name for name, _ in module.named_parameters()]

    assert layout(row.build(nnlite)) == layout(row.build(torch))


@each_row
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 2e-4)])
def test_outputs_gradients_and_buffers_match_in_training_then_evaluation(
    torch, row, dtype, tolerance
):
    torch.manual_seed(0)
    theirs, ours = (row.build(e).to(getattr(e, dtype)) for e in (torch, nnlite))
    for weight in theirs.parameters():  # Initial ones and zeros would hide a mistake.
        weight.data += 0.2 * torch.randn_like(weight)
    ours.load_state_dict(arrays_of(theirs))

    def step(engine, module, training):
        module.train(training).zero_grad()
        outputs, inputs = row.run(engine, module, dtype)
        backpropagate(engine, outputs)
        grads = [x.grad for x in [*inputs, *module.parameters()]]
        return [*outputs, *grads, *module.state_dict().values()]

    for training in (True, True, False):
        assert_same(step(nnlite, ours, training), step(torch, theirs, training), tolerance)


@each_row
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_computes_the_same_and_shares_nothing(row, clone):
    original = row.build(nnlite)
    backpropagate(nnlite, row.run(nnlite, original)[0])
    twin = clone(original)
    assert repr(twin) == repr(original)
    assert all(type(p) is nn.Parameter and p.grad is None for p in twin.parameters())
    assert_same(row.run(nnlite, twin)[0], row.run(nnlite, original)[0], 0)
    for mine, other in zip(arrays_of(twin).values(), arrays_of(original).values(), strict=True):
        np.testing.assert_array_equal(mine, other)
        assert not np.shares_memory(mine, other)


LARGE = [
    Row("Linear", 12, 900),
    Row("Embedding", 60, 50, 3),
    Row("Conv1d", 4, 900, 3, groups=2),
    Row("Conv2d", 4, 900, (3, 2), groups=2),
    Row("ConvTranspose2d", 4, 900, 3, groups=2),
    Row("BatchNorm1d", 5),
    Row("BatchNorm2d", 5),
    Row("LayerNorm", 5),
    Row("GroupNorm", 1, 5),
    Row("PReLU", 5),
    Row("Bilinear", 4, 2, 900),
    Row("Conv3d", 2, 900, 2),
    Row("MultiheadAttention", 200, 2, add_bias_kv=True, kdim=5),
    Row("RNN", 5, 300),
    Row("GRU", 5, 100, bidirectional=True),
    Row("LSTM", 5, 100, 2),
    *(Row(name, 5, 300) for name in ["RNNCell", "GRUCell", "LSTMCell"]),
    Row("MultiheadAttention", 40, 2),
    Row("TransformerEncoderLayer", 300, 2, 400),
]


@pytest.mark.parametrize("row", LARGE, ids=lambda row: row.name)
def test_initial_weights_have_pytorchs_distribution(torch, row):
    torch.manual_seed(0)
    ours, theirs = arrays_of(row.build(nnlite)), arrays_of(row.build(torch))
    for name, other in theirs.items():
        assert_same_distribution(ours[name], other)
        np.testing.assert_array_equal(ours[name] == 0, other == 0)


@pytest.mark.parametrize("row", LARGE, ids=lambda row: row.name)
def test_dtype_reaches_every_weight(row):
    module = Row(row.name, *row.args, **row.options, dtype=nnlite.float64).build(nnlite)
    assert {x.dtype for x in arrays_of(module).values() if x.ndim} == {nnlite.float64}

"""Whole models and single layers, against ONNX Runtime, at sizes that the export has not seen."""

import pytest

import atis
import bidaf
import dqn
import gpt2
import higgs
import mnist
import narm
import nnlite
import qsar
import sequence_regression
import superres
import transformer
import xiangqi
from nnlite import nn, randint, randn
from nnlite_kernels import settings
from tests.onnx_export.support import assert_agrees, check, types


def built(example, flags, *more):
    return example.build_model(example.parse(flags.split()), *more)


def padded(n, length):
    return randint(1, 9, (n, length)) * (nnlite.arange(length) < randint(1, length + 1, (n, 1)))


def boards(n):
    layer = built(xiangqi, "").of_boards
    return randn(n, layer.in_channels, 10, 9), nnlite.rand(n, 16 * 90) < 0.5


def texts(n, long, short):
    pairs = [nnlite.stack([padded(n, length)] * 2, 2) for length in (long, short)]
    return randint(9, (9,)), randint(5, (9, 6)), *pairs


GALLERY = {
    "mnist": (lambda: built(mnist, "--model small"), lambda n: randn(n, 1, 28, 28)),
    "higgs": (lambda: built(higgs, "--width 8"), lambda n: randn(n, higgs.FEATURES)),
    "qsar": (lambda: built(qsar, "", 6), lambda n: randn(n, 6)),
    "dqn": (lambda: built(dqn, "--pixels").online, lambda n: randn(n, 2, dqn.SIDE, dqn.SIDE)),
    "superres": (lambda: built(superres, ""), lambda n: randn(n, 1, 16, 18)),
    "xiangqi": (lambda: built(xiangqi, ""), boards),
    "narm": (lambda: built(narm, "", range(9)), padded),
    "transformer": (lambda: transformer.Transformer(9, 1, 2, 20), padded),
    "bidaf": (lambda: bidaf.BiDAF(randn(9, 4).numpy(), 5, 4, True, 0.1), texts),
    **{
        f"atis {kind} {task}": (
            lambda flags=f"--kind {kind} --task {task} --hidden 6": atis.Tagger(
                atis.parse(flags.split()), 9, 4
            ),
            lambda n, length: (padded(n, length), randint(length + 1, (n,))),
        )
        for kind, task in zip(atis.KINDS, ["slots", "intents"] * 9, strict=False)
    },
    **{
        f"sequence_regression {head}": (
            lambda head=head: built(sequence_regression, f"--head {head}", 32, 3, 2),
            lambda n, length: randn(n, length, 32, 3),
        )
        for head in ("dense", "gru")
    },
}


@pytest.mark.parametrize("name", GALLERY)
def test_the_gallery(name):
    build, make = GALLERY[name]
    count = make.__code__.co_argcount
    check(build(), make, (1, 6, 4)[:count], (9, 15, 10)[:count], (2, 1, 1)[:count])


def test_resnet18():
    model = nnlite.vision.models.resnet18(num_classes=5)
    with nnlite.no_grad():
        model(randn(4, 3, 32, 32))  # So that the running statistics matter.
    proto = check(model, lambda n: randn(n, 3, 40, 40), [1], [5])
    assert {"Conv", "BatchNormalization", "MaxPool", "Gemm"} < types(proto)
    assert "layer1.0.conv1.weight" in [x.name for x in proto.graph.initializer]


def test_gpt2_with_and_without_its_cache():
    sizes = {"n_embd": 8, "n_head": 2, "n_layer": 2, "n_positions": 40, "vocab_size": 9}
    model = gpt2.GPT2(sizes | {"layer_norm_epsilon": 1e-5})
    assert "LayerNormalization" in types(check(model, padded, (1, 5), (9, 40), (2, 1)))

    def continued(n, length, past):
        return padded(n, length), [(randn(n, 2, past, 4), randn(n, 2, past, 4)) for _ in range(2)]

    check(model, continued, (1, 1, 4), (9, 10, 21), (2, 1, 0))


def images(n, height, width):
    return randn(n, 4, height + 6, width + 6)


IMAGE_LAYERS = [
    (nn.Conv2d(4, 6, (3, 2), 2, (1, 0), groups=2), "Conv"),
    (nn.Conv2d(4, 2, 2, padding="same", dilation=3, bias=False), "Conv"),
    (nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"), "Conv"),
    (nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), "ConvTranspose"),
    (nn.MaxPool2d(3, 2, 1), "MaxPool"),
    (nn.AvgPool2d(3, 2, 1, count_include_pad=False), "AveragePool"),
    (nn.AdaptiveAvgPool2d(1), "GlobalAveragePool"),
    (nn.AdaptiveMaxPool2d(1), "ReduceMax"),
    (nn.BatchNorm2d(4, affine=False), "BatchNormalization"),
    (nn.GroupNorm(2, 4), "LayerNormalization"),
    (nn.InstanceNorm2d(4, affine=True), "LayerNormalization"),
    (nn.Upsample(scale_factor=2), "Resize"),
    (nn.Upsample(scale_factor=2, mode="bilinear"), "Resize"),
    (nn.Upsample((5, 40), mode="bilinear", align_corners=True), "Resize"),
    (nn.ZeroPad2d((1, 2, -1, 0)), "Pad"),
    (nn.ReplicationPad2d((1, 2, -1, 0)), "Identity"),
    (nn.PixelShuffle(2), "Transpose"),
    (nn.Unfold(3, 2, 1, 2), "Gather"),
]


@pytest.mark.parametrize(("layer", "node"), IMAGE_LAYERS, ids=lambda x: type(x).__name__)
def test_images_of_any_size(layer, node):
    axes = {"input": {0: "n", 2: "height", 3: "width"}}
    proto = nnlite.onnx.export(layer.eval(), images(1, 2, 2), dynamic_axes=axes)
    assert node in types(proto)
    for sizes in (1, 2, 2), (6, 17, 8), (3, 1, 30):
        assert_agrees(proto, layer, images(*sizes))


@pytest.mark.parametrize(
    ("layer", "node"),
    [
        (nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True), "LSTM"),
        (nn.GRU(4, 3, bias=False), "GRU"),
        (nn.RNN(4, 3, nonlinearity="relu"), "RNN"),
        (nn.TransformerEncoderLayer(4, 2, 8, activation="gelu"), "Softmax"),
        (nn.RMSNorm(4), "ReduceMean"),
    ],
    ids=lambda x: type(x).__name__,
)
@pytest.mark.parametrize("opset", [11, 23])
def test_sequences_of_any_length(layer, node, opset):
    proto = check(layer, lambda a, b: randn(a, b, 4), (1, 5), (9, 14), (3, 1), opset_version=opset)
    assert node in types(proto) and proto.opset_import[0].version == opset


def test_edits_of_what_a_kernel_has_laid_out(monkeypatch):
    monkeypatch.setattr(settings, "enabled", True)
    conv = nn.Conv2d(16, 16, 3, padding=1)

    def model(x):
        y = conv(x)
        y.contiguous().view(len(x), -1)[:, ::3] = 7
        return y

    check(model, lambda n: randn(n, 16, 16, 16), [2], [5])


def test_an_lstm_with_a_projection_is_unrolled():
    check(nn.LSTM(4, 5, proj_size=2), lambda n: randn(3, n, 4), [1], [9])

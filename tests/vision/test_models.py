import hashlib
import os

import pytest

import nnlite
from nnlite import nn
from nnlite.vision import models
from nnlite.vision.models import weights


@pytest.mark.parametrize(
    ("name", "count", "key"),
    [
        ("alexnet", 61_100_840, "classifier.6.bias"),
        ("resnet34", 21_797_672, "layer3.5.bn2.running_var"),
        ("resnet152", 60_192_808, "layer1.0.downsample.1.weight"),
        ("resnext50_32x4d", 25_028_904, "layer4.2.conv3.weight"),
        ("wide_resnet50_2", 68_883_240, "fc.weight"),
        ("vgg16", 138_357_544, "features.28.weight"),
        ("vgg19_bn", 143_678_248, "features.50.running_mean"),
    ],
)
def test_the_published_sizes_and_keys(name, count, key, monkeypatch):
    for draw in ("kaiming_normal_", "kaiming_uniform_", "normal_", "uniform_"):
        monkeypatch.setattr(nn.init, draw, lambda tensor, *args, **kwargs: tensor)
    model = models.get_model(name)
    assert sum(p.numel() for p in model.parameters()) == count and key in model.state_dict()


def test_a_dilated_resnet_starts_as_its_shortcuts():
    model = models.ResNet(
        models.resnet.Bottleneck, [2, 1, 1, 2], 5, True, 1, 16, [False, True, True]
    ).eval()
    assert model.conv1.weight.std().item() == pytest.approx((2 / (64 * 49)) ** 0.5, rel=0.05)
    assert [block.conv2.dilation for block in model.layer4] == [(2, 2), (4, 4)]
    x = nnlite.rand(1, 256, 2, 2)
    assert model.layer1[1](x).equal(x) and model(nnlite.rand(1, 3, 16, 16)).shape == (1, 5)


def test_weights_are_downloaded_once_into_pytorchs_folder(tmp_path, site, monkeypatch):
    def build():
        return nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))

    state = {k: x for k, x in build().state_dict().items() if "tracked" not in k}
    nnlite.save(state, site / "file")
    digest = hashlib.sha256((site / "file").read_bytes()).hexdigest()[:8]
    served = (site / "file").rename(site / f"tiny-{digest}.pth")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(weights, "_SITE", os.environ["NNLITE_DATA_URL"] + "/")
    monkeypatch.setattr(weights, "REGISTRY", {})
    tiny, kinds = weights.published("Tiny", build, digest)
    for options in ({"weights": "DEFAULT"}, {"weights": kinds.IMAGENET1K_V1}, {"pretrained": True}):
        assert tiny(**options)[0].weight.equal(state["0.weight"])
        served.unlink(missing_ok=True)
    assert os.listdir(tmp_path / "hub/checkpoints") == [served.name]
    assert list(nnlite.utils.model_zoo.load_url(kinds.DEFAULT.url)) == list(state)
    assert not tiny()[0].weight.equal(state["0.weight"])
    with pytest.raises(ValueError, match="IMAGENET1K_V1"):
        tiny(weights=models.ResNet18_Weights.DEFAULT)
    with pytest.raises(ValueError, match="replace the last layer"):
        tiny(pretrained=True, num_classes=10)
    assert kinds.DEFAULT.transforms()(nnlite.rand(3, 8, 9)).shape == (3, 224, 224)

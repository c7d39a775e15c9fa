"""Name what a photograph shows, with a published ResNet-18 (He et al., 2016).

    python examples/resnet18.py photo.jpg

The weights are timm's (Wightman et al., 2021; Apache-2.0). They were trained in PyTorch, and load
as they are, because the layers here have the same names and shapes. The first run downloads 47 MB.
It needs the `examples` extra.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import nnlite
import nnlite.nn.functional as F
from nnlite import nn

WEIGHTS = "timm/resnet18.a1_in1k", "model.safetensors"
# The weights come without class names, so these are from another model of the same 1,000 classes.
NAMES = "microsoft/resnet-50", "config.json"
# How the weights expect an image to be prepared.
SIZE, CROP = 224, 0.95
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


class Block(nn.Module):
    """Two convolutions, whose result is added to their input."""

    def __init__(self, inputs, outputs, stride=1):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride != 1 or inputs != outputs:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
            )

    def forward(self, x):
        y = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(y)) + self.downsample(x))


class ResNet18(nn.Module):
    """From (N, 3, H, W) images to (N, classes) scores."""

    def __init__(self, classes=1000):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128, stride=2), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256, stride=2), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512, stride=2), Block(512, 512))
        self.fc = nn.Linear(512, classes)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))


def download(repository, name):
    """The path of a file from Hugging Face, which is kept in its cache."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def pretrained():
    """The network with its published weights, ready to classify."""
    model = ResNet18()
    model.load_state_dict(nnlite.load(download(*WEIGHTS)), strict=True)
    return model.eval()


def read_image(path):
    """The middle of an image, as a normalised (3, 224, 224) tensor."""
    from PIL import Image, ImageOps

    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    image = ImageOps.fit(image, (SIZE, SIZE), Image.Resampling.BICUBIC, bleed=(1 - CROP) / 2)
    return nnlite.tensor((np.asarray(image) / 255 - MEAN) / STD).float().permute(2, 0, 1)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", help="a photograph, in any format that Pillow reads")
    path = parser.parse_args(arguments).image
    try:
        image, model = read_image(path), pretrained()
        names = json.loads(download(*NAMES).read_bytes())["id2label"]
    except ImportError as error:
        parser.exit(1, f"{error}: pip install huggingface_hub pillow\n")
    except OSError as error:
        parser.exit(1, f"{error}\n")
    with nnlite.no_grad():
        chances, classes = model(image[None])[0].softmax(0).topk(5)
    for chance, index in zip(chances.tolist(), classes.tolist(), strict=True):
        print(f"{chance:6.1%}  {names[str(index)]}")


if __name__ == "__main__":
    main()

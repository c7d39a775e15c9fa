"""Name what a photograph shows, with a published ResNet-18 (He et al., 2016).

    python examples/resnet18.py photo.jpg

The weights are timm's (Wightman et al., 2021; Apache-2.0). They were trained in PyTorch, and load
as they are, because `nnlite.vision`'s layers have the same names and shapes. The first run
downloads 47 MB. It needs the `examples` extra.
"""

import argparse
import json
from pathlib import Path

import nnlite
from nnlite.vision import io, models, transforms

WEIGHTS = "timm/resnet18.a1_in1k", "model.safetensors"
# The weights come without class names, so these are from another model of the same 1,000 classes.
NAMES = "microsoft/resnet-50", "config.json"
# How the weights expect an image to be prepared.
PREPARE = transforms.Compose(
    [
        transforms.ToPILImage(),
        transforms.Resize(235, transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


def download(repository, name):
    """The path of a file from Hugging Face, which is kept in its cache."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def pretrained():
    """The network with its published weights, ready to classify."""
    model = models.resnet18()
    model.load_state_dict(nnlite.load(download(*WEIGHTS)), strict=True)
    return model.eval()


def read_image(path):
    """The middle of an image, as a normalised (3, 224, 224) tensor."""
    image = io.decode_image(path, "RGB", apply_exif_orientation=True)
    return PREPARE(transforms.functional.convert_image_dtype(image, nnlite.uint8))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", help="a photograph, in any format that Pillow reads")
    path = parser.parse_args(arguments).image
    try:
        image, model = read_image(path), pretrained()
        names = json.loads(download(*NAMES).read_bytes())["id2label"]
    except ImportError as error:
        parser.exit(1, f"{error}: pip install huggingface_hub\n")
    except OSError as error:
        parser.exit(1, f"{error}\n")
    with nnlite.no_grad():
        chances, classes = model(image[None])[0].softmax(0).topk(5)
    for chance, index in zip(chances.tolist(), classes.tolist(), strict=True):
        print(f"{chance:6.1%}  {names[str(index)]}")


if __name__ == "__main__":
    main()

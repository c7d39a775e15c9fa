"""Data sets that are read from small copies of their published files."""

import hashlib
import struct

import numpy as np
import pytest
from PIL import Image

from nnlite.vision import datasets

PICTURE = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)


@pytest.fixture
def put(tmp_path):
    def write(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content) if isinstance(content, bytes) else content.save(path, "PNG")

    return write


def test_emnist(tmp_path, put):
    put(
        "EMNIST/raw/emnist-letters-test-images-idx3-ubyte",
        struct.pack(">4I", 2051, 1, 1, 2) + b"ab",
    )
    put("EMNIST/raw/emnist-letters-test-labels-idx1-ubyte", struct.pack(">2IB", 2049, 1, 3))
    letters = datasets.EMNIST(tmp_path, "letters", train=False, download=True)
    assert letters[0][0].tobytes() == b"ab" and letters.classes[letters[0][1]] == "c"
    with pytest.raises(RuntimeError, match=r"does not download.*emnist-letters-train"):
        datasets.EMNIST(tmp_path, "letters", download=True)


def test_svhn(tmp_path):
    arrays = {"X": np.stack([PICTURE, PICTURE // 2], -1), "y": [[10], [4]]}
    pytest.importorskip("scipy.io").savemat(tmp_path / "test_32x32.mat", arrays)
    (image, zero), (_, four) = datasets.SVHN(tmp_path, "test", np.asarray)
    assert (image == PICTURE).all() and (zero, four) == (0, 4)


def test_stl10(tmp_path, put):
    for part in ("train", "unlabeled"):
        put(f"stl10_binary/{part}_X.bin", PICTURE.tobytes("F"))
    put("stl10_binary/train_y.bin", b"\x0a")
    (image, last), (_, none) = datasets.STL10(tmp_path, "train+unlabeled", transform=np.asarray)
    assert (image == PICTURE).all() and (last, none) == (9, -1)


def test_omniglot_and_the_helpers(tmp_path, put):
    for name in ("Latin/a/1", "Latin/a/2", "Greek/a/1"):
        put(f"omniglot-py/images_background/{name}.png", Image.new("1", (2, 2)))
    assert [(x.mode, y) for x, y in datasets.Omniglot(tmp_path)] == [("L", 0), ("L", 1), ("L", 1)]
    folder = tmp_path / "omniglot-py/images_background"
    assert datasets.utils.list_dir(folder) == ["Greek", "Latin"]
    (path,) = datasets.utils.list_files(folder / "Greek/a", ".png", prefix=True)
    md5 = hashlib.md5((folder / path).read_bytes()).hexdigest()
    assert datasets.utils.check_integrity(path, md5) and not datasets.utils.check_integrity(
        path, "0"
    )


def test_celeba(tmp_path, put):
    put("celeba/list_eval_partition.txt", b"1.jpg 0\r\n2.jpg 1\r\n")
    put("celeba/list_attr_celeba.txt", b"2\nBald Young \n1.jpg  1  1\n2.jpg -1  1\n")
    put("celeba/identity_CelebA.txt", b"1.jpg 7\n2.jpg 8\n")
    put("celeba/img_align_celeba/2.jpg", Image.fromarray(PICTURE))
    faces = datasets.CelebA(tmp_path, "valid", ["attr", "identity"])
    ((image, (traits, who)),) = faces
    assert (image.size, traits.tolist(), who) == ((96, 96), [0, 1], 8)
    assert faces.attr_names == ["Bald", "Young"]

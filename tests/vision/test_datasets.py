import hashlib
import io
import os
import pickle
import shutil
import tarfile

import numpy as np
import pytest
from PIL import Image

import nnlite
from nnlite.data import DataLoader, load_dataset
from nnlite.data.named import SAMPLE, SAMPLE_FOLDER
from nnlite.vision import datasets, transforms, utils
from nnlite.vision.io import ImageReadMode, decode_image, read_file, read_image


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def test_mnist_files_that_are_there_need_no_download(tmp_path, site, capsys):
    shutil.copytree(SAMPLE_FOLDER, tmp_path / "FashionMNIST/raw")
    expected = load_dataset(SAMPLE)
    test = datasets.FashionMNIST(tmp_path, False, transforms.ToTensor(), lambda y: -y, True)
    images, labels = next(iter(DataLoader(test, 5)))
    np.testing.assert_allclose(images[:, 0], expected.test_images[:5] / 255, rtol=1e-6)
    assert labels.tolist() == (-expected.test_labels[:5]).tolist()
    test.data, test.targets = test.data[test.targets == 3], test.targets[test.targets == 3]
    assert (len(test), test[0][1]) == ((expected.test_labels == 3).sum(), -3)
    assert capsys.readouterr() == ("", "")


def test_a_download_is_asked_for_checked_and_brings_both_splits(tmp_path, site, monkeypatch):
    with pytest.raises(RuntimeError, match=r"not found.*download=True"):
        datasets.MNIST(tmp_path)
    with pytest.raises(OSError, match=r"offline, put it at .*MNIST.raw"):
        datasets.MNIST(tmp_path, download=True)
    shutil.copytree(SAMPLE_FOLDER, site / "mnist")
    with pytest.raises(ValueError, match="wrong checksum"):
        datasets.MNIST(tmp_path, download=True)
    assert not os.listdir(tmp_path / "MNIST/raw")
    listed = [(name, md5(SAMPLE_FOLDER / name)) for name, _ in datasets.MNIST.resources]
    monkeypatch.setattr(datasets.MNIST, "resources", listed)
    assert (
        len(datasets.MNIST(tmp_path, download=True)) + len(datasets.MNIST(tmp_path, False)) == 6000
    )


def python2_batch(values, labels):
    """A pickle as the published files have it, with bytes for text."""

    def text(content):
        return b"T" + len(content).to_bytes(4, "little") + content

    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffK\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    array += b"(K\x01K%cM\x00\x0c\x86%b\x89%btb" % (len(labels), dtype, text(values.tobytes()))
    listed = b"](" + b"".join(b"K%c" % label for label in labels) + b"e"
    return b"\x80\x02}(" + text(b"data") + array + text(b"labels") + listed + b"u."


def test_cifar_from_its_archive(tmp_path, site, monkeypatch):
    values = np.random.default_rng(0).integers(256, size=(2, 3, 32, 32), dtype=np.uint8)
    files = {f"data_batch_{i}": python2_batch(values, [i, 0]) for i in range(1, 6)}
    files["test_batch"] = pickle.dumps({b"data": values.reshape(2, -1), b"labels": [7, 8]})
    files["batches.meta"] = pickle.dumps({"label_names": ["cat", "dog"]})
    files["../../outside"] = b""
    (site / "cifar-10").mkdir()
    with tarfile.open(archive := site / "cifar-10/cifar-10-python.tar.gz", "w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    monkeypatch.setattr(datasets.CIFAR10, "tgz_md5", md5(archive))
    train = datasets.CIFAR10(tmp_path / "root", download=True)
    assert train.targets == [1, 0, 2, 0, 3, 0, 4, 0, 5, 0] and train.class_to_idx["dog"] == 1
    image, label = datasets.CIFAR10(tmp_path / "root", False, transforms.PILToTensor())[1]
    assert label == 8 and image.tolist() == values[1].tolist()
    np.testing.assert_array_equal(train[3][0], values[1].transpose(1, 2, 0))
    assert not (tmp_path / "outside").exists()


def test_cifars_pickles_run_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (folder := tmp_path / "cifar-100-python").mkdir()
    (folder / "meta").write_bytes(pickle.dumps({"fine_label_names": ["a"]}))
    batch = {"data": np.ones((1, 3072), np.uint8), "fine_labels": [99]}
    (folder / "test").write_bytes(pickle.dumps(batch))
    (folder / "train").write_bytes(pickle.dumps(MakesFolder()))
    assert datasets.CIFAR100(tmp_path, False)[0][1] == 99
    with pytest.raises(ValueError, match="runs no code"):
        datasets.CIFAR100(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_image_folder(tmp_path):
    for i, name in enumerate(["dog/b.PNG", "dog/a/z.png", "cat/c.bmp"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), i).save(tmp_path / name)
    (tmp_path / "dog/notes.txt").touch()
    pets = datasets.ImageFolder(tmp_path)
    assert pets.classes == ["cat", "dog"]
    assert [(x.getpixel((0, 0)), y) for x, y in pets] == [
        ((2,) * 3, 0),
        ((0,) * 3, 1),
        ((1,) * 3, 1),
    ]
    with pytest.raises(FileNotFoundError, match="cat has no valid file"):
        datasets.DatasetFolder(tmp_path, str, ".txt")
    assert datasets.DatasetFolder(tmp_path, str, ".txt", allow_empty=True).targets == [1]


def test_fake_data_depends_only_on_the_index():
    samples = list(datasets.FakeData(3, (1, 4, 5)))
    assert samples[0][0].size == (5, 4) and samples[0] != samples[1]
    assert samples[1:] == list(datasets.FakeData(2, (1, 4, 5), random_offset=1))


def test_a_grid_is_saved_and_read_back(tmp_path):
    images = nnlite.tensor([-1.0, 0, 3]).reshape(3, 1, 1, 1)
    utils.save_image(images, tmp_path / "a.png", nrow=2, padding=1, normalize=True, pad_value=0.5)
    back = read_image(tmp_path / "a.png")
    assert back.shape == (3, 5, 5) and back[0, 1::2, 1::2].tolist() == [[0, 64], [255, 128]]
    assert decode_image(read_file(tmp_path / "a.png"), ImageReadMode.GRAY).equal(back[:1])
    assert utils.make_grid([images[2]]).tolist() == [[[3]]] * 3


def test_sixteen_bits_are_not_clipped(tmp_path):
    Image.fromarray(np.array([[1000]], np.uint16)).save(tmp_path / "deep.png")
    assert decode_image(tmp_path / "deep.png", "RGB").flatten().tolist() == [1000] * 3

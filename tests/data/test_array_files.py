import gzip
import io
import tracemalloc
import zipfile

import numpy as np
import pytest

from nnlite.data import read_idx, read_idx_folder, read_npz
from tests.data.support import CODES, idx_bytes

IMAGES, LABELS = np.arange(24, dtype="u1").reshape(2, 3, 4), np.array([7, 1], "u1")
WHOLE = idx_bytes(IMAGES)


def refused(read, path, content, message, **options):
    """The file is refused by name, and nothing of the size that it claims is allocated."""
    path.write_bytes(content)
    tracemalloc.start()
    with pytest.raises(ValueError, match=f"{path.name}.*{message}"):
        read(path, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23


@pytest.mark.parametrize("dtype", CODES)
@pytest.mark.parametrize(("name", "pack"), [("plain.gz", bytes), ("packed", gzip.compress)])
def test_idx_is_judged_by_content_and_not_by_name(tmp_path, dtype, name, pack):
    (tmp_path / name).write_bytes(pack(idx_bytes(IMAGES.astype(dtype))))
    array = read_idx(tmp_path / name)
    np.testing.assert_array_equal(array, IMAGES.astype(dtype), strict=True)
    assert array.flags.writeable


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<!DOCTYPE html><title>404</title>", "is a web page"),
        (gzip.compress(b"<html>Moved</html>"), "is a web page"),
        (b"", "is empty"),
        (b"1,2,3\n", "expected an IDX file"),
        (WHOLE[:9], "ends inside its IDX header"),
        (WHOLE[:-1], r"shape \(2, 3, 4\), which is 24 bytes, but the file holds 23"),
        (WHOLE + b"\0", "holds more"),
        (WHOLE[:4] + b"\xff" * 12 + b"\0", "holds 1$"),
        (gzip.compress(WHOLE[:4] + b"\1\0\0\0" + WHOLE[8:]), "holds 24$"),
        (gzip.compress(WHOLE)[:-12], "damaged or cut-off gzip"),
        (gzip.compress(WHOLE)[:-8] + bytes(8), "damaged or cut-off gzip"),
    ],
    ids=range(11),
)
def test_bad_idx(tmp_path, content, message):
    refused(read_idx, tmp_path / "images.gz", content, message)


def test_files_that_unpack_past_the_limit(tmp_path):
    zeros, archive = np.zeros(2**24, "u1"), io.BytesIO()
    np.savez_compressed(archive, x=zeros)
    for read, content in (
        (read_idx, gzip.compress(idx_bytes(zeros))),
        (read_npz, archive.getvalue()),
    ):
        refused(read, tmp_path / "bomb", content, "limit of 10,000,000 bytes", max_bytes=10**7)


@pytest.mark.parametrize(
    ("pattern", "test"),
    [
        ("{}-{}-idx{}-ubyte", "t10k"),
        ("{}-{}.idx{}-ubyte", "t10k"),
        ("EMNIST-digits-{}-{}-idx{}-ubyte.GZ", "test"),
    ],
)
def test_idx_folders(tmp_path, pattern, test):
    with pytest.raises(ValueError, match=r"named like train-images-idx3-ubyte\.gz, found none"):
        read_idx_folder(tmp_path)
    for split in ("train", test):
        for kind, array in (("images", IMAGES), ("labels", LABELS)):
            last = tmp_path / pattern.format(split, kind, array.ndim)
            last.write_bytes(idx_bytes(array))
            last.with_name(f"._{last.name}").write_bytes(b"macOS leaves these")
    last.with_name(last.name.removesuffix(".GZ") + ".gz").write_bytes(idx_bytes(LABELS))
    sets = read_idx_folder(tmp_path)
    assert sets.test_labels.dtype == np.int64 and sets.train_images.tolist() == IMAGES.tolist()
    last.write_bytes(idx_bytes(LABELS[:1]))
    with pytest.raises(ValueError, match=r"labels of shape \(1,\) for images of shape \(2, 3, 4\)"):
        read_idx_folder(tmp_path)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz(tmp_path, write):
    arrays = {"x": IMAGES.T, "y": np.array(["a", "bc"]), "big": np.arange(3, dtype=">f4")}
    write(tmp_path / "a.npz", **arrays)
    back = read_npz(tmp_path / "a.npz")
    assert {k: v.tolist() for k, v in back.items()} == {k: v.tolist() for k, v in arrays.items()}
    assert back["big"].dtype == np.float32


def zipped(name, content):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return stream.getvalue()


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped("x.npy", npy(np.array([{}]))), "'x' holds Python objects.*never unpickles"),
        (
            zipped("x.npy", npy(LABELS).replace(b"(2,), }" + b" " * 9, b"(2000000000,), }")),
            "holds 2$",
        ),
        (zipped("x.npy", npy(IMAGES))[:-30], "damaged or cut-off"),
        (zipped("x.npy", npy(IMAGES)).replace(b"\x11\x12", b"\0\0"), "damaged or cut-off"),
        (zipped("xl/workbook.xml", b""), "save a spreadsheet as CSV"),
        (npy(IMAGES), "is a .npy array"),
    ],
    ids=range(6),
)
def test_bad_npz(tmp_path, content, message):
    refused(read_npz, tmp_path / "data.npz", content, message)

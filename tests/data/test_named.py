"""Downloads come from a server of the tests' own: the real addresses are taken out of the table."""

import functools
import gzip
import hashlib
import http.server
import os
import threading

import numpy as np
import pytest

from nnlite.data import load_dataset, named
from tests.data.support import idx_bytes

ARRAYS = [
    np.ones((3, 2, 2), "u1"),
    np.arange(3, dtype="u1"),
    np.ones((1, 2, 2), "u1"),
    np.ones(1, "u1"),
]


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.online:
            super().do_GET()

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    served = tmp_path / "served" / "mnist"
    served.mkdir(parents=True)
    for file, array in zip(named.FILES, ARRAYS, strict=True):
        (served / f"{file}.gz").write_bytes(gzip.compress(idx_bytes(array)))
    handler = functools.partial(Handler, directory=served.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        server.requests, server.online, server.folder = [], True, served
        server.url = f"http://127.0.0.1:{server.server_port}/"
        checksums = tuple(hashlib.md5(idx_bytes(array)).hexdigest() for array in ARRAYS)
        monkeypatch.setattr(
            named, "SOURCES", {"mnist": named.Source(server.url + "mnist/", checksums)}
        )
        monkeypatch.setenv("NNLITE_DATA_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("NNLITE_DATA_URL", raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_it_downloads_once(server):
    for download in (True, True, False):
        sets = load_dataset("mnist", download=download)
        assert [x.tolist() for x in sets] == [x.tolist() for x in ARRAYS]
    assert len(server.requests) == 4 and sets.train_labels.dtype == np.int64


def test_it_downloads_nothing_unasked(server):
    with pytest.raises(FileNotFoundError, match=r"download=True, or put train-images.* in .*cache"):
        load_dataset("mnist")
    assert server.requests == []


def test_a_mirror(server, monkeypatch):
    (server.folder.parent / "mirror").mkdir()
    server.folder.rename(server.folder.parent / "mirror" / "mnist")
    monkeypatch.setenv("NNLITE_DATA_URL", server.url + "mirror")
    assert len(load_dataset("mnist", download=True).train_images) == 3


def test_offline_it_says_where_to_put_the_files_and_then_takes_them(server, tmp_path):
    server.online = False
    with pytest.raises(OSError, match=r"offline, put .*t10k-labels-idx1-ubyte.gz from") as failure:
        load_dataset("mnist", download=True)
    home = tmp_path / "cache" / "mnist"
    assert str(failure.value).endswith(str(home))
    for file, array in zip(named.FILES, ARRAYS, strict=True):
        (home / file).write_bytes(idx_bytes(array))
    assert len(load_dataset("mnist", download=True).train_images) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"<html>Log in</html>", "is a web page"), (idx_bytes(ARRAYS[2]), "has the wrong checksum")],
)
def test_a_wrong_file_is_neither_kept_nor_used(server, tmp_path, content, message):
    (server.folder / f"{named.FILES[0]}.gz").write_bytes(content)
    with pytest.raises(ValueError, match=f"http.*train-images-idx3-ubyte.gz {message}"):
        load_dataset("mnist", tmp_path / "own", download=True)
    assert os.listdir(tmp_path / "own") == []
    with pytest.raises(ValueError, match=r"web page|checksum differs"):
        load_dataset("mnist", server.folder)


def test_an_unknown_name():
    with pytest.raises(ValueError, match=r"got 'cifar', expected one of \['mnist'"):
        load_dataset("cifar")


def test_the_sample_is_small_balanced_and_licensed():
    sets = load_dataset("fashion-mnist-sample")
    assert (sets.train_images.shape, sets.test_images.shape) == ((5000, 28, 28), (1000, 28, 28))
    assert set(np.bincount(sets.train_labels)) == {500} and set(np.bincount(sets.test_labels)) == {
        100
    }
    assert sum(path.stat().st_size for path in named.SAMPLE_FOLDER.iterdir()) < 3_000_000
    assert "Zalando" in (named.SAMPLE_FOLDER / "LICENSE").read_text("utf-8")

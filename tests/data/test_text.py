import gzip

import pytest

from nnlite.data import read_text


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_is_the_same_however_it_was_saved(tmp_path, encoding, pack):
    (tmp_path / "a.txt").write_bytes(pack("café\r\n “two” \n".encode(encoding)))
    assert read_text(tmp_path / "a.txt") == "café\n “two” \n"


def test_a_file_that_is_cut_off_or_too_large_is_named(tmp_path):
    packed = gzip.compress(b"word " * 1000)
    (tmp_path / "a.txt").write_bytes(packed)
    with pytest.raises(ValueError, match=r"a\.txt unpacks to more than the limit"):
        read_text(tmp_path / "a.txt", max_bytes=100)
    (tmp_path / "a.txt").write_bytes(packed[:-9])
    with pytest.raises(ValueError, match=r"a\.txt is a damaged or cut-off"):
        read_text(tmp_path / "a.txt")

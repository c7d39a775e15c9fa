import gzip

import pytest

from nnlite.data import read_text


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_the_same_however_it_was_saved(tmp_path, encoding, pack):
    (tmp_path / "a.txt").write_bytes(pack("café\r\n “two” \n".encode(encoding)))
    assert read_text(tmp_path / "a.txt") == "café\n “two” \n"


@pytest.mark.parametrize("encoding", ["cp1250", "utf-16-be", "utf-32"])
def test_another_encoding_is_never_guessed(tmp_path, encoding):
    (tmp_path / "a.txt").write_bytes("Łódź i okolice".encode(encoding))
    with pytest.raises(ValueError, match=r"a\.txt is not UTF-.*encoding=.*--encoding"):
        read_text(tmp_path / "a.txt")
    assert read_text(tmp_path / "a.txt", encoding=encoding) == "Łódź i okolice"


def test_a_file_that_is_cut_off_or_too_large_is_named(tmp_path):
    packed = gzip.compress(b"word " * 1000)
    (tmp_path / "a.txt").write_bytes(packed)
    with pytest.raises(ValueError, match=r"a\.txt unpacks to more than the limit"):
        read_text(tmp_path / "a.txt", max_bytes=100)
    (tmp_path / "a.txt").write_bytes(packed[:-9])
    with pytest.raises(ValueError, match=r"a\.txt is a damaged or cut-off"):
        read_text(tmp_path / "a.txt")

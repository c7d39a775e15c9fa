import gzip
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, strategies as st

from nnlite.data import DataLoader, parsing, read_table, table_file
from tests.support import examples

NAMES = ["width", "höhe", "age", "kind"]
VALUES = [[1.75, -70.5, 31], [0.625, 1082.25, 45], [-5e-7, 65, 28], [1.234, 90.125, 1200]]


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, *args, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, *args, **options)

    return write_and_read


def named(table):
    return [table.classes[i] for i in table.labels] if table.classes else table.labels.tolist()


@st.composite
def saved_tables(draw):
    """The same four samples in any mixture of forms, with the labels and names that it has."""

    def pick(*options):
        return draw(st.sampled_from(options))

    delimiter, decimal = pick(",", ";", "\t", " ", "   ", ", ", "|"), pick(".", ",")
    labels = pick([1, 0, 0, 2], [0.5, 1.0, -2.25, 3.0], ["cat", "café, au lait.", "=a b", "cat"])
    quote_all, header, end = pick(False, True), pick(True, False), pick("", "", delimiter)
    margin = pick("", "", delimiter) if delimiter.strip(" ") else pick("", "  ")

    def line(cells):
        texts = [x if isinstance(x, str) else str(x).replace(".", decimal) for x in cells]
        texts = [f'"{x}"' if quote_all or delimiter[0] in x else x for x in texts]
        return margin + delimiter.join(texts) + end

    blanks = pick([], [""], ["  "], [delimiter * 3])
    lines = pick(
        [],
        ["Measurements"],
        ["Run 3 of the survey, March 2024", ""],
        ["Measurements" + delimiter * 3],
        [f"Exported by{delimiter}Ann", f"Rows{delimiter}4", ""],
        ["sep=;"],
    ).copy()
    lines += [line(NAMES)] * header
    for values, label in zip(VALUES, labels, strict=True):
        lines += [*blanks, line([*values, label])]
    text = pick("\n", "\r\n", "\r").join(lines + pick([], [""], ["", "", ""]))
    content = text.encode(pick("utf-8", "utf-8-sig", "utf-16"))
    return pick(bytes, gzip.compress)(content), labels, NAMES[:3] if header else None


@examples(500)
@given(saved_tables(), st.sampled_from([1, 50, 2**20]), st.booleans())
def test_every_form_gives_the_same_arrays(tmp_path_factory, saved, block, cell_by_cell):
    content, labels, names = saved
    path = tmp_path_factory.getbasetemp() / "any name"
    path.write_bytes(content)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table_file, "BLOCK", block)
        if cell_by_cell:
            patch.setattr(parsing, "read_strict", lambda *_: None)
        table = read_table(path, label=3)
    np.testing.assert_array_equal(table.features, np.float32(VALUES), strict=True)
    assert (named(table), table.columns) == (labels, names)


PIECES = ["1", "2.5", "3,5", "1,234", "a", "", " ", '"', '"4"', "nan", "#", "\0", "\x0c", "é", "-"]


@examples(300)
@given(
    st.lists(
        st.lists(st.sampled_from(PIECES[:2] * 8 + PIECES), min_size=1, max_size=3), max_size=4
    ),
    st.sampled_from([",", ";", "\t", " ", ""]),
    st.sampled_from([None, 0, -1, "a"]),
    st.sampled_from([None, True, False]),
)
def test_any_text_is_read_alike_both_ways_or_refused(tmp_path_factory, grid, mark, label, header):
    path = tmp_path_factory.getbasetemp() / "any text"
    path.write_text("\n".join(map(mark.join, grid)), "utf-8")

    def outcome():
        try:
            return repr(read_table(path, label, header=header))
        except ValueError as error:
            assert str(error).startswith(str(path))
            return str(error)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parsing, "read_strict", lambda *_: None)
        cell_by_cell = outcome()
    assert outcome() == cell_by_cell


@pytest.mark.parametrize(
    ("text", "options", "features"),
    [
        ("1,2\n3,4", {}, [[1, 2], [3, 4]]),
        ("a,b\n1,2\n3,4", {}, [[1, 2], [3, 4]]),
        ("Title,\na,b\n1,2", {}, [[1, 2]]),
        ("My results\n1,2\n3,4", {}, [[1, 2], [3, 4]]),
        ("x\n1.5\n2", {}, [[1.5], [2]]),
        ("x\n1,5\n2,5", {"delimiter": ";"}, [[1.5], [2.5]]),
        ("1,5 2,5\n3,5 4,5", {}, [[1.5, 2.5], [3.5, 4.5]]),
        ("1,5;a;b;2,5\n3,5;c;d;4,5", {"ignore": [1, 2]}, [[1.5, 2.5], [3.5, 4.5]]),
        ("1,\t2\n3,\t4", {}, [[1, 2], [3, 4]]),
        ("1 2\t3\n4\t5 6", {}, [[1, 2, 3], [4, 5, 6]]),
        ('"1,234.5",2\n"1,000",3', {}, [[1234.5, 2], [1000, 3]]),
        ("1.234;−2,5\n1\xa0000,5;1'000", {}, [[1234, -2.5], [1000.5, 1000]]),
        ("1,234;2", {"decimal": "."}, [[1234, 2]]),
        ("1,250;2", {"decimal": ","}, [[1.25, 2]]),
        ("1.250\t2.500", {}, [[1.25, 2.5]]),
        ("1.,+.5,1E2", {}, [[1, 0.5, 100]]),
        (",a,b\n0,1.5,2\n1,3.5,4", {}, [[1.5, 2], [3.5, 4]]),
        ("a,1\nb,2\ntotal,7", {"ignore": 0}, [[1], [2], [7]]),
        ("a,,b\n1,,2", {}, [[1, 2]]),
        ("a,b,note\n1,2,\n3,4,\n5,6,late", {"ignore": "note"}, [[1, 2], [3, 4], [5, 6]]),
        ('a,note,b\n1,"x\n\n7,8,9",2\n3,,4', {"ignore": "note"}, [[1, 2], [3, 4]]),
        ("# a b\n1 2", {"columns": ["b", "a"]}, [[2, 1]]),
        ("#,a,a,B \n1,2,3,4", {"columns": ["b", "a", "a", 0]}, [[4, 2, 3, 1]]),
        ("0,1,2\n0.5,1,2", {"header": True}, [[0.5, 1, 2]]),
        ("0,1,2\n0.5,1,2", {"header": False}, [[0, 1, 2], [0.5, 1, 2]]),
        ("0,1,2,y\n0.5,1,2,cat", {"label": "y"}, [[0.5, 1, 2]]),
        ("size,,class\nw,h,y\n1,2,3", {}, [[1, 2, 3]]),
        ("2024\n1,2\n\x1a", {"skip_rows": 1}, [[1, 2]]),
    ],
)
def test_particular_forms(read, text, options, features):
    assert read(text, **options).features.tolist() == features


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n1,2\n\n3,\n", {}, r"line 4, column 2 \(b\): got an empty cell"),
        ("a,b\r1,2\r3,x\r", {}, r"line 3, column 2 \(b\): got 'x'.*ignore='b'"),
        ("a,b,y\n,,cat\n1,2,dog", {"label": "y"}, "line 2, column 1"),
        ("a,y\noops,cat\n2,dog", {"label": "y"}, r"line 2, column 1 \(a\): got 'oops'"),
        ("a,y\noops,cat\n2,dog", {"label": 1}, "line 2, column 1: 'oops' can be the header"),
        ("oops,2,3\n4,5,6\n7,8,9", {}, "line 1, column 1: got 'oops'"),
        ("n/a,cat\n4,dog", {"label": 1}, "line 1, column 1: got 'n/a'"),
        (
            "a,b,3,d\n4,5,6,7\n4,5,6,7",
            {},
            "line 1, column 3: '3' can be a column's name or a value",
        ),
        ("a,b\n1,2", {"header": False}, "line 1, column 1: got 'a'"),
        ("0,1,2\n0.5,1,2", {}, "line 1, column 1: '0' can be .*header=True"),
        ("a,b\n1,2\na,b\n3,4", {}, "line 3, column 1"),
        ("1,2\n1,nan", {}, "line 2, column 2: got 'nan'"),
        ("1,2\n1,-inf", {}, "line 2, column 2: got '-inf'"),
        ("1,2\n1,1_0", {}, "line 2, column 2: got '1_0'"),
        ("1,2\n1,1e39", {}, "line 2, column 2: .*fits in float32"),
        ("1,2\n3,4\n5,6,7\n1,2", {}, "line 3, column 3: got a row of 3 cells, expected 2"),
        ("1,2\n3,4,5\n6,7,8", {}, "line 1, column 3: got a row of 2 cells, expected 3"),
        ("1,2,3\n4,5,6\n7,8", {}, "line 3, column 3: got a row of 2 cells"),
        ("a;b\n1;1,234", {}, r"line 2, column 2 \(b\): '1,234' can be 1234 or 1.234.*decimal="),
        ("a;b\n1;1.234", {}, r"line 2, column 2 \(b\): '1.234' can be 1.234 or 1234"),
        ("1;1,234", {"label": 1}, "line 1, column 2: '1,234' can be"),
        ("1.5;2\n2,5;3", {}, "line 2, column 1: got '2,5', expected '.' as the decimal mark"),
        ("a,b\n1,5,2,5\n3,5,4,5", {}, "line 1, column 3: got 2 names for rows of 4 cells"),
        ("x\n1,5\n2,5", {}, "line 1, column 2: got 1 names"),
        ("a b\n1 0.5 7\n2 0.5 8", {}, "line 1, column 3: got 2 names for rows of 3 cells"),
        ('1,a\n2,"b\n3,c\n4,d', {"label": 1}, "line 2: got a quote that does not close"),
        ('1,a\n2,"b\n3,"c\n4,d', {"label": 1}, "line 2: got a quote that does not close"),
        ('1,2\n"4"5,6', {}, "line 2: got a quote that does not close"),
        ("a,1.5\nb,2\nTotal,3.5\n\n", {"ignore": 0}, "line 3: got a row of sums"),
        ('1,a\n2,"b', {"label": 1}, "line 2: got a quote that does not close"),
        ("1,a\n2,\n3,b", {"label": 1}, "line 2, column 2: got an empty cell, expected a label"),
        ("1,0\n2,1\n3,l", {"label": 1}, "line 3, column 2: got 'l'.*task='classify'"),
        ("1,0\n2,NA", {"label": 1, "task": "classify"}, "line 2, column 2: got 'NA'"),
        ("1,a", {"label": 1, "task": "regress"}, "line 1, column 2: got 'a', expected a number"),
        ("a,b\n1,2", {"label": "c"}, "no column 'c'.*one of 'a', 'b'"),
        ("1,2", {"label": "c"}, "no column 'c'.*no header"),
        ("1,2", {"label": 2}, "no column 2, expected a position from 0 to 1"),
        ("a,a,b\n1,2,3", {"label": "a"}, "columns 1 and 2 are both named 'a'"),
        ("a,b\n1,2", {"label": "a", "ignore": "b"}, "no column is left"),
        ("a,b\n", {"label": "b"}, "has a header, but no rows"),
        ("\n \n", {}, "has no rows"),
        ("", {}, "is empty"),
        ("<!DOCTYPE html>\n1,2", {}, "is a web page"),
        (b"PK\x03\x04", {}, "is a zip archive"),
        (gzip.compress(b"1,2\n" * 999)[:-9], {}, "damaged or cut-off gzip"),
        ("1,é\n".encode() + "2,é".encode("latin-1"), {}, "is not UTF-8.*encoding=.*--encoding"),
        ("1,кот".encode("cp1251"), {}, "is not UTF-8"),
        ("1,2".encode("utf-16-be"), {}, "is not UTF-8"),
        ("1,2".encode("utf-16")[:-1], {}, "is not UTF-16"),
    ],
)
def test_faults_and_ambiguities_say_where_they_are(read, text, options, message):
    with pytest.raises(ValueError, match=rf"table\.csv.*{message}"):
        read(text, **options)


def test_what_comes_after_the_first_blocks_counts_as_much(read, monkeypatch):
    monkeypatch.setattr(table_file, "BLOCK", 100)
    start = "Title\n\n;a;b\n" + ";1;2\n\n" * 500
    assert read(start + ";3,5;4").features[-1].tolist() == [3.5, 4]
    for row, fault in ((";3;x", 3), (";1.234;4", 2), ("9;3;4", 1), (";3;4;5", 4)):
        with pytest.raises(ValueError, match=f"line 1004, column {fault}"):
            read(start + row)


@pytest.mark.parametrize(
    ("labels", "task", "expected", "dtype"),
    [
        (["1", "0.0", "1e0"], None, [1, 0, 1], "int64"),
        (["1", "0", "1"], "regress", [1, 0, 1], "float32"),
        (["10", "-1", "10.0", "2"], "classify", ["10", "-1", "10", "2"], "int64"),
        (["1", "2", "3+"], "classify", ["1", "2", "3+"], "int64"),
        (["007", "7", "12345678901234567"], None, ["007", "7", "12345678901234567"], "int64"),
        (["=1+1", "-5", "@a", "NA"], None, ["=1+1", "-5", "@a", "NA"], "int64"),
        (["e\u0301", " é ", '"a ""b"""', '"c\nd"'], None, ["é", "é", 'a "b"', "c\nd"], "int64"),
    ],
)
def test_labels(read, labels, task, expected, dtype):
    table = read("x,y\n" + "".join(f"1.5,{label}\n" for label in labels), "y", task=task)
    assert named(table) == expected and table.labels.dtype == dtype


def test_classes_are_in_order_and_look_alikes_are_reported(read, caplog):
    assert read("1,10\n1,9", 1, task="classify").classes == ["9", "10"]
    assert read("1,cat\n1,dog\n1,Cat", -1).classes == ["Cat", "cat", "dog"]
    assert "line 1: the label 'cat' looks like 'Cat'" in caplog.text


def test_float64_and_other_encodings(read):
    table = read("1396860669.277,кот".encode("cp1251"), 1, dtype=np.float64, encoding="cp1251")
    assert (table.features.item(), table.classes) == (1396860669.277, ["кот"])


@pytest.mark.parametrize(
    ("line", "limit", "message"),
    [
        (b"1,2\n", 2**22, "unpacks to more than the limit of 4,194,304 bytes"),
        (b"1,2\n", 2**26, "arrays need more than the limit"),
        (b"1,2,", 2**30, "line 1: got over 16,777,216 characters"),
    ],
)
def test_limits_are_refused_before_allocation(read, line, limit, message):
    packed = gzip.compress(line * 2**18) * 40
    tracemalloc.start()
    with pytest.raises(ValueError, match=message):
        read(packed, max_bytes=limit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23


def test_numbers_that_name_columns_are_no_sample_with_a_class_of_its_own(read):
    text = "400,450.5,500,kind\n" + "1.5,0.5,3.5,a\n4,5,6.5,b\n" * 15
    with pytest.raises(ValueError, match="line 1, column 4: 'kind' can be a column's name"):
        read(text, -1)
    assert read(text, -1, header=True).classes == read(text, "kind").classes == ["a", "b"]
    assert len(read(text.replace("kind", "a"), -1).features) == 31


def test_years_with_one_missing_are_no_sample(read):
    years = ",".join(str(year) for year in range(1990, 2002) if year != 1993)
    with pytest.raises(ValueError, match="'1990' can be a column's name"):
        read(years + "\n" + "3,1,4,1,5,9,2,6,5,3,5\n" * 5)


def test_a_name_may_be_a_value_of_its_column(read):
    table = read("age,hours,kids,married\n" + "39,40,2,married\n35,20,1,single\n" * 9, -1)
    assert table.columns == ["age", "hours", "kids"] and len(table.labels) == 18


@pytest.mark.parametrize("first", [",,cat", "1O,2O,cat"])
def test_a_damaged_first_sample_is_not_taken_for_the_header(read, first):
    with pytest.raises(ValueError, match=r"line 1, column (1: got an empty|3: 'cat' can be a)"):
        read(first + "\n3,4,dog\n5,6,cat\n", -1)


class OneFileEach:
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return read_table(self.paths[index]).features


def test_a_loaders_worker_reads_tables_after_its_parent_has(tmp_path):
    paths = [tmp_path / name for name in "abc"]
    for path, cell in zip(paths, ("1.5", "2.5", "word"), strict=True):
        path.write_text(f"x,y\n0.5,0.5\n0.5,0.5\n0.5,{cell}\n")
    read_table(paths[0])
    batches = iter(DataLoader(OneFileEach(paths), num_workers=1, timeout=120))
    assert [next(batches)[0, -1, -1].item() for _ in range(2)] == [1.5, 2.5]
    with pytest.raises(ValueError, match="line 4, column 2"):
        next(batches)

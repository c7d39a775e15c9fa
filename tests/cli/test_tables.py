"""Tables as they are published: with text, gaps, dates and ids."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import polars as pl
import pytest

from nnlite import runs
from nnlite.data.parsing import parse_dates
from tests.onnx_export.support import run as run_onnx

pytestmark = pytest.mark.usefixtures("nnlite_command")
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=200).round(3)


def write(name="t.csv", header=True, **columns):
    rows = [list(columns)] * header + list(zip(*columns.values(), strict=True))
    Path(name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows), "utf-8")
    return name


def with_column(cells, name="a", header=True, **options):
    cells = np.resize(np.array(cells, object), 200)
    write(header=header, **{name: cells}, x=NOISE, y=NOISE > 0)
    return runs.prepare("t.csv", label=-1, **options)


@pytest.fixture
def rides():
    """Only the city, the weekday and whether the tip is known show the fare."""
    rng = np.random.default_rng(1)
    city, unknown = rng.integers(3, size=400), rng.random(400) < 0.3
    day = np.datetime64("2024-01-01") + rng.integers(300, size=400)
    fare = 10 * city + 20 * unknown + 15 * ~np.is_busday(day)
    columns = {
        "ride": np.arange(400) + 1,
        "city": np.array(["Łódź", "Oslo", "NA"])[city],
        "day": day,
        "tip": np.where(unknown, rng.choice(["", "?", "N/A"], 400), rng.random(400).round(2)),
        "note": [f"driver {i} was kind" for i in range(400)],
        "fare": np.where(np.arange(400) % 50, fare + 0.5, ""),
    }
    write(**columns)
    return columns, fare + 0.5


def test_a_table_trains_with_no_cleaning_and_says_what_it_did(nnlite_command, rides):
    outcome = nnlite_command("train t.csv --label fare --out run")
    for line in (
        "city: 2 categories, ",
        "day: dates",
        "gaps flagged and filled with 0.",
        "ride: left out as a row number. To use it, pass --keep 'ride'",
        "note: left out as an id or free text",
        "left out 8 of 400 rows, which have no label",
    ):
        assert line in outcome.err
    summary = runs.Run("run").summary
    assert summary["test_r2"] > 0.95 and -0.2 < summary["baseline_r2"] <= 0
    assert f"baseline r2: {summary['baseline_r2']:.4g}, by always guessing the mean" in outcome.out
    guesses = np.float64(nnlite_command("predict run t.csv").rows[1:])[:, 0]
    assert np.abs(guesses - rides[1]).mean() < 2

    write("new.csv", tip=["", 0.5], CITY=["Rome", "OSLO"], day=["", "6 Jan 2024"])
    outcome = nnlite_command("predict run new.csv")
    assert "1 of 2 rows have a rare or new category" in outcome.err
    assert len(outcome.rows) == 3 and float(outcome.rows[2][0]) == pytest.approx(25.5, abs=5)

    nnlite_command("export run")
    facts = {x.key: json.loads(x.value) for x in onnx.load("run/model.onnx").metadata_props}
    assert facts["kinds"] == ["category", "date", "number"]
    oslo, saturday = facts["categories"][0].index("Oslo"), 1704499200
    got = run_onnx("run/model.onnx", np.array([[-1, np.nan, np.nan], [oslo, saturday, 0.5]]))[0]
    np.testing.assert_allclose(got, np.float64(outcome.rows[1:])[:, 0], atol=1e-3)


def test_parquet_and_a_spreadsheets_text_give_the_same_samples(rides):
    expected = runs.prepare("t.csv", label="fare")
    frame = pl.read_csv("t.csv", try_parse_dates=True, null_values=["?", "N/A"])
    frame.write_parquet("t.parquet")
    frame.write_csv("t.txt", separator=";", decimal_comma=True, date_format="%d.%m.%Y")
    Path("t.txt").write_bytes(("Rides\r\n" + Path("t.txt").read_text("utf-8")).encode("cp1250"))
    assert runs.prepare("t.parquet", label="fare").fingerprint == expected.fingerprint
    assert (
        runs.prepare("t.txt", label="fare", encoding="cp1250").fingerprint == expected.fingerprint
    )
    with pytest.raises(ValueError, match=r"is not UTF-8.*encoding=.*--encoding"):
        runs.prepare("t.txt", label="fare")


def test_only_the_training_rows_decide_a_fill_or_a_category():
    held_out = np.isin(np.arange(200), np.random.default_rng(0).permutation(200)[:40])
    x = np.where(np.arange(200) % 10, NOISE, np.nan)
    found = []
    for value, name in ((0.5, "a"), (1e6, "b"), (np.nan, "new")):
        words = np.where(held_out, name, np.where(NOISE > 0, "a", "b"))
        write(x=np.where(held_out, value, x), word=words, y=NOISE)
        found.append(runs.prepare("t.csv", label="y").sets["train"].tensors[0].tolist())
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize(
    ("cells", "name", "fate"),
    [
        (range(200), "a", "a row number"),
        (range(900, 700, -1), "a", "a row number"),
        ([*range(199), ""], "a", "a row number"),
        (RNG.permutation(300)[:200], "a", "a row number"),
        (range(200), "", "a row number"),
        (RNG.integers(10**9, size=200), "customerID", "an id"),
        (np.sort(RNG.integers(10**6, 10**7, 200)), None, "an id"),
        (RNG.permutation(9000)[:200], "rownames", "an id"),
        (RNG.permutation(9000)[:200], "Unnamed: 0", "an id"),
        (np.sort(RNG.integers(10**6, 10**7, 200)), "customerid", "an id"),
        (RNG.permutation(9000)[:200], "price index", "number"),
        ([f"{i:x}-ab" for i in range(200)], "a", "an id or free text"),
        ([f"PC {i}" if i % 4 == 0 else i * 7 for i in range(200)], "a", "an id or free text"),
        (["", "NA"], "a", "empty"),
        (RNG.integers(10**9, size=200), "paid", "number"),
        (RNG.integers(10**6, 10**7, 200), None, "number"),
        (range(1820, 2020), "a", "number"),
        (range(1_700_000_000, 1_700_000_200), None, "number"),
        (["$1200.50", "$3", "-"], "a", "number"),
        ([2, 3, 4, "5more"], "a", "category"),
        ([0] * 40 + [1, 2, "3+"], "a", "category"),
        (["yes", "no", "none"], "a", "category"),
        (["13/01/2024", "02/03/2024 10:30"], "a", "date"),
        (["20141013T000000", "20150225T120000"], "a", "date"),
        (['"Mar 3, 2021"', "", '"April 30, 2020"'], "a", "date"),
    ],
)
def test_what_a_column_is_taken_for(cells, name, fate):
    prepared = with_column(cells, name or "", name is not None)
    schema = prepared.preparation.columns
    if fate in ("number", "category", "date"):
        assert (schema.features, schema.columns[0].kind) == ([0, 1], fate)
    else:
        assert schema.features == [1] and f"left out as {fate}. " in prepared.notes[-1]
        assert (
            with_column(cells, name or "", name is not None, keep=0).sets["train"][0][0].numel() > 1
        )


@pytest.mark.parametrize(
    ("cells", "message", "options"),
    [
        ([*NOISE[:150], "1O", *NOISE], r"line 152, column 1 \(a\): got '1O'", {"missing": "1O"}),
        ([1, 2] * 60 + ["two"], "line 122, column 1", {"categories": "a"}),
        ([*NOISE[:50], *["<0.5"] * 9], "line 52, .*`ignore='a'`", {"ignore": "a"}),
        (["2024-01-13"] * 150 + ["soon"], "line 152, .*a date.*`ignore='a'`", {"missing": "soon"}),
        (["01/02/2024", "01/03/2024"], "the day or the month can come first", {"day_first": True}),
    ],
)
def test_a_stray_word_or_an_unclear_date_is_named_with_a_way_out(cells, message, options):
    with pytest.raises(ValueError, match=message):
        with_column(cells)
    assert np.isfinite(with_column(cells, **options).sets["train"].tensors[0].numpy()).all()


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (RNG.poisson(9, 2000) + 1, None),
        (RNG.geometric(0.2, 2000) - 1, None),
        (RNG.integers(26, size=2000), 26),
        (RNG.choice(30, 2000, p=RNG.dirichlet([2] * 30)), 30),
        (RNG.binomial(6, 0.5, 2000), 7),
        (["EU", "NA", "SA", ""], 3),
        (["None", "mild", "NA", "?"], 2),
        (["Na", "K", "Ca", "NA"], 3),
    ],
)
def test_counts_are_amounts_and_numbered_classes_are_not(labels, classes):
    write(x=np.resize(NOISE, 2000), y=np.resize(labels, 2000))
    found = runs.prepare("t.csv", label="y").preparation.classes
    assert (found and len(found)) == classes


def test_a_short_tables_prices_are_amounts():
    write(x=NOISE[:24], y=np.resize(np.arange(18) * 250, 24))
    assert runs.prepare("t.csv", label="y").preparation.classes is None


def test_a_class_that_is_spelled_like_a_gap_can_be_kept():
    write(x=NOISE, y=np.resize(["null", "up", "down", ""], 200))
    assert "If 'null' is a class, pass `keep='y'`" in runs.prepare("t.csv", label="y").notes[0]
    kept = runs.prepare("t.csv", label="y", keep="y", test="t.csv")
    assert kept.preparation.classes == ["down", "null", "up"] and len(kept.sets["test"]) == 150


def test_dates_as_mail_servers_and_statistics_programs_write_them():
    spellings = [
        *("Mar 2021", "03/2021", "01MAR2021", "2021-Mar-01", "Monday, March 1, 2021"),
        *("Mon, 01 Mar 2021 00:00:00 GMT", "2021-03-01 12:00 AM EST"),
    ]
    assert parse_dates(pl.Series(spellings), False).to_list() == [1614556800] * len(spellings)
    months = np.datetime64("2001-01") + np.arange(200)
    assert with_column(months.astype(str)).preparation.columns.columns[0].periods == [31_556_952]


def test_a_row_is_predicted_alike_whatever_rows_surround_it():
    states = np.resize(["NY", "Ohio", "NA"], 200)
    write(a=np.where(NOISE > 1, "", NOISE), b=states, y=NOISE)
    run = runs.train("t.csv", label="y", epochs=1)

    def predict(text):
        Path("new.csv").write_text(text)
        return run.predict("new.csv").values

    expected = predict("a,b,id\n1,NY,1\n,,2\n,Ohio,3\n2,NA,4\n")
    for text, rows in {
        "a,b\n1,NY\n,\n\n,Ohio\n,\n": [0, 1, 2],
        "a,b\n1,NY\n2,NA\n": [0, 3],
        ",Ohio\n": [2],
        "2,\n": [3],
    }.items():
        np.testing.assert_allclose(predict(text), expected[rows], atol=1e-5)
    with pytest.raises(ValueError, match="can be a margin or gaps"):
        predict(",1,2\n")
    with pytest.raises(ValueError, match="expected a table with categories"):
        run.predict(np.ones((2, 2)))

    run = runs.train("t.csv", label="y", ignore="b", epochs=1)
    assert [len(predict(x)) for x in ('a\n1\n""\n\n2\n', "a\n\n1\n\n2\n\n")] == [4, 2]


def test_a_data_frames_columns_go_by_name():
    run = runs.train(write(a=NOISE, b=NOISE**2, y=NOISE), label="y", epochs=1)
    got = run.predict(pl.read_csv("t.csv").select("b", "y", "a")).values
    np.testing.assert_array_equal(got, run.predict("t.csv").values)


def test_a_run_of_version_1_keeps_its_rounded_means():
    run = runs.train(write(time=1_700_000_000 + np.arange(200), y=NOISE), label="y", epochs=1)
    assert replace(run.preparation, table_dtype="float32").mean == [1_700_000_128]


def test_arrays_of_any_name(nnlite_command):
    x, y = NOISE[:, None], NOISE > 0
    np.savez("all.npz", spectra=x, sick=y, later=x[:7], later_sick=y[:7])
    line = "train all.npz --inputs spectra --label sick --epochs 1 --out run --overwrite"
    for more, count in (("", 40), ("--test-inputs later --test-label later_sick", 7)):
        assert nnlite_command(f"{line} {more}").status == 0
        assert runs.Run("run").summary["test_samples"] == count
    assert "Pass one as --inputs" in nnlite_command("predict run all.npz").error
    assert len(nnlite_command("predict run all.npz --inputs later").rows) == 8


def test_a_notebook_trains_on_arrays_and_hears_of_what_is_left_out(rides, caplog):
    run = runs.train((NOISE, np.where(NOISE > 0, "up", "down")), epochs=5, out="signs")
    values, probabilities = run.predict(np.array([-2.0, 2.0]))
    assert values.tolist() == ["down", "up"] and probabilities.sum(1) == pytest.approx(1)
    with pytest.raises(ValueError, match="Pass `resume=True`, `overwrite=True` or another `out=`"):
        runs.train("t.csv", label="fare", out="signs")
    with caplog.at_level(logging.WARNING):
        runs.train("t.csv", label="fare", epochs=1, ignore="note")
    assert "ride: left out" in caplog.text and "note" not in caplog.text

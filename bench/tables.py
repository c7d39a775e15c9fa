"""Time and peak memory of `read_table` on HIGGS-shaped rows, beside `np.loadtxt` on a clean file.

python bench/tables.py [--rows N] [--forms clean,gzip,...]
"""

import argparse
import gzip
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from rounds import peak_memory

from nnlite.data import read_table

FEATURES = 28
DISTINCT_ROWS = 10_000


def lines(number="%.9g", delimiter=",", labels=("0", "1")):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(DISTINCT_ROWS, FEATURES)).astype(np.float32).tolist()
    cells = ([labels[row[0] > 0], *(number % x for x in row)] for row in rows)
    return "".join(delimiter.join(row) + "\n" for row in cells)


#: Each form's bytes for DISTINCT_ROWS rows. Even gzip may simply be repeated.
FORMS = {
    "clean": lambda: lines().encode(),
    "gzip": lambda: gzip.compress(lines().encode(), 6),
    "19-digits": lambda: lines("%.18e").encode(),
    "spreadsheet": lambda: (
        lines(delimiter=";", labels=("bruit", "événement")).replace(".", ",").replace("\n", "\r\n")
    ).encode("utf-8"),
    "quoted-commas": lambda: lines('"%.9g"').replace(".", ",").encode(),
    "utf-16": lambda: lines(delimiter="\t").encode("utf-16"),
}
READERS = {
    "read_table": lambda path: read_table(path, label=0).features,
    "np.loadtxt": lambda path: np.loadtxt(path, np.float32, delimiter=","),
}


def measure(reader, form, path):
    start = time.perf_counter()
    array = READERS[reader](path)
    seconds = time.perf_counter() - start
    print(
        f"{reader} {form:14} {Path(path).stat().st_size / 1e6:4.0f} MB {len(array):,} rows "
        f"{seconds:5.1f} s, whole process at most {peak_memory() / array.nbytes:.2f}× the array"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--forms", default=",".join(FORMS))
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        measure(*args.measure)
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table")
        for form in args.forms.split(","):
            with path.open("wb") as file:
                file.writelines([FORMS[form]()] * (args.rows // DISTINCT_ROWS))
            for reader in READERS if form == "clean" else ["read_table"]:
                # A process of its own, so that the peak is this reader's.
                command = [sys.executable, __file__, "--measure", reader, form, path]
                subprocess.run(command, check=True)


if __name__ == "__main__":
    main()

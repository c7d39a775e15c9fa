"""`python -m nnlite` is the `nnlite` command."""

from nnlite.cli import main

if __name__ == "__main__":
    raise SystemExit(main())

"""The table of ops. Each module beside this one holds a family's rows, as `ROWS`."""

import dataclasses
import importlib
import pkgutil

TABLE = [
    dataclasses.replace(row, name=name)
    for module in pkgutil.iter_modules(__path__)
    for row in importlib.import_module(f"{__name__}.{module.name}").ROWS
    for name in row.name.split()
]

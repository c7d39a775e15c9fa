PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-deep test-windows test-arm lint

demo: .venv/.with-nnlite
	$(BIN)/nnlite train

test: .venv/.with-test
	$(BIN)/python -m pytest -n auto --dist worksteal

# A hundred times the examples in every property test.
test-deep: .venv/.with-test
	NNLITE_TEST_DEPTH=100 $(BIN)/python -m pytest -n auto --dist worksteal

# The kernels, threads, saving, killing and resuming, under Wine and under qemu.
test-windows test-arm:
	tests/platforms/emulate $(@:test-%=%)

lint: .venv/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=kernels $(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.with-nnlite: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.with-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PIP_OPTIONS) -e ".[$*]"
	touch $@

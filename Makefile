PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-fast lint studies benchmarks

demo: .venv/.runtime
	$(BIN)/drol demo

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-fast: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m fast

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

studies: .venv/.benchmarks
	$(BIN)/python -m benchmarks.transfer
	$(BIN)/python -m benchmarks.readings
	$(BIN)/python -m benchmarks.studies

benchmarks: .venv/.benchmarks
	$(BIN)/python -m benchmarks.speed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev,dask,postgres,s3]'
	touch $@

.venv/.benchmarks: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[benchmarks]'
	touch $@

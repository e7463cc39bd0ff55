# The tests need h5py and PyIceberg, which have no wheels for the newest Python yet.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
NEWEST_PYTHON ?= python3.15
VENV ?= .venv
BIN := $(VENV)/bin
NEWEST := $(VENV)/newest
CORE := tests/test_private.py tests/estimators/test_kmeans.py tests/jobs/test_segments.py \
	tests/storage/test_formats.py tests/engine/test_schedulers.py tests/features/test_tables.py \
	tests/cli/test_start.py tests/sources/test_zarr_stores.py tests/warehouses/test_queries.py

.PHONY: demo test test-newest lint reference bench

demo: $(VENV)/.run
	$(BIN)/streamcluster demo

test: $(VENV)/.test
	$(BIN)/pytest -q -n 2

test-newest: $(NEWEST)/.installed
	$(NEWEST)/bin/pytest -q -n 2 $(CORE)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: $(VENV)/.run
	$(BIN)/python -m scripts.reference

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.default_fit

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(NEWEST)/.installed: pyproject.toml | $(BIN)/python
	$(NEWEST_PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/python -m pip install -q --no-compile -e ".[geotiff,sql]" polars pytest pytest-xdist
	touch $@

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --no-compile -e ".[$*]"
	touch $@

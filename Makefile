PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := $(VENV)/lowest
CORE := tests/test_private.py tests/estimators/test_kmeans.py tests/jobs/test_segments.py \
	tests/storage/test_formats.py tests/engine/test_schedulers.py tests/features/test_tables.py \
	$(filter-out %/test_table_files.py,$(wildcard tests/sources/test_*.py)) tests/warehouses
EXTRAS := delta dialects excel geotiff iceberg netcdf s3 sql

.PHONY: demo test test-lowest lint reference bench

demo: $(VENV)/.run
	$(BIN)/streamcluster demo

test: $(VENV)/.test
	$(BIN)/pytest -q -n 2

# Old packages use what the newest versions of their own dependencies deprecate.
test-lowest: $(LOWEST)/.installed
	NUMBA_CACHE_DIR=$(LOWEST)/kernels $(LOWEST)/bin/pytest -q -n 2 -W ignore::DeprecationWarning $(CORE)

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

# Our own dependencies are held at their floors, and the tests' tools are as new as those allow.
# uv does not read pip's settings, so it is told pip's index, if there is one.
$(LOWEST)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q uv
	$(BIN)/uv venv -q --clear -p $(BIN)/python $(LOWEST)
	index=$${PIP_INDEX_URL:-$$($(BIN)/python -m pip config get global.index-url 2>/dev/null)}; \
	uv="env $${index:+UV_DEFAULT_INDEX=$$index} $(BIN)/uv"; \
	$$uv pip compile -q -p $(LOWEST) pyproject.toml $(EXTRAS:%=--extra %) \
		--resolution lowest-direct --no-deps -o $(LOWEST)/floors.txt && \
	$$uv pip install -q -p $(LOWEST) -c $(LOWEST)/floors.txt -e ".[test]"
	touch $@

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@

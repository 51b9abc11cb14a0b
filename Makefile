PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-bounds lint wheel-check bench accuracy

demo: $(VENV)/.package
	$(BIN)/labelchain demo

test: $(VENV)/.test
	$(BIN)/pytest -q $(ARGS)

test-bounds: $(VENV)/.test
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q tests/search tests/links tests/estimators tests/storage

lint: $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check:
	PYTHON=$(PYTHON) bash .ci/check-wheel

bench: $(VENV)/.package
	$(BIN)/python -m benchmarks $(ARGS)

accuracy: $(VENV)/.package
	$(BIN)/python -m benchmarks $(or $(ARGS),mixtures kernels text solvers)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ $(VENV)/.package

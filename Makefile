PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# PyTorch gets an environment of its own, so that `make test` shows that nothing else needs it.
TUNE_VENV ?= build/tune-venv
TORCH ?= torch

# Versions 1.0, 1.1 and 1.2. The benchmarks compare with the last.
RELEASES := 1785195 83358c8 7217345

# Those releases, and the rivals, leave their libraries' telemetry on.
export ORT_DISABLE_TELEMETRY ?= 1
export HF_HUB_DISABLE_TELEMETRY ?= 1

.PHONY: demo test test-tune test-bounds promises lint wheel-check bench accuracy

demo: $(VENV)/.package
	$(BIN)/labelchain demo

test: $(VENV)/.test
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile $(ARGS)

test-tune: $(TUNE_VENV)/.tune
	$(TUNE_VENV)/bin/python -c 'import sentence_transformers'
	$(TUNE_VENV)/bin/pytest -q tests/tune tests/features/test_embedding*.py $(ARGS)

test-bounds: $(VENV)/.test
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -k 'not real_data' tests/search tests/inference \
		tests/storage tests/scorers/test_trees.py tests/scorers/test_hard_data.py \
		tests/estimators/test_hierarchy.py

promises: $(VENV)/.test $(RELEASES:%=build/releases/%/src)
	$(BIN)/python tests/release/check.py $(RELEASES:%=build/releases/%) $(ARGS)

build/releases/%/src:
	mkdir -p build/releases
	git archive --prefix=build/releases/$*/ --output=build/releases/$*.tar $*
	tar -xf build/releases/$*.tar

lint: $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check:
	PYTHON=$(PYTHON) bash .ci/check-wheel

bench: $(VENV)/.bench build/releases/$(lastword $(RELEASES))/src
	$(BIN)/python -m benchmarks $(ARGS)

accuracy: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(or $(ARGS),auto few-rows many-labels intents diagnoses hierarchies)

$(TUNE_VENV)/.tune: pyproject.toml
	$(PYTHON) -m venv $(TUNE_VENV)
	$(TUNE_VENV)/bin/python -m pip install --quiet '$(TORCH)'
	$(TUNE_VENV)/bin/python -m pip install --quiet --editable '.[pictures,serve,tune]' pytest
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ $(VENV)/.package

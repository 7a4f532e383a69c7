# Each command sets up what it needs in .venv. The machine needs Python 3.11 or later and a C compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

PACKAGES := -e . -e plugins/opencl -e plugins/nnapi
BUILD_INPUTS := pyproject.toml setup.py $(wildcard plugins/*/pyproject.toml) $(shell find csrc -name '*.[ch]')

.PHONY: demo test lint bench tools

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: tools
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: tools
	$(BIN)/python -m benchmarks $(ARGS)

tools: $(VENV)/installed $(VENV)/tools

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PACKAGES) huggingface_hub tokenizers
	touch $@

$(VENV)/tools: requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	touch $@

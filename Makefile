# Each command sets up what it needs in .venv. The machine needs Python 3.11 or later and a C compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

PACKAGES := -e . -e plugins/opencl -e plugins/nnapi
DEMO_PACKAGES := huggingface_hub jinja2 ml_dtypes "tokenizers<1"
BUILD_INPUTS := Makefile pyproject.toml setup.py $(wildcard plugins/*/pyproject.toml)
# With the folders, whose times change when a file goes.
BUILD_INPUTS += $(shell find csrc/* -name __pycache__ -prune -o -print)
SOURCE_FOLDERS := core plugins
# The tests start hundreds of processes, which would each compile the test modules again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile --timeout 1200

.PHONY: demo test test-slow test-all lint bench tools ready

demo: ready
	$(BIN)/python examples/demo.py
	$(BIN)/python examples/chat.py

test: tools
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: tools
	$(PYTEST) -m "slow and not exhaustive" $(ARGS)

test-all: tools
	$(PYTEST) $(ARGS)

lint: tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: tools
	$(BIN)/python -m benchmarks $(ARGS)

tools: ready $(VENV)/tools

# pip leaves an editable install uncompiled, and with PYTHONDONTWRITEBYTECODE set every start would compile it again.
ready: $(VENV)/installed
	@$(BIN)/python -m compileall -q $(SOURCE_FOLDERS)

# The target is pip, because a Python that lacks Debian's python3-venv fails here and still leaves bin/python.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "Ferrule needs Python 3.11 or later. Name one: make PYTHON=python3.11" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: $(BUILD_INPUTS) | $(BIN)/pip
	@echo "Compiling the CPU kernels, which takes a minute or two the first time."
	$(BIN)/python -m pip install --quiet $(PACKAGES) $(DEMO_PACKAGES)
	touch $@

$(VENV)/tools: requirements-dev.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	touch $@

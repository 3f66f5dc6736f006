# Each target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --no-compile
# The CUDA kernels are simulated and compiled without a GPU, but NVIDIA's packages exist only for some systems.
TEST_EXTRAS := dev$(if $(filter Linux,$(shell uname -s)),$(shell echo ,cu12))
# Bytecode is cached on first import, so that only the modules in use are compiled.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench accuracy mixed efforts table growth paper

demo: $(VENV)/.demo
	$(BIN)/fastbode demo

test: $(VENV)/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.bench
	$(BIN)/python -m pytest benchmarks -q --benchmark-quiet

accuracy: $(VENV)/.bench
	$(BIN)/python -m benchmarks.accuracy $(ARGS)

mixed: $(VENV)/.bench
	$(BIN)/python -m benchmarks.mixed $(ARGS)

efforts: $(VENV)/.bench
	$(BIN)/python -m benchmarks.mixed.efforts $(ARGS)

table: $(VENV)/.bench
	$(BIN)/python -m benchmarks.table $(ARGS)

growth: $(VENV)/.bench
	$(BIN)/python -m benchmarks.growth $(ARGS)

paper: $(VENV)/.demo
	$(BIN)/python -m benchmarks.paper $(ARGS)

$(VENV)/.demo: EXTRAS = plot
$(VENV)/.test: EXTRAS = $(TEST_EXTRAS)
$(VENV)/.bench: EXTRAS = bench
$(VENV)/.demo $(VENV)/.test $(VENV)/.bench: pyproject.toml | $(BIN)/python
	$(INSTALL) --quiet --editable ".[$(EXTRAS)]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

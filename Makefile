PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench opencl clean

demo: $(VENV)/.demo opencl
	$(BIN)/python examples/sentence_embeddings.py

# Test processes share the cores, so each keeps BLAS to one thread.
test: $(VENV)/.test opencl
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadfile $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench opencl
	$(BIN)/python -m pip install -q --no-deps openvino
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ARGS)

opencl: $(VENV)/.demo
	sh scripts/ensure_opencl.sh $(BIN)/python

clean:
	rm -rf $(VENV) build dist .hypothesis .*_cache

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each of pyproject.toml's extras.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@

.NOTPARALLEL:

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-oldest test-zoo lint docs bench opencl clean

demo: $(VENV)/.demo opencl
	$(BIN)/python examples/sentence_embeddings.py

# Test processes share the cores, so each keeps BLAS to one thread.
test: $(VENV)/.test opencl
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadfile $(ARGS)

# A smoke test, with each dependency at the lowest version that pyproject.toml allows.
test-oldest: $(VENV)/.oldest opencl
	$(BIN)/uv venv -q --clear --python $(BIN)/python $(VENV)/oldest
	$(BIN)/uv pip install -q --python $(VENV)/oldest --resolution lowest-direct -e .
	$(VENV)/oldest/bin/python scripts/smoke_test.py

# Models as exporters and quantisers write them. Building them takes minutes and 3 GB, once.
# Those tools need an older tokenizers than the examples do, so they get an environment of their own.
test-zoo:
	$(MAKE) VENV=$(VENV)-zoo $(VENV)-zoo/.zoo
	$(VENV)-zoo/bin/python -m pip install -q --no-deps silero-vad
	sh scripts/ensure_opencl.sh $(VENV)-zoo/bin/python
	$(VENV)-zoo/bin/python -m pytest -q tests/zoo $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in build/manual. A link to a missing page or heading fails the build.
docs: $(VENV)/.docs
	$(BIN)/mkdocs build

bench: $(VENV)/.bench opencl
	$(BIN)/python -m pip install -q --no-deps openvino
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ARGS)

opencl: $(VENV)/.demo
	sh scripts/ensure_opencl.sh $(BIN)/python

clean:
	rm -rf $(VENV) $(VENV)-zoo build dist .hypothesis .*_cache

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each of pyproject.toml's extras.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@

.NOTPARALLEL:

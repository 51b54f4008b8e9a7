# Each target creates the virtual environment and installs what it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# On Linux every package can be installed, so a test must not skip for the lack of one.
PYTEST := $(BIN)/pytest -q $(if $(filter Linux,$(shell uname)),--require-imports)
# The install compiles no module, so those that are used must be cached when they are first imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test generate benchmark gpu-check

demo: $(VENV)/.examples
	$(BIN)/python examples/kill_and_resume.py $(if $(DATA),"$(DATA)")

# These compile most kernels, once, for the tests after them. A file in neither list runs with the rest.
FIRST_TESTS := $(patsubst %,tests/engine/test_%.py,serialization resume bad_samples lifetime) \
	$(patsubst %,tests/operators/test_%.py,fusion cache bad_images lists)
# The tests that need torch, JAX or Lightning share one process, which imports them once.
TORCH_TESTS := tests/training tests/engine/test_checkpoint_format.py tests/product/test_docs.py \
	$(patsubst %,tests/sources/test_%.py,datasets external_source python_function)

.PHONY: lint test-first test-torch test-rest
test:
	@$(MAKE) --no-print-directory --jobs $(if $(filter output-sync,$(.FEATURES)),--output-sync=line) \
		test-first test-torch test-rest

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-first: $(VENV)/.dev
	$(PYTEST) $(FIRST_TESTS)

test-torch: lint
	$(PYTEST) $(TORCH_TESTS)

test-rest: test-first
	$(PYTEST) -n auto --maxprocesses 4 --dist loadfile \
		$(addprefix --ignore=,$(FIRST_TESTS) $(TORCH_TESTS))

# The stubs, the operator reference and the list of what DALI has beyond it.
generate: $(VENV)/.dev
	$(BIN)/python tools/generate.py

benchmark: $(VENV)/.dev
	$(if $(DATA),,$(error Name a folder of photos: make benchmark DATA=folder))
	$(BIN)/python benchmarks/speed.py "$(DATA)"

# It installs nothing: PYTHON must have this package's dependencies and a cuda extra's.
gpu-check:
	$(PYTHON) benchmarks/gpu.py $(if $(DATA),"$(DATA)")

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("batonpipe needs Python 3.11 or newer. Name one: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.examples: pyproject.toml | $(BIN)/python
	@echo "Installing batonpipe[examples] into $(VENV) ..."
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[examples]"
	@touch $@

# uv is several times as fast as pip. But it ignores pip's settings, which may offer a smaller build of
# torch or the only index that can be reached.
$(VENV)/.dev: pyproject.toml | $(BIN)/python
	@echo "Installing batonpipe[dev] into $(VENV) ..."
	$(BIN)/python -m pip install --quiet --no-compile --no-deps uv $$(grep -o 'torch==[0-9.]*' $<)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[dev]" || \
		$(BIN)/python -m pip install --quiet --no-compile --editable ".[dev]"
	@touch $@

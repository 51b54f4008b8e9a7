# Each target creates the virtual environment and installs what it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# A second environment has no framework, so it is ready long before the first.
LIGHT := $(VENV)/light
# The install compiles no module, so those that are used must be cached when they are first imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test generate benchmark gpu-check

demo: $(VENV)/.examples
	$(BIN)/python examples/kill_and_resume.py $(if $(DATA),"$(DATA)")

# These keep a core busy while the frameworks install, and compile the kernels for all the others.
# They may need only the extra `checks`. A file that is in neither list runs with the rest.
LIGHT_TESTS := $(patsubst %,tests/engine/test_%.py,serialization resume bad_samples lifetime) \
	$(patsubst %,tests/operators/test_%.py,fusion cache bad_images lists)
# The tests that need torch, JAX or Lightning share one process, which imports them once.
TORCH_TESTS := tests/training tests/engine/test_checkpoint_format.py tests/product/test_docs.py \
	$(patsubst %,tests/sources/test_%.py,datasets external_source python_function)

.PHONY: test-light test-torch test-rest
test:
	@$(MAKE) --no-print-directory --jobs $(if $(filter output-sync,$(.FEATURES)),--output-sync=line) \
		test-light test-torch test-rest

test-light: $(LIGHT)/.checks
	$(LIGHT)/bin/ruff check .
	$(LIGHT)/bin/ruff format --check .
	$(LIGHT)/bin/mypy
	$(LIGHT)/bin/pytest -q --require-imports $(LIGHT_TESTS)

test-torch: $(VENV)/.dev
	$(BIN)/pytest -q $(TORCH_TESTS)

test-rest: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile \
		$(addprefix --ignore=,$(LIGHT_TESTS) $(TORCH_TESTS))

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

$(LIGHT)/bin/python: | $(BIN)/python
	$(BIN)/python -m venv $(LIGHT)

$(VENV)/.examples $(VENV)/.dev: | $(BIN)/python
$(LIGHT)/.checks: | $(LIGHT)/bin/python
$(VENV)/.examples $(VENV)/.dev $(LIGHT)/.checks: pyproject.toml
	@echo "Installing batonpipe[$(@F:.%=%)] into $(@D) ..."
	$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[$(@F:.%=%)]"
	@touch $@

# Each target creates the virtual environment and installs what it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The install compiles no module, so those that are used must be cached when they are first imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test generate benchmark

demo: $(VENV)/.examples
	$(BIN)/python examples/kill_and_resume.py $(if $(DATA),"$(DATA)")

test: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

# The stubs, the operator reference and the list of what DALI has beyond it.
generate: $(VENV)/.dev
	$(BIN)/python tools/generate.py

benchmark: $(VENV)/.dev
	$(if $(DATA),,$(error Name a folder of photos: make benchmark DATA=folder))
	$(BIN)/python benchmarks/speed.py "$(DATA)"

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("batonpipe needs Python 3.11 or newer. Name one: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.examples $(VENV)/.dev: $(VENV)/.%: pyproject.toml | $(BIN)/python
	@echo "Installing batonpipe[$*] into $(VENV) ..."
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	@touch $@

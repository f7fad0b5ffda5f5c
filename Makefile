# The first Python that is new enough. Each is also tried from outside the clone, where
# .python-version cannot send pyenv to a 3.14 that is not installed.
NEW_ENOUGH := import sys; assert sys.version_info >= (3, 14); print(sys.executable)
PYTHON ?= $(shell for folder in . /; do for name in python3 python3.14 python3.15; do \
	(cd $$folder && $$name -c '$(NEW_ENOUGH)') 2>/dev/null && exit; done; done)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint bench wheel

demo: $(VENV)/.product
	$(BIN)/skysieve demo --out demo --overwrite

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

wheel: $(VENV)/.dev
	$(BIN)/python -m build --wheel

$(BIN)/python:
	$(or $(PYTHON),$(error skysieve needs Python 3.14 or later)) -m venv $(VENV)

$(VENV)/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@

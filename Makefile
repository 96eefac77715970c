PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PACKAGES := core $(wildcard plugins/*)
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: demo check test lint

demo: .venv/.packages
	$(BIN)/stepscope demo

check: .venv/.tools
	$(PYTEST) -m "not (slow or browser or torch or shared)"

test: lint
	$(PYTEST)

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.packages: constraints.txt $(PACKAGES:%=%/pyproject.toml)
	$(PYTHON) -m venv .venv
	$(INSTALL) $(PACKAGES:%=-e %)
	touch $@

.venv/.tools: .venv/.packages requirements-dev.txt
	$(INSTALL) --no-compile -r requirements-dev.txt
	touch $@

PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv-lowest
PIP := -m pip install --quiet --disable-pip-version-check
INSTALL := $(BIN)/python $(PIP) -c constraints.txt
PACKAGES := core $(patsubst %/pyproject.toml,%,$(wildcard plugins/*/pyproject.toml))
PYTEST := pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
QUICK := -m "not (slow or browser or torch or shared)"
# A job of several ranks, a GPU's trace and an XPlane file.
COMPARED := tests/data/exports/version_1.json \
	$(addprefix tests/data/recordings/h100/,graph_after.json.gz jax.xplane.pb)

.PHONY: demo check test lint lint-scripts lowest

demo: .venv/.packages
	$(BIN)/stepscope demo

check: .venv/.tools
	$(BIN)/$(PYTEST) $(QUICK)

test: lint lowest
	$(BIN)/$(PYTEST)

lint: .venv/.tools lint-scripts
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Like a test that needs a browser, this is skipped for want of npm, except in CI.
lint-scripts: $(if $(CI)$(shell command -v npm),node_modules/.packages)
	$(if $^,npm run --silent lint,@echo "skipped: checking the report's scripts needs npm on PATH")

lowest: .venv/.packages $(LOWEST)/.packages
	$(LOWEST)/bin/$(PYTEST) $(QUICK)
	$(BIN)/python benchmarks/same_tables.py $(LOWEST)/bin/python $(COMPARED) --exports

.venv/.packages: constraints.txt $(PACKAGES:%=%/pyproject.toml)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) $(PACKAGES:%=-e %) duckdb
	touch $@

.venv/.tools: .venv/.packages requirements-dev.txt
	$(INSTALL) --no-compile -r requirements-dev.txt
	touch $@

node_modules/.packages: package.json package-lock.json
	npm ci --silent --no-audit --no-fund
	touch $@

# Other packages keep their usual pins, except pytest, whose pinned version needs a newer pluggy.
$(LOWEST)/.packages: constraints-lowest.txt constraints.txt $(PACKAGES:%=%/pyproject.toml)
	test -x $(LOWEST)/bin/pip || $(PYTHON) -m venv $(LOWEST)
	awk -F== '$$1 != "pytest" && !seen[tolower($$1)]++' constraints-lowest.txt constraints.txt > $(LOWEST)/pins.txt
	$(LOWEST)/bin/python $(PIP) -c $(LOWEST)/pins.txt $(PACKAGES:%=-e %) duckdb hypothesis pytest pytest-xdist ruff
	touch $@

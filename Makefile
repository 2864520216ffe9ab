PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
BIOME_VERSION := 2.6.12
BIOME := $(VENV)/biome-$(BIOME_VERSION)/node_modules/.bin/biome

.PHONY: run test test-full lint generate bench

run: $(VENV)/.run
	@$(BIN)/nodetide up $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -m "not full" $(ARGS)

# Every test, and then the schedulers' tests again on an old and on the newest release.
test-full: $(VENV)/.dev
	$(BIN)/pytest $(ARGS)
	TEST_SLURM=bookworm $(BIN)/pytest -m slurm $(ARGS) || [ $$? = 5 ] # 5: ARGS selects none of them
	TEST_SLURM=sid TEST_CONDOR=sid $(BIN)/pytest -m "slurm or condor" $(ARGS) || [ $$? = 5 ]

lint: $(VENV)/.dev $(BIOME)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIOME) lint --error-on-warnings

# The JSON Schemas, the settings and message references, the example settings, dashboards and rules.
generate: $(VENV)/.dev
	$(BIN)/python -m tools.generate
	$(BIN)/python -m deploy.generate

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("nodetide needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# Biome is one program with no dependencies, so its version pins all that is installed.
$(BIOME): | $(BIN)/python
	@command -v npm >/dev/null || { echo "linting the JavaScript needs npm: apt-get install npm" >&2; exit 1; }
	npm install --prefix $(VENV)/biome-$(BIOME_VERSION) --loglevel error --no-save --no-package-lock --no-audit --no-fund \
		--ignore-scripts @biomejs/biome@$(BIOME_VERSION)

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[test,lint]'
	@touch $@ $(VENV)/.run

# Every target installs what it needs into $(VENV), at the versions in constraints.txt.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# An editable install compiles only the libraries, and commands start slowly without bytecode.
COMPILE := $(BIN)/python -m compileall -q noeta_client noeta_server

.PHONY: help demo test test-long simulate lint format generate breaking baseline bench scaling interfaces chaos chaos-loaded chaos-failover chaos-deploys soak pins

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

demo: $(VENV)/.runtime ## Watch a task survive kill -9 of its runner; needs no key
	@$(BIN)/noeta demo

# Tests spend much of their time waiting for processes, so three workers keep two cores busy.
test: $(VENV)/.dev ## Run the tests; ARGS goes to pytest
	$(BIN)/pytest -n 3 --dist worksteal -m "not long" $(ARGS)

test-long: $(VENV)/.dev ## Run the exhaustive tests that `make test` leaves out
	$(BIN)/pytest -n 3 --dist worksteal -m long --timeout 600 $(ARGS)

simulate: $(VENV)/.dev ## Simulate faults under SEEDS seeds (1000), starting at FIRST (0)
	@$(BIN)/python -m tests.simulation.run $(if $(SEEDS),--seeds $(SEEDS)) $(if $(FIRST),--first $(FIRST)) $(ARGS)

lint: $(VENV)/.dev breaking ## Check style, types, imports, the contract and its generated code
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code
	$(BIN)/python scripts/generate.py --check

format: $(VENV)/.dev ## Format the Python and .proto files
	$(BIN)/ruff format
	$(BIN)/buf format --write

generate: $(VENV)/.dev ## Regenerate noeta_client/v1 and vectors/ from proto/
	$(BIN)/python scripts/generate.py
	$(BIN)/python scripts/vectors.py

breaking: $(VENV)/.dev ## Fail if proto/ would break programs built from the baseline
	$(BIN)/buf breaking --against proto/baseline.binpb

baseline: breaking ## Add what is new in proto/ to the baseline
	$(BIN)/buf build --exclude-source-info --output proto/baseline.binpb

bench: $(VENV)/.dev ## Measure Noeta beside Restate and DBOS; ARGS=--help lists the options
	@$(BIN)/python -m benchmarks $(ARGS)

scaling: $(VENV)/.dev ## Time features at a small and a large size, and fail on a bad ratio
	@$(BIN)/python -m benchmarks.scaling $(ARGS)

interfaces: $(VENV)/.dev ## Time features through both clients, HTTP and the command line
	@$(BIN)/python -m benchmarks.interfaces $(ARGS)

chaos: $(VENV)/.dev ## Kill real servers 1,000 times under load, and check the guarantees
	@$(BIN)/python -m chaos kill $(ARGS)

chaos-loaded: $(VENV)/.dev ## Stall and kill runners that hold hundreds of busy tasks, and check the guarantees
	@$(BIN)/python -m chaos loaded $(ARGS)

chaos-failover: $(VENV)/.dev ## Fail over to a PostgreSQL standby ten times under load, and check the guarantees
	@$(BIN)/python -m chaos failover $(ARGS)

chaos-deploys: $(VENV)/.dev ## Roll 200 deploys and rollbacks out under load, and compare them with `noeta check`
	@$(BIN)/python -m chaos deploys $(ARGS)

soak: $(VENV)/.dev ## Hold a load for ten minutes, and fail if a server's memory grows
	@$(BIN)/python -m chaos soak $(ARGS)

pins: $(BIN)/uv ## Bring constraints.txt in line with pyproject.toml; ARGS=--upgrade takes newer versions
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make pins" --output-file constraints.txt $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Noeta needs Python 3.11 or later: name one, as in make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/pip
	$(INSTALL) uv

$(VENV)/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	$(COMPILE)
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	$(COMPILE)
	@touch $(VENV)/.runtime $@

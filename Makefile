PYTHON ?= python3
HOST ?= 127.0.0.1
PORT ?= 9200
VENV ?= .venv

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PROGRAMS := postgres or redis or browser or local_model or proxy or oidc or node or packaging or chaos or extras or promtool \
	or vault or s3 or deployment or release or lengthy
# Up to two processes for each core, since a test waits for a third of its time.
PARALLEL ?= --numprocesses $(shell nproc | awk '{ print ($$1 < 2 ? 2 : 4) }') --dist worksteal
MODEL := .cache/smollm2.gguf
OIDC := .cache/oidc
MCP := .cache/mcp
EXTRAS := .cache/extras
SCANNERS := .cache/scanners
# The linters load the settings, which would otherwise create ./.soit.
SCRATCH := SOIT_DATA_DIR=.cache/lint

.PHONY: run test test-programs test-postgres test-sweeps test-all chaos bench bench-growth bench-workflows bench-knowledge bench-evidence bench-costs extras local-model identity-provider mcp-programs lint format wheel pins \
	openapi release scanners audit scan-secrets

run: $(VENV)/runtime.ok
	@$(BIN)/soit serve --demo --sample-history --host $(HOST) --port $(PORT)

test: $(VENV)/dev.ok
	$(BIN)/pytest $(PARALLEL) -m "not ($(PROGRAMS))" $(ARGS)

test-programs: $(VENV)/dev.ok identity-provider extras scanners
	@if command -v llama-server >/dev/null; then $(MAKE) --silent local-model; fi
	@if command -v npm >/dev/null; then $(MAKE) --silent mcp-programs; fi
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder -m "$(PROGRAMS)" $(ARGS)

test-postgres: $(VENV)/dev.ok
	TEST_DATABASE=postgres $(BIN)/pytest $(PARALLEL) -m "not ($(PROGRAMS))" $(ARGS)

test-sweeps:
	WHOLE_SWEEPS=1 $(MAKE) test-programs PROGRAMS=sweep

test-all: test test-postgres test-programs

# Needs PostgreSQL and Redis. ARGS=--help lists the options.
chaos: $(VENV)/dev.ok
	$(BIN)/python -m tests.chaos $(ARGS)

# Needs Linux, PostgreSQL and Redis. ARGS=--help lists the options.
bench: $(VENV)/dev.ok
	$(BIN)/python -m tests.bench.speed $(ARGS)

# ARGS=--help lists the options.
bench-growth: $(VENV)/dev.ok
	$(BIN)/python -m tests.bench.growth $(ARGS)

bench-workflows: $(VENV)/dev.ok
	$(BIN)/python -m tests.bench.workflows

# Needs PostgreSQL with pgvector. ARGS=--help lists the options.
bench-knowledge: $(VENV)/dev.ok extras
	$(BIN)/python -m tests.bench.knowledge $(ARGS)

# Needs PostgreSQL and Redis. ARGS=--help lists the options.
bench-evidence: $(VENV)/dev.ok
	$(BIN)/python -m tests.bench.evidence $(ARGS)

# Needs PostgreSQL, and 15 GB of disk. ARGS=--help lists the options.
bench-costs: $(VENV)/dev.ok
	$(BIN)/python -m tests.bench.costs $(ARGS)

# They stay out of the environment, so that the other tests see the product without them.
extras: $(EXTRAS)/ok

$(EXTRAS)/ok: deploy/requirements-extras.txt | $(VENV)/dev.ok
	@rm -rf $(EXTRAS)
	@$(PIP) --require-hashes --no-deps --no-compile --target $(EXTRAS)/packages -r $<
	@HF_HUB_DISABLE_PROGRESS_BARS=1 SOIT_MODELS_DIR=$(EXTRAS)/models $(SCRATCH) $(BIN)/soit fetch-model Xenova/all-MiniLM-L6-v2
	@touch $@

local-model: $(MODEL)

$(MODEL): | $(VENV)/dev.ok
	HF_HUB_DISABLE_PROGRESS_BARS=1 $(BIN)/python -m tests.support.fetch_model $@

identity-provider: $(OIDC)/ok

$(OIDC)/ok: deploy/requirements-oidc.txt
	@$(PYTHON) -m venv $(OIDC)
	@$(OIDC)/bin/python -m pip install --quiet --disable-pip-version-check --require-hashes -r $<
	@touch $@

mcp-programs: $(MCP)/ok

$(MCP)/ok: tests/mcp/programs/package.json tests/mcp/programs/package-lock.json
	@mkdir -p $(MCP) && cp $^ $(MCP)
	@cd $(MCP) && npm ci --silent --ignore-scripts --no-audit --no-fund
	@touch $@

lint: $(VENV)/dev.ok
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(SCRATCH) $(BIN)/mypy
	$(BIN)/lint-imports
	$(SCRATCH) $(BIN)/soit manage makemigrations --check --dry-run

format: $(VENV)/dev.ok
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

wheel: $(VENV)/runtime.ok
	$(BIN)/hatchling build --target wheel

# Refuses if the API has lost anything that the file describes.
openapi: $(VENV)/dev.ok
	@$(SCRATCH) $(BIN)/python -m tests.architecture.compatibility $(ARGS)

# Needs syft, and a clean checkout of a tag. ARGS=--help lists the options.
release: $(VENV)/runtime.ok
	@$(BIN)/python -m deploy.release build $(ARGS)

# Needs the internet, for the advisories.
audit: $(VENV)/runtime.ok scanners
	@$(BIN)/python -m deploy.release audit $(SCANNERS)/bin $(ARGS)

scan-secrets: $(VENV)/runtime.ok scanners
	@$(BIN)/python -m deploy.release scan-secrets $(SCANNERS)/bin

scanners: $(SCANNERS)/ok

$(SCANNERS)/ok: deploy/release/scanners.txt
	@$(PYTHON) -m venv $(SCANNERS)
	@$(SCANNERS)/bin/python -m pip install --quiet --disable-pip-version-check --require-hashes -r $<
	@touch $@

# Needs uv. ARGS=--upgrade moves every pin to the newest version that fits.
pins:
	uv pip compile --quiet --no-header --no-annotate --universal --generate-hashes --python-version 3.11 \
		pyproject.toml --group build --output-file deploy/requirements.txt $(ARGS)
	uv pip compile --quiet --no-header --no-annotate --universal --generate-hashes --python-version 3.11 \
		--group dev --constraint deploy/requirements.txt --output-file deploy/requirements-dev.txt $(ARGS)
	uv pip compile --quiet --no-header --no-annotate --universal --generate-hashes --python-version 3.11 \
		--group oidc --output-file deploy/requirements-oidc.txt $(ARGS)
	uv pip compile --quiet --no-header --no-annotate --universal --generate-hashes --python-version 3.11 \
		pyproject.toml --all-extras --group milvus-server --constraint deploy/requirements.txt \
		$$(sed -n 's/^\([a-z][^=]*\)==.*/--no-emit-package \1/p' deploy/requirements.txt) \
		--output-file deploy/requirements-extras.txt $(ARGS)
	uv pip compile --quiet --no-header --no-annotate --universal --generate-hashes --python-version 3.11 \
		deploy/release/scanners.in --output-file deploy/release/scanners.txt $(ARGS)

$(VENV)/runtime.ok: deploy/requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "SOIT needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	@echo "Installing SOIT into $(VENV) ..."
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@$(PIP) --require-hashes -r deploy/requirements.txt
	@$(PIP) --no-deps --no-build-isolation --editable .
	@touch $@

$(VENV)/dev.ok: $(VENV)/runtime.ok deploy/requirements-dev.txt
	@echo "Installing the test tools ..."
	@$(PIP) --require-hashes -r deploy/requirements-dev.txt
	@touch $@

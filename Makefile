# Each target works alone on a fresh clone: it sets up .venv with what it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# What the gate needs, and what the tests and tools need besides.
ENV := $(VENV)/.installed
DEV_ENV := $(VENV)/.installed-dev
# A run never overwrites another, so each `make report` has a folder of its own.
RUN := runs/report-$(shell date +%Y%m%d-%H%M%S)
REPORT ?= $(RUN)/report

.PHONY: verify selftest mutants coverage test lint format report wheel-check

verify: $(ENV)
	$(BIN)/silva-bench verify $(ARGS)

selftest: $(ENV)
	$(BIN)/silva-bench selftest $(ARGS)

mutants: $(DEV_ENV)
	OMP_NUM_THREADS=1 $(BIN)/python -m tools.mutants $(ARGS)

coverage: $(DEV_ENV)
	OMP_NUM_THREADS=1 $(BIN)/python -m tools.traced_gate

test: $(DEV_ENV)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --dist loadfile $(ARGS)

lint: $(DEV_ENV)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(DEV_ENV)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

# The page is built even if something fails, since it shows what; the exit status still tells.
report: $(ENV)
	status=0; \
	$(BIN)/silva-bench verify --out $(RUN)/verify || status=$$?; \
	$(BIN)/silva-bench bench --quick --out $(RUN)/bench || status=$$?; \
	$(BIN)/silva-bench report $(RUN)/verify $(RUN)/bench --out $(REPORT) && exit $$status

wheel-check: $(DEV_ENV)
	bash .ci/wheel-check $(BIN)/python

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(ENV): pyproject.toml constraints.txt | $(BIN)/python
	$(PIP_INSTALL) --editable '.[torch,jax]'
	touch $@

$(DEV_ENV): $(ENV)
	$(PIP_INSTALL) --editable '.[torch,jax,dask,peers,dev]'
	$(PIP_INSTALL) --no-deps silva-networks
	touch $@

include benchmarks/bench.mk
include baselines/scoreboard.mk

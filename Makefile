# Every target sets up .venv by itself, and again whenever pyproject.toml changes.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable

.PHONY: help demo test lint soak bench papers

help:
	@echo "make demo    watch a bandit learn on a local Kafka"
	@echo "make test    lint, type-check and run the tests"
	@echo "make lint    only lint and type-check"
	@echo "make soak    run the long tests"
	@echo "make bench   time every interface, for half an hour; ONLY=headline for one"
	@echo "make papers  reproduce the papers' results"

demo: .venv/installed
	$(BIN)/lagwise demo

test: lint
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -rfEs

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/installed-dev
	$(BIN)/pytest -m soak

bench: .venv/installed-dev
	$(INSTALL) '.[bench]'
	$(BIN)/python -m benchmarks $(ONLY)

papers: .venv/installed-dev
	$(BIN)/python -m benchmarks.papers

# For Python 3.15, aiokafka 0.14 and rocksdict have no wheels.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("lagwise needs Python 3.11 to 3.14: name one, as in make PYTHON=python3.12 demo")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ .venv/installed

# Every target works from a bare clone, with only Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
DATA ?= ../shared/data
BIN := $(VENV)/bin

.PHONY: demo test lint install bench decisions

demo: install
	$(BIN)/penjing demo

test: $(VENV)/.dev
	$(BIN)/pytest -q

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DATA is a folder of the public data listed in docs/benchmarks.md.
decisions: install
	$(BIN)/python benchmarks/decisions.py $(if $(wildcard $(DATA)),--data $(DATA))

bench: $(VENV)/.dev .venv-peers/.installed
	$(BIN)/python benchmarks/curation.py --data $(DATA)
	$(BIN)/python benchmarks/models.py --data $(DATA)

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv-peers/.installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet torch==2.13.0
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@

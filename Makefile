# Every target works from a bare clone, with only Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
DATA ?= ../shared/data
LABELS ?= ../shared/labels
BIN := $(VENV)/bin

.PHONY: demo test lint install bench decisions reader

demo: install
	$(BIN)/penjing demo

test: $(VENV)/.dev
	$(BIN)/pytest -q

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DATA and LABELS are folders of the public data and its labels, listed in docs/data.md.
decisions: install
	$(BIN)/python benchmarks/decisions.py $(if $(wildcard $(DATA)),--data $(DATA)) $(if $(wildcard $(LABELS)),--labels $(LABELS))

reader: $(VENV)/.dev
	$(BIN)/python tools/reader/build.py --data $(DATA) --labels $(LABELS)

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

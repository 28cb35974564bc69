# Every target does its own set-up. The module form is used because lightning-sdk also installs a `lightning` script.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench results install

demo: $(VENV)/.installed
	$(BIN)/python -m transfer_bench run demo

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# make bench SOURCE=path/to/nips2017 ARGS='headline --rounds 5'
SOURCE ?= data/nips2017
bench: $(VENV)/.peers
	$(BIN)/python -m benchmarks.speed --source $(SOURCE) $(ARGS)

results: $(VENV)/.installed
	$(BIN)/python benchmarks/results.py

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -e .
	touch $@

# torchattacks pins a release of requests that wandb cannot use, and needs nothing else that we lack.
$(VENV)/.dev: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	$(BIN)/python -m pip install --quiet --no-deps torchattacks==3.5.1
	touch $@

# torchattack is pure Python and runs on ours, though it names 3.13 as its last.
$(VENV)/.peers: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet foolbox==3.3.4
	$(BIN)/python -m pip install --quiet --no-deps --ignore-requires-python torchattack==1.7.2
	touch $@

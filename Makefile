# Each target does its own set-up in .venv.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# The tests start many processes, and each would otherwise compile this package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quickstart test test-quick gpu-check lint install
quickstart: .venv/installed
	$(BIN)/study run quickstart

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Every test that is marked neither `ray` nor `slow`.
test-quick: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not ray and not slow' --ignore tests/end_to_end

# It installs nothing, and takes the Python in .venv if there is one.
gpu-check:
	PYTHONPATH=. $(firstword $(wildcard $(BIN)/python) $(PYTHON)) benchmarks/speed/gpu_check.py

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed-dev

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	touch $@ .venv/installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

# `make demo` and `make test` each do their own set-up, in .venv.
PYTHON ?= python3
BIN := .venv/bin
GPU := $(shell nvidia-smi -L 2>/dev/null | grep '^GPU')
# PyTorch 2.11 is the release built for Triton 3.6. Without a GPU only its CPU side is used.
TORCH := $(if $(GPU),torch==2.11.0,torch==2.13.0)
# Tests that share a GPU would disturb each other's times.
WORKERS := $(if $(GPU),0,auto)

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/argus demo

test: .venv/installed
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --maxprocesses 4 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(TORCH)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

# `make demo` and `make test` each do their own set-up, in .venv.
PYTHON ?= python3
BIN := .venv/bin
# PyTorch 2.11 is the release built for Triton 3.6. Without a GPU only its CPU side is used.
TORCH := $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),torch==2.11.0,torch==2.13.0)

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/argus demo

test: .venv/installed
	$(BIN)/python -m pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(TORCH)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

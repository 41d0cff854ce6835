PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo lint test

test: .venv/ready
	$(BIN)/pytest -q -n auto

demo: .venv/ready
	$(BIN)/keepwarm demo

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

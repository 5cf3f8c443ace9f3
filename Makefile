PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint wheel

run: .venv/.ckgc
	$(BIN)/ckgc sweep

test: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

wheel: .venv/.dev
	rm -rf dist
	$(BIN)/python -m build --wheel

.venv/.ckgc: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.dev: .venv/.ckgc
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

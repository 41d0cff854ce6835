PYTHON ?= python3
BIN := .venv/bin
# Many tests start a process, which takes several times longer without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test demo lint docs test-real record-days test-install test-windows test-macos fuzz bench

test: .venv/dev
	$(BIN)/pytest -q -n auto

demo: .venv/product
	$(BIN)/keepwarm demo

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	for platform in linux win32 darwin; do $(BIN)/mypy --platform $$platform || exit; done
	$(BIN)/lint-imports --no-cache
	$(BIN)/python scripts/command_reference.py | diff -u docs/commands.md -

docs: .venv/product
	$(BIN)/python scripts/command_reference.py > docs/commands.md

test-real: .venv/dev
	scripts/install-tools.sh
	scripts/isolated.sh $(BIN)/pytest -q tests/real

record-days: .venv/dev
	scripts/install-tools.sh
	RECORD_DAYS=1 scripts/isolated.sh $(BIN)/pytest -q -s tests/real/test_days.py

test-install: .venv/dev
	scripts/check-wheels.sh
	scripts/check-install.sh

test-windows: .venv/dev
	scripts/install-wine.sh
	scripts/wine.sh python -m pytest -q -rsfE --timeout=600 -p no:cacheprovider -p tests.support.few_skips
	scripts/wine.sh --agents python -m pytest -q -s -p no:cacheprovider tests/wine

# A path with a space in it is usual there.
test-macos: .venv/dev
	PYTHONPATH="$(CURDIR)/tests/support/like_macos" $(BIN)/pytest -q -n auto \
		--basetemp=".venv/temporary files" tests/launcher tests/system

fuzz: .venv/fuzz
	$(BIN)/python -m fuzz

bench: .venv/dev
	scripts/install-tools.sh system mitmproxy litellm
	scripts/isolated.sh $(BIN)/python -m bench.proxy $(PARTS)

# uv does the installing because it is several times quicker than pip.
$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/product: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode --editable .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python .venv --editable '.[dev]'
	touch $@ .venv/product

# Apart from the rest, since atheris has wheels for few platforms.
.venv/fuzz: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python .venv --editable '.[fuzz]'
	touch $@ .venv/product

PYTHON ?= python3
BIN := .venv/bin
# tests/conftest.py deals the tests out, and gives each process one thread.
# The tests start many commands, each of which would compile the package again if its bytecode were not kept.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --dist loadgroup --no-loadscope-reorder

.PHONY: install demo quick test lint docs bench gpu-check

install: .venv/installed build/links/glve_cedt

.venv/installed: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

# Editors, mypy and import-linter don't see setuptools' package-dir mapping, so they get the package as a folder of links.
build/links/glve_cedt: glve_cedt
	mkdir -p $@
	ln -sfn $(addprefix ../../../,components flows infra models $(wildcard glve_cedt/*.py)) $@/
	touch $@

demo: install
	$(BIN)/glve demo

quick: install
	$(PYTEST) --numprocesses 2 -m 'not server'

# Tests with servers often wait, so a third worker keeps two cores busy.
test: install
	$(PYTEST) --numprocesses 3

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/links && ../../$(BIN)/mypy --config-file ../../pyproject.toml --package glve_cedt
	cd build/links && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache

docs: install
	$(BIN)/python docs/settings_tables.py

bench: install
	for benchmark in benchmarks/*.py; do $(BIN)/python $$benchmark || exit 1; done

# It installs nothing, so it also runs with the PyTorch that a GPU machine came with.
gpu-check: build/links/glve_cedt
	PYTHONPATH=build/links:$$PYTHONPATH $(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu_check.py $(SET)

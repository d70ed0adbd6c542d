PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs

demo: .venv/.package
	$(BIN)/gatewise demo

# One thread a worker: the workers already fill the cores.
test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.package
	$(BIN)/python -c "from gatewise.cli import app; print(app.generate_docs())" > docs/cli.md

.venv/.package: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.dev: .venv/.package
	$(BIN)/python -m pip install -q --group dev -e ".[serve,dask,embeddings]"
	touch $@

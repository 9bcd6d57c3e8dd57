PYTHON ?= python3
VENV ?= .venv
# Outside a mirror of CPU wheels, add: --index-url https://download.pytorch.org/whl/cpu
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin

.PHONY: demo docs lint test test-all benchmark
.NOTPARALLEL:

demo: $(VENV)/.installed
	$(BIN)/rl-gate demo

docs: $(VENV)/.installed
	$(BIN)/python docs/write_tables.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -q -n auto --maxprocesses 8 --ignore tests/full

# Also needs PostgreSQL, Chromium and actionlint: see docs/development.md.
test-all: test $(VENV)/.dev-all
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile tests/full

benchmark: $(VENV)/.dev
	$(BIN)/python benchmarks/judge.py
	$(BIN)/python benchmarks/logs.py
	$(BIN)/python benchmarks/recorder.py
	$(BIN)/python benchmarks/service.py
	$(BIN)/python benchmarks/error_rates.py
	-$(BIN)/python benchmarks/log_error_rates.py --runs 200

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# torch goes first, or the engines would pull in its CUDA build.
$(VENV)/.dev-all: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable '.[dev-all]'
	touch $@

# Each target does its own set-up: all it needs is Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test check lint bench faults clean

demo: .venv/.has-core
	$(BIN)/evenhand demo $(ARGS)

test: lint
	$(PYTEST) $(ARGS)

# All but the tests that need a broker, a browser or Prometheus.
check: lint
	$(PYTEST) -m 'not servers' $(ARGS)

lint: .venv/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: .venv/.has-bench
	$(BIN)/python -m benchmarks.speed $(ARGS)

faults: .venv/.has-bench
	$(BIN)/python -m benchmarks.faults $(ARGS)

clean:
	rm -rf .venv build dist src/*.egg-info

$(BIN)/uv:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "evenhand needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv

.venv/.has-%: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--constraint constraints.txt --editable '.$(if $(filter core,$*),,[$*])'
	touch $@

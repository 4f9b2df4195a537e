# Each target does its own set-up. It needs Python 3.11 or later, and nothing else.
PYTHON ?= python3
BIN := .venv/bin
TREE := build/tree

.PHONY: demo test test-slow lint format bench bytecode clean

demo: .venv/demo.ok
	@PATH="$(CURDIR)/$(BIN):$$PATH" bash examples/release/demo.sh

test: bytecode
	$(BIN)/pytest -n 5 --dist worksteal -m "not slow" $(ARGS)

test-slow: bytecode
	$(BIN)/pytest -n 3 --dist worksteal -m slow $(ARGS)

# The tests start thousands of processes, and where Python may not write bytecode each would compile the source.
bytecode: .venv/dev.ok
	@$(BIN)/python -m compileall -q app planner activities workflows

# mypy and import-linter cannot follow package-dir, so they read a copy laid out as the wheel is.
lint: .venv/dev.ok
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@rm -rf $(TREE) && mkdir -p $(TREE) && cp -Rp app $(TREE)/replan && cp -Rp planner activities workflows $(TREE)/replan
	cd $(TREE) && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy -p replan
	cd $(TREE) && ../../$(BIN)/lint-imports --no-cache ../../pyproject.toml

format: .venv/dev.ok
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# The peers have a venv of their own, where replan is installed as a user has it: from a wheel, with bytecode.
BENCH := build/bench/venv
bench: $(BENCH)/replan.ok
	$(BENCH)/bin/python -m benchmarks.run $(ARGS)

$(BENCH)/peers.ok: pyproject.toml constraints.txt benchmarks/constraints.txt
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/python -m pip install -q -c constraints.txt -c benchmarks/constraints.txt '.[bench]'
	@touch $@

# setuptools would pack whatever an earlier build left in build/lib.
$(BENCH)/replan.ok: $(BENCH)/peers.ok $(shell find app planner activities workflows -name __pycache__ -prune -o -print)
	@rm -rf build/lib
	$(BENCH)/bin/python -m pip install -q --no-deps --force-reinstall --compile .
	@touch $@

clean:
	rm -rf .venv build dist *.egg-info

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "replan needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/demo.ok: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	@touch $@

.venv/dev.ok: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[dev]'
	@touch $@ .venv/demo.ok

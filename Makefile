PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/base
	$(BIN)/mfpipe demo

# Many tests start a new process, which should not have to compile the source again.
test: .venv/test
	$(BIN)/python -m compileall -q mfpipe
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# For example: make bench NAMES="isomap lle"
bench: .venv/test .venv/benchmarks
	$(BIN)/python -m benchmarks $(NAMES)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# pip would compile on one core. A few libraries ship files for other versions of Python, which fail harmlessly.
.venv/base .venv/test .venv/benchmarks: .venv/%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable ".$(if $(filter base,$*),,[$*])"
	$(BIN)/python -m compileall -qq -j 0 -x /tests/ .venv/lib || true
	touch $@

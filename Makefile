BIN := .venv/bin

.PHONY: demo test test-all lint bench constraints interpreter

demo: .venv/base
	$(BIN)/mfpipe demo

# The quick loop. Many tests start a new process, which should not have to compile the source again.
test: .venv/test
	$(BIN)/python -m compileall -q mfpipe
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

# The same, and then the slow tests, with Prefect, Dask, S3 and a browser. A file's tests share their servers.
test-all: test
	$(BIN)/pytest -n 2 --dist loadfile -m slow

lint: .venv/test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# For example: make bench NAMES="isomap lle"
bench: .venv/test .venv/benchmarks
	$(BIN)/python -m benchmarks $(NAMES)

# Pin the latest release of every library. This needs uv.
constraints:
	uv pip compile pyproject.toml --quiet --all-extras --upgrade --only-binary :all: --no-annotate \
		--python-version $$(cat .python-version) --custom-compile-command "make constraints" -o constraints.txt

# This is checked on every run. A new .venv has a new pyvenv.cfg, so the libraries are then installed again.
.venv/pyvenv.cfg: interpreter
	@scripts/make-venv

# Only wheels, so that no library is built here. pip would compile their bytecode on one core. A few ship files for
# other versions of Python, which fail harmlessly. The large ones that are left out come with others, and go unused.
.venv/base .venv/test .venv/benchmarks: .venv/%: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --no-compile --only-binary :all: --constraint constraints.txt \
		--editable ".$(if $(filter base,$*),,[$*])"
	$(BIN)/python -m compileall -qq -j 0 -x '/(tests|debugpy|jedi|litellm|openai|transformers)/' .venv/lib || true
	touch $@

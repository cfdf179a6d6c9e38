PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed
# Benchmarks measure what a user installs, not the editable checkout.
MEASURED := .venv/measured/bin

# The tests start the command about a thousand times, and should not compile it each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-remotes test-shares lint bench soak measured

demo: $(INSTALLED)
	@PATH="$(abspath $(BIN)):$$PATH" sh examples/demo.sh

test: $(INSTALLED)
	$(BIN)/pytest -q -n 7 --dist worksteal $(ARGS)

test-remotes: $(INSTALLED)
	FILECUE_TEST_REMOTES=1 $(BIN)/pytest -q -n 5 --dist worksteal tests/remotes $(ARGS)

test-shares: $(INSTALLED)
	$(BIN)/python tests/shares/guest.py .venv/guest $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin
	$(BIN)/lint-imports

bench: measured
	$(MEASURED)/python benchmarks/bench.py $(ARGS)

soak: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python -m soaks $(ARGS)

measured: $(INSTALLED)
	$(PYTHON) -m venv .venv/measured
	$(MEASURED)/pip install -q '.[bench]'

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e '.[dev,nats,metrics,notify,sftp,s3]' $(PINS)
	@touch $@

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The release that the real tests run on.
TORCH ?= torch==2.13.0

# Most of torch and transformers is never imported, so compiling it all is time lost.
INSTALL := $(BIN)/pip install --quiet --no-compile

# Without cached bytecode, each of the many processes that tests start takes three times as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-page test-real lint bench generated

demo: $(VENV)/.local
	$(BIN)/pytest --shiftedx-local=HuggingFaceTB/SmolLM2-135M-Instruct --shiftedx-config=demo-v2 --shiftedx-min-accuracy=0

test: $(VENV)/.test
	$(BIN)/pytest -n auto

# `make test` skips these where Chromium is not on PATH.
test-page: $(VENV)/.test
	chromium --version
	$(BIN)/pytest tests/report/test_browser*.py

test-real: $(VENV)/.real
	$(BIN)/pytest tests/real

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.test .venv-peers/.ready
	$(BIN)/python -m tests.bench $(BENCH)

generated: $(VENV)/.test
	$(BIN)/python -m tests.support.schemas
	$(BIN)/python -m tests.support.reference

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.test: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[test]'
	touch $@

$(VENV)/.local: pyproject.toml | $(BIN)/pip
	$(INSTALL) '$(TORCH)' --editable '.[local]'
	touch $@

$(VENV)/.real: $(VENV)/.test $(VENV)/.local
	$(INSTALL) gguf
	touch $@

.venv-peers/.ready:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet inspect-ai openai 'lm-eval[api]'
	touch $@

PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: install demo test lint constraints

install: $(VENV)/.train

# One stamp file per extra, so that the demo does not install the development tools.
$(VENV)/.train $(VENV)/.dev: $(VENV)/.%: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@

# The budget is in processor time, so the agents are trained as much on a busy machine.
demo: $(VENV)/.train
	@mkdir -p runs && run=$$(mktemp -d runs/demo-XXXX) && bundle=bundles/$$(basename $$run) && set -x && \
	$(BIN)/trainer fit --minutes 1.5 --clock cpu --out $$run && \
	$(BIN)/trainer export $$run --out $$bundle && \
	$(BIN)/sim up $$bundle --limit 1

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pin the installed versions, without local version suffixes such as +cpu.
constraints:
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt

# Each target sets up what it needs in .venv. PYTHON=... picks the interpreter for a new one.
# 3.12 and 3.11 come first because the dmc extra has no wheels for later versions, where its tests skip.
FITS := import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14))
PYTHON ?= $(shell for p in python3.12 python3.11 python3.13 python3.14 python3 python; do \
	$$p -c '$(FITS)' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
DMC = $(shell $(BIN)/python -c 'import sys; print("dmc," * (sys.version_info < (3, 13)))')
# One more than the cores, as many tests wait for a process or a timeout.
WORKERS = $(shell $(BIN)/python -c 'import os; print(min(4, os.cpu_count() + 1))')
# The tests expect no GPU, apart from those that `gpu-check` runs.
PYTEST = CUDA_VISIBLE_DEVICES= $(BIN)/pytest -q -n $(WORKERS) --dist worksteal

.PHONY: train train-pixels test test-quick test-torch gpu-check lint

train: .venv/.core
	$(BIN)/sheeprl exp=dreamer_v3_cartpole

train-pixels: .venv/.core
	$(BIN)/sheeprl exp=dreamer_v3_pixels env.id=examples.orchard:Orchard-v0 algo.total_steps=15_000

test: lint
	$(PYTEST)

test-quick: .venv/.all
	$(PYTEST) -m "not slow"

# The quick tests and those of compiling, on the oldest and the newest torch that pyproject.toml allows. Each gets a folder in .venv.
test-torch: .venv/.all
	for torch in "torch==2.11.*" "torch<3"; do \
		folder=.venv/$$(echo $$torch | tr -dc a-z0-9); \
		$(BIN)/python -m pip install --quiet --upgrade --target $$folder "$$torch" && \
		PYTHONPATH=$$PWD/$$folder $(PYTEST) -m "not slow" && \
		PYTHONPATH=$$PWD/$$folder $(PYTEST) tests/training/test_compiling.py || exit 1; \
	done

gpu-check: .venv/.all
	$(BIN)/python -m benchmarks.gpu_check

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@test -n "$(PYTHON)" || { echo "No Python 3.11 to 3.14 was found. Install one, or run: make PYTHON=/path/to/python"; exit 2; }
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv, which takes a few minutes the first time."
	$(INSTALL) --editable .
	@touch $@

.venv/.all: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv with every extra, which takes a few minutes the first time."
	$(INSTALL) --editable ".[dev,atari,crafter,$(DMC)mujoco,retro,mlflow,wandb,slurm,onnx,minari,tables,hdf5,examples]"
	@touch $@ .venv/.core

# Every target first makes the virtual environment, if it is missing or out of date.
# Pass words on with ARGS, as in: make train ARGS="pde=cir effort=quick"

PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: train test lint ui bench install

train: $(READY)
	$(BIN)/python -m src.train pde=hjb solver=fixed_point $(ARGS)

test: $(READY)
	OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

ui: $(READY)
	$(BIN)/python -m src.train ui $(ARGS)

BENCHMARKS ?= $(sort $(wildcard scripts/bench*.py))
bench: $(READY)
	@set -e; for script in $(BENCHMARKS); do echo "== $$script"; $(BIN)/python $$script $(ARGS); done

install: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[dev]"
	touch $@

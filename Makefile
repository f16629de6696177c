# Every target first makes the virtual environment, if it is missing or out of date.
# Pass words on with ARGS, as in: make train ARGS="pde=cir effort=quick"

PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
PEERS := .venv/.peers
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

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

# Each script's tables are also kept in outputs/bench. One that fails does not stop the others.
BENCHMARKS ?= $(sort $(wildcard scripts/bench_*.py))
bench: SHELL := bash
bench: $(PEERS)
	@mkdir -p outputs/bench; set -o pipefail; failed=0; for script in $(BENCHMARKS); do \
		echo "== $$script"; \
		$(BIN)/python -u $$script $(ARGS) | tee outputs/bench/$$(basename $$script .py).md || failed=1; \
	done; exit $$failed

install: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) -e ".[dev]"
	touch $@

# deep-fbsde-nn asks for Python 3.12, and runs on 3.11 as well.
$(PEERS): $(READY)
	$(PIP) -e ".[bench]"
	$(PIP) --no-deps --ignore-requires-python deep-fbsde-nn==0.3.0
	touch $@

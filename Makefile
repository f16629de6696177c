# Every target first makes the virtual environment, if it is missing or out of date.
# Pass words on with ARGS, as in: make train ARGS="pde=cir effort=quick"

PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
PEERS := .venv/peers/.installed
PIP := -m pip install --quiet --disable-pip-version-check
NEEDED := $(shell cat .python-version)
is_recent = $(shell $(1) -c 'import sys; print("yes" * (sys.version_info >= ($(subst .,$(COMMA),$(NEEDED)))))' 2>/dev/null)
COMMA := ,

.PHONY: train test lint docs ui bench install

train: $(READY)
	$(BIN)/python -m src.train pde=hjb solver=fixed_point $(ARGS)

test: $(READY)
	OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/mkdocs build

ui: $(READY)
	$(BIN)/python -m src.train ui $(ARGS)

# Each script's tables are also kept in outputs/bench. One that fails does not stop the others.
BENCHMARKS ?= $(sort $(wildcard scripts/bench_*.py))
bench: SHELL := bash
bench: $(PEERS)
	@mkdir -p outputs/bench; set -o pipefail; failed=0; for script in $(BENCHMARKS); do \
		echo "== $$script"; \
		.venv/peers/bin/python -u $$script $(ARGS) | tee outputs/bench/$$(basename $$script .py).md || failed=1; \
	done; exit $$failed

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(BIN)/python $(PIP) -c constraints.txt -e ".[dev]"
	touch $@

# An environment that is missing, or that an older Python made, is made anew.
ifneq ($(call is_recent,$(BIN)/python),yes)
ifneq ($(call is_recent,$(PYTHON)),yes)
$(error deepkac needs Python $(NEEDED), and $(PYTHON) is older or missing. Install it, then run: make PYTHON=python$(NEEDED) $(MAKECMDGOALS))
endif
.PHONY: environment
$(READY): environment
environment:
	$(PYTHON) -m venv --clear .venv
endif

# The peers hold NumPy back, so they get an environment of their own, which sees what the main one has.
$(PEERS): $(READY)
	$(BIN)/python -m venv --clear .venv/peers
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(.venv/peers/bin/python -c 'import site; print(site.getsitepackages()[0])')/main.pth"
	.venv/peers/bin/python $(PIP) -e ".[bench]"
	.venv/peers/bin/python $(PIP) --no-deps deep-fbsde-nn==0.3.0
	touch $@

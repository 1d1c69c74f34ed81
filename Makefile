# Every target sets up .venv from uv.lock first, and brings in uv itself if it is missing.
PYTHON ?= python3
UV_VERSION = 0.14.0
OWN_UV = .tools/bin/uv

UV := $(shell uv --version >/dev/null 2>&1 && command -v uv || echo $(OWN_UV))
NEEDS_UV = $(filter $(OWN_UV),$(UV))
RUN = $(UV) run --frozen --all-extras

.PHONY: help demo test test-slow test-all lint combinations calibration benchmark
.NOTPARALLEL:

help:
	@awk -F ':.*## ' '/^[a-z]/ && NF == 2 { printf "make %-12s %s\n", $$1, $$2 }' Makefile

demo: $(NEEDS_UV) ## Run several nights on simulated logs, and show the verdicts beside the truth
	$(UV) run --frozen --no-dev ope demo
	@echo "First put ope on your PATH:  . .venv/bin/activate"

test: $(NEEDS_UV) ## The quick tests
	$(RUN) pytest -m "not slow" --numprocesses auto --maxprocesses 4

test-slow: $(NEEDS_UV) ## The tests that start servers, browsers or installs; .ci/run lists what they need
	$(RUN) pytest -m slow

test-all: $(NEEDS_UV) ## Both
	$(RUN) pytest

lint: $(NEEDS_UV) ## Style, types, the direction of imports, and that the lock file is current
	$(UV) lock --check
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

combinations: $(NEEDS_UV) ## Check 3,000 random combinations of features against brute force
	$(RUN) python -m tests.combinations

calibration: $(NEEDS_UV) ## Measure coverage and false launches against exact truth
	$(RUN) python -m tests.calibration

benchmark: $(NEEDS_UV) ## Measure speed and memory
	$(RUN) python -m tests.benchmarks

# --target leaves the system's Python alone, so an externally managed one allows it. Debian's may lack pip or ensurepip.
$(OWN_UV):
	@if $(PYTHON) -m pip --version >/dev/null 2>&1; then \
		$(PYTHON) -m pip install --quiet --no-user --upgrade --target .tools uv==$(UV_VERSION); \
	elif $(PYTHON) -m venv .tools >/dev/null 2>&1; then \
		.tools/bin/python -m pip install --quiet uv==$(UV_VERSION); \
	else \
		echo "$(PYTHON) is missing, or has neither pip nor ensurepip. Install uv or pip (on Debian and Ubuntu:" \
			"apt install python3-venv), or name another Python: make PYTHON=python3.12 ..." >&2; exit 1; \
	fi

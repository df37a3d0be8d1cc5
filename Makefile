PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 3
KUBERNETES_VERSIONS ?= 1.25.3 1.34.3
BIN := $(VENV)/bin
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml

# The tests start the daemon many times, and it must not be compiled anew each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-slow test-versions test-node unit lint lock bench docs dashboards

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile

demo: $(VENV)/.runtime ## Run the daemon on a simulated cluster
	$(BIN)/loadaware demo $(ARGS)

test: lint ## Run the checks and tests; fetches etcd, Kubernetes, Prometheus and Helm on first use
	$(BIN)/python -m tests.support.programs
	$(BIN)/pytest -q -rsfE -m 'not slow' --numprocesses $(WORKERS) --dist loadfile --durations 10 $(ARGS)

test-slow: $(VENV)/.dev ## Run the tests that take minutes each
	$(BIN)/pytest -q -rsfE -m slow $(ARGS)

test-versions: $(VENV)/.dev ## Run the default chart on the oldest and the newest Kubernetes that we support
	for version in $(KUBERNETES_VERSIONS); do \
	  LOADAWARE_TEST_KUBERNETES=$$version $(BIN)/pytest -q tests/e2e/test_chart_versions.py $(ARGS) || exit; \
	done

test-node: $(VENV)/.dev ## Build the image, and run the chart on real kubelets in QEMU; needs root on Debian
	apt-get install -qq --no-install-recommends buildah busybox-static debootstrap e2fsprogs kmod qemu-system-x86
	$(BIN)/pytest -q --capture no tests/node $(ARGS)

unit: $(VENV)/.dev ## Run the tests that need no other program
	$(BIN)/pytest -q --ignore tests/e2e $(ARGS)

lint: $(VENV)/.dev ## Check style, types and import contracts
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev ## Run the benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

docs: $(VENV)/.dev ## Rebuild the reference tables in docs/
	$(BIN)/python -m docs.tables

dashboards: $(VENV)/.dev ## Rebuild the JSON in grafana/
	$(BIN)/python -m grafana.dashboards

lock: $(VENV)/.dev ## Bring the lock files in line with pyproject.toml; ARGS=--upgrade takes new releases
	$(COMPILE) --group dev --output-file requirements/dev.lock $(ARGS)
	$(COMPILE) --constraints requirements/dev.lock --output-file requirements/runtime.lock $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "loadaware needs Python 3.11+: set PYTHON=")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.%: requirements/%.lock pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --requirement $<
	$(BIN)/pip install --quiet --no-deps --editable .
	@touch $@

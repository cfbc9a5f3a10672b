# make conformance                  test this machine's GPU, or the cpu backend if it has none
# make conformance ARGS="--tier nightly"
# make conformance CUDA=cuda12      override the choice of extra: cuda12, cuda13 or none
# make test                         the project's own tests
# make test-cuda                    those that need the vendor's files, though no GPU; see tests/cuda/conftest.py
# make test-manual                  run the manual's commands and its ways to install
# make lint                         ruff, mypy and the import layers

PYTHON ?= python3
VENV ?= .venv
ARGS ?=

CHOSEN := $(if $(filter command line,$(origin CUDA)),$(CUDA))
ifneq ($(filter-out cuda12 cuda13 none,$(CHOSEN)),)
$(error CUDA=$(CUDA): expected cuda12, cuda13 or none)
endif

# The extra that fits the driver and the GPUs, and then the versions that they limit. Or `unfit`, and why.
FIT := $(shell $(PYTHON) -I conformance/backends/cuda/fitting.py $(CHOSEN))
EXTRA := $(firstword $(FIT))
LIMITS := $(wordlist 2,$(words $(FIT)),$(FIT))
ifneq ($(filter conformance,$(or $(MAKECMDGOALS),conformance)),)
ifeq ($(EXTRA),)
$(error $(PYTHON) does not run: Python 3.11 or later is needed, so set PYTHON)
else ifeq ($(EXTRA),unfit)
$(error No libraries fit this machine: $(LIMITS))
endif
endif
# Named for the limits too, so that another driver or GPU gets what fits it.
INSTALLED := $(VENV)/.installed-$(EXTRA)$(if $(LIMITS),-$(firstword $(shell echo '$(LIMITS)' | cksum)))

MANUAL := tests/manual/test_commands.py tests/test_packaging.py
SLOW := tests/backends/test_jax.py tests/backends/test_torch.py tests/scheduling tests/test_pytest_plugin_xdist.py

.PHONY: conformance test test-cuda test-slow test-manual lint

conformance: $(INSTALLED)
	$(VENV)/bin/pytest conformance/ $(ARGS)

test: $(VENV)/.installed-dev
	$(VENV)/bin/pytest -n 2 tests/ -m 'not vendor' $(addprefix --ignore=,$(MANUAL) $(SLOW)) $(ARGS)

test-cuda: $(VENV)/.installed-dev
	$(VENV)/bin/pytest -n 2 tests/ -m vendor $(ARGS)

test-slow: $(VENV)/.installed-dev
	$(VENV)/bin/pytest -n 2 $(SLOW) $(ARGS)

test-manual: $(VENV)/.installed-dev
	$(VENV)/bin/pytest -n 2 $(MANUAL) $(ARGS)

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-dev: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable '.[dev]'
	@touch $@

# The two CUDA extras install the same modules, so one environment cannot hold both.
$(INSTALLED): pyproject.toml | $(VENV)/bin/pip
	$(if $(and $(filter cuda%,$(EXTRA)),$(filter-out $(VENV)/.installed-$(EXTRA)%,$(wildcard $(VENV)/.installed-cuda*))), \
		$(error $(VENV) was set up for another CUDA version: delete it, or set VENV))
	$(VENV)/bin/pip install --quiet --editable '.$(if $(filter none,$(EXTRA)),,[$(EXTRA)])' $(foreach one,$(LIMITS),'$(one)')
	@rm -f $(VENV)/.installed-$(EXTRA)*
	@touch $@

# `make help` lists the targets; docs/testing.md says more about them.
#
# Each target installs what it needs into .venv, which BASE_PYTHON creates. With PYTHON=interpreter,
# or where .venv is only a link, that environment is used as it is and nothing is installed in it.

BASE_PYTHON ?= python3
PYTHON ?= .venv/bin/python
DEVICE ?= cpu
EXTRA ?= server
WHEELS_PYTHON ?= 3.12
WHEELS_CUDA ?= 13

# Drivers from 580 on run CUDA 13. Empty without a GPU.
CUDA_EXTRA := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null \
	| awk -F. '/^[0-9]/ { print ($$1 >= 580 ? "cuda13" : "cuda12"); exit }')

OWN_VENV := $(shell test "$(PYTHON)" = .venv/bin/python -a ! -L .venv && echo yes)
MARKS := .venv/installed
PIP_INSTALL := .venv/bin/python -m pip install --quiet --constraint constraints.txt

# The prerequisites for extras (extra-NAME) and dependency groups (group-NAME) of pyproject.toml.
needs = $(if $(OWN_VENV),$(addprefix $(MARKS)/,$(1)))
SERVER := $(call needs,extra-$(or $(CUDA_EXTRA),server))
TESTING := $(SERVER) $(call needs,extra-otel group-test $(if $(CUDA_EXTRA),,group-nvrtc))
CONFORMING := $(if $(filter sass,$(DEVICE)),$(TESTING),$(SERVER))
GPU_CHECKING := $(if $(CUDA_EXTRA),$(TESTING) $(call needs,group-peers),$(SERVER))

RUN := PYTHONPATH=".:client:server:kernels$${PYTHONPATH:+:$$PYTHONPATH}" "$(PYTHON)"
PYTEST_ON_ALL_CORES := $(RUN) -m pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal
TOOL = PATH="$$("$(PYTHON)" -c 'import sysconfig; print(sysconfig.get_path("scripts"))'):$$PATH"
CPP_SOURCES = $(shell find kernels tests \
	-name '*.cu' -o -name '*.cuh' -o -name '*.cpp' -o -name '*.h')

# Passes a variable on as a flag: $(call flag,--image,$(IMAGE)).
flag = $(if $(2),$(1) '$(subst ','\'',$(2))')

.PHONY: help demo serve test test-slow test-large test-install peers conformance pngsuite \
	kernel-costs stress cluster-check bench gpu-check wheels image-check lint format protos docs
.NOTPARALLEL:

help: ## List the targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

demo: $(SERVER) $(call needs,group-demo) ## Send a photograph through a server [IMAGE=path]
	@$(RUN) examples/demo.py $(call flag,--image,$(IMAGE)) $(ARGS)

serve: $(SERVER) ## Run a server, on the GPU if there is one [ARGS=flags]
	$(RUN) -m opwire_server $(ARGS)

test: $(TESTING) ## Run the quick tests [ARGS=pytest arguments]
	$(PYTEST_ON_ALL_CORES) $(ARGS)

test-slow: $(TESTING) ## Run the tests that take many seconds each
	$(PYTEST_ON_ALL_CORES) -m 'slow and not large and not install' $(ARGS)

test-large: $(TESTING) ## Run the tests that need gigabytes of memory
	$(RUN) -m pytest -m large $(ARGS)

test-install: $(TESTING) $(call needs,group-lint) ## Install opwire as users do, and run it
	$(RUN) -m pytest -m install tests/packaging $(ARGS)

peers: $(call needs,group-peers) ## Install torch, torchvision and OpenCV for the tests

conformance: $(CONFORMING) ## Run reference cases: CASES=folder [DEVICE=cpu|emulated|sass|cuda]
	$(RUN) -m tests.conformance "$(or $(CASES),$(error name a folder: CASES=folder))" $(DEVICE)

pngsuite: $(CONFORMING) ## Decode PngSuite's files: FILES=folder [DEVICE=cpu|emulated|sass|cuda]
	$(RUN) -m tests.pngsuite "$(or $(FILES),$(error name a folder: FILES=folder))" $(DEVICE)

kernel-costs: $(TESTING) ## Count what the kernels cost, against their ceilings [ARGS=flags]
	$(RUN) -m tests.sass.costs $(ARGS)

stress: $(TESTING) ## Load a server with many tenants, some of them unruly [ARGS=flags]
	$(RUN) -m tests.stress $(ARGS)

cluster-check: $(TESTING) ## Check deploy/, proxies and stock clients [CASES=folder]
	$(RUN) -m tests.cluster.check $(call flag,--cases,$(CASES)) $(ARGS)

bench: $(SERVER) $(call needs,extra-otel group-peers) ## Run the benchmarks [ARGS=flags]
	$(RUN) -m benchmarks $(ARGS)

gpu-check: $(GPU_CHECKING) ## Check a real GPU [STEPS= CASES= PYTHON= WHEELS= OUT=]
	@"$(PYTHON)" -m tools.gpu_check $(call flag,--steps,$(STEPS)) $(call flag,--cases,$(CASES)) \
		$(call flag,--wheels,$(WHEELS)) $(call flag,--out,$(OUT)) $(ARGS)

wheels: $(call needs,pip) ## Download what gpu-check needs offline [WHEELS=folder WHEELS_CUDA=12|13]
	"$(PYTHON)" -m pip download --quiet --constraint constraints.txt --no-deps \
		--group offline --group jpeg-cuda$(WHEELS_CUDA) \
		--only-binary :all: --python-version $(WHEELS_PYTHON) --dest "$(or $(WHEELS),wheels)" \
		$(foreach glibc,17 24 26 27 28 34,--platform manylinux_2_$(glibc)_x86_64) \
		--platform manylinux2014_x86_64

image-check: $(SERVER) ## Build the image, start it and call it [EXTRA= BASE_IMAGE=]
	$(RUN) -m tools.image_check --extra $(EXTRA) $(call flag,--base,$(BASE_IMAGE)) $(ARGS)

# mypy checks opwire.torch against the real torch.
lint: $(SERVER) $(call needs,extra-otel group-lint group-peers) ## Check style, types, imports, protos and generated code
	$(RUN) -m ruff check
	$(RUN) -m ruff format --check
	@$(TOOL) clang-format --dry-run --Werror $(CPP_SOURCES)
	@$(TOOL) buf lint
	@$(TOOL) PYTHONPATH=client:server:kernels lint-imports --no-logo
	$(RUN) tools/generate_messages.py --check
	"$(PYTHON)" -m mypy

format: $(call needs,group-lint) ## Format the Python, CUDA and C++ sources
	$(RUN) -m ruff check --fix-only
	$(RUN) -m ruff format
	@$(TOOL) clang-format -i $(CPP_SOURCES)

protos: $(call needs,group-protos) ## Regenerate the descriptors and stubs from protos/
	$(RUN) tools/generate_messages.py

docs: $(call needs,group-docs) ## Build the manual into build/site, and check its links
	"$(PYTHON)" -m mkdocs build

$(MARKS)/pip:
	test -x .venv/bin/python || "$(BASE_PYTHON)" -m venv .venv
	$(PIP_INSTALL) 'pip>=25.1'
	@mkdir -p $(MARKS) && touch $@

$(MARKS)/extra-%: pyproject.toml constraints.txt $(MARKS)/pip
	$(PIP_INSTALL) --editable '.[$*]'
	@touch $@

$(MARKS)/group-%: pyproject.toml constraints.txt $(MARKS)/pip
	$(PIP_INSTALL) --group $*
	@touch $@

# Every target sets up what it needs in .venv, from pinned versions. After `make setup`, run, test and lint work
# without a network. ARGS goes to the target's program: make test ARGS="-k pipeline".
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder --slowest-first

.PHONY: setup run test test-versions versions lint bench bench-spread bench-gpu gpu-report model tools extras pins schema
.DELETE_ON_ERROR:

setup: .venv/anfray.stamp

run: setup
	$(BIN)/python -m benchmarks.demo

test: setup
	$(BIN)/python $(PYTEST) $(ARGS)

# The NumPy and language tests on the oldest NumPy, and on the newest Python and NumPy. The oldest Python is CI's own.
# `make test` has run the slowest files whole. Only their parts that depend on a version are repeated.
# The manual's table is that of the pinned NumPy.
OLDEST_NUMPY := 2.1.0
NEWEST_NUMPY := 2.6.0
NEWEST_PYTHON := 3.15
BY_VERSION := tests/numpy_functions tests/language tests/cpu/test_random_draws.py \
  --ignore tests/language/test_large_functions.py --ignore tests/numpy_functions/test_numpy_page.py
test-versions: versions
	PYTHONPATH=$(CURDIR)/.tools/oldest $(BIN)/python $(PYTEST) $(BY_VERSION) \
	  -k 'not (container_sequences or odd_values or big_ints) or beside_numpys' $(ARGS)
	.tools/newest/bin/python $(PYTEST) $(BY_VERSION) -k 'not container_sequences or order' $(ARGS)

# What test-versions needs. Needs micromamba.
versions: .tools/oldest.stamp .tools/newest.stamp

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	@$(MAKE) --no-print-directory .venv/jax.stamp || echo "JAX could not be installed: going on without it."
	$(BIN)/python -m benchmarks $(ARGS)

# Beside Dask and MPI, which listen on sockets: after `make .venv/spread.stamp`, run it under scripts/on-loopback.
bench-spread: .venv/spread.stamp
	$(BIN)/python -m benchmarks.spread $(ARGS)

# Needs CuPy in .venv too: see docs/guides/gpu.md.
bench-gpu: setup
	$(BIN)/python -m benchmarks.gpu $(ARGS)

# For a borrowed card. It installs nothing: where there is no .venv, $(PYTHON) must have CuPy and the test extra.
gpu-report:
	@$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_report $(ARGS)

# The weights and tokenizer of distilgpt2 (350 MB), into Hugging Face's cache.
model: setup
	for file in model.safetensors tokenizer.json; do \
	  $(BIN)/python -c "import huggingface_hub as hub; hub.hf_hub_download('distilbert/distilgpt2', '$$file')" || exit; \
	done

# What tests/operate needs beside Debian's openssh-server, rsync and prometheus. Needs micromamba.
tools: .tools/kubernetes.stamp .tools/jobs.stamp

# Whether the Dockerfile can install each extra. It asks the package index, and installs nothing but uv.
extras: setup
	$(INSTALL) uv
	scripts/resolve-extras $(BIN)/uv

# Keeps the versions that still fit pyproject.toml. ARGS=--upgrade takes the newest.
PIN := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
pins: setup
	$(INSTALL) uv
	$(PIN) pyproject.toml --extra test --extra bench --output-file requirements/dev.txt $(ARGS)
	echo jax | $(PIN) - --constraint requirements/dev.txt --output-file requirements/jax.txt $(ARGS)
	printf 'distributed\nmpi4py\nmpich\n' | $(PIN) - --constraint requirements/dev.txt \
	  | grep -vxFf requirements/dev.txt >requirements/spread.txt
	echo 'ray[default]' | $(PIN) - --constraint requirements/dev.txt | grep -vxFf requirements/dev.txt >requirements/jobs.txt

schema: setup
	$(BIN)/python -c 'from anfray.pipeline.model import json_schema; print(json_schema())' >configs/pipeline.schema.json

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 16) or sys.exit("anfray needs Python 3.11 to 3.15: set PYTHON=")'
	$(PYTHON) -m venv .venv

.venv/anfray.stamp: pyproject.toml requirements/dev.txt | $(BIN)/pip
	$(INSTALL) --no-deps --requirement requirements/dev.txt
	$(INSTALL) --no-deps --no-build-isolation --editable .
	@touch $@

.venv/jax.stamp .venv/spread.stamp: .venv/%.stamp: requirements/%.txt | .venv/anfray.stamp
	$(INSTALL) --no-deps --retries 0 --requirement $<
	@touch $@

.tools/kubernetes.stamp:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/kubernetes --override-channels --channel conda-forge \
	  kubernetes-helm=4.2.0 kubernetes-server=1.34.3 etcd=3.4.16
	@touch $@

.tools/oldest.stamp: Makefile | .venv/anfray.stamp
	rm -rf .tools/oldest
	$(INSTALL) --no-deps --no-compile --only-binary :all: --target .tools/oldest numpy==$(OLDEST_NUMPY)
	@touch $@

# The build named is the one with the GIL. The pins keep NumPy to what Numba accepts, which these tests do not use.
.tools/newest.stamp: Makefile pyproject.toml requirements/dev.txt | .venv/anfray.stamp
	rm -rf .tools/newest
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/newest --override-channels --channel conda-forge \
	  "python=$(NEWEST_PYTHON).*=*_cp$(subst .,,$(NEWEST_PYTHON))" pip
	sed 's/^numpy==[0-9.]*/numpy==$(NEWEST_NUMPY)/' requirements/dev.txt >.tools/newest/pins.txt
	.tools/newest/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
	  --constraint .tools/newest/pins.txt --editable . hypothesis pytest pytest-timeout pytest-xdist scipy scipy-openblas64
	@touch $@

# Ray's job server is kept out of .venv, where it would slow every start of Ray and hide a dependence on it.
.tools/jobs.stamp: requirements/jobs.txt | .venv/anfray.stamp
	rm -rf .tools/jobs
	$(INSTALL) --no-deps --no-compile --target .tools/jobs --requirement $<
	@touch $@

PYTHON ?= python3
NEWEST_PYTHON = 3.14
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
EXTRAS = cluster,harmony,s3,test

# The kidney job, and quick tests that reach every library without needing torch or the reference packages.
QUICK_TESTS = tests/test_environment.py tests/cluster/test_connecting.py \
	$(addprefix tests/io/test_,readers.py tables.py chunks.py fcs.py rds.py) \
	$(addprefix tests/analysis/test_,abundance.py survival.py subgroups.py)

.PHONY: demo test test-oldest test-newest test-system environments lint bench

demo: $(VENV)/.product
	$(BIN)/pilot-dask simulate -o demo/atlas.zarr --overwrite --quiet > /dev/null
	$(BIN)/pilot-dask run demo/atlas.zarr --sample-key sample --cell-type-key cell_type \
		--condition-key condition --condition-order healthy,mild,severe -o demo/results

# Two processes fill two cores, so their libraries get no threads of their own.
test: $(VENV)/.development $(VENV)/operator
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile

# Each keeps its own compiled kernels, since two versions of numba would overwrite each other's.
test-oldest test-newest: test-%: $(VENV)-%/.installed
	OMP_NUM_THREADS=1 NUMBA_CACHE_DIR="$(abspath $(VENV)-$*)/kernels" \
		$(VENV)-$*/bin/python -m pytest -q -p no:cacheprovider $(QUICK_TESTS)

# As root: network namespaces, SLURM, an S3 server and a small disk. tests/cluster/system/install brings the programs.
test-system: $(VENV)/.development $(VENV)/operator
	PATH="$(abspath $(VENV))/tools/bin:$$PATH" $(BIN)/python -m pytest -q -m system tests/cluster

environments: $(VENV)/.development $(VENV)/operator $(VENV)-oldest/.installed $(VENV)-newest/.installed

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.development
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Only the operator's schemas are wanted, so its package stays off the import path, without its dependencies.
$(VENV)/operator: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --target $@ dask-kubernetes

$(VENV)/.product: pyproject.toml | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.development: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[gmvae,$(EXTRAS),dev]'
	touch $@ $(VENV)/.product

# Every declared dependency at its lower bound. Those have wheels only for the oldest Python, which PYTHON must be.
$(VENV)-oldest/.installed: $(VENV)/.development
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --resolution lowest-direct --editable '.[$(EXTRAS)]'
	touch $@

$(VENV)-newest/.installed: $(VENV)/.development
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --channel conda-forge python=$(NEWEST_PYTHON)
	$(BIN)/uv pip install --quiet --python $(@D) --editable '.[$(EXTRAS)]'
	touch $@

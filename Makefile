PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-system lint bench

demo: $(VENV)/.product
	$(BIN)/pilot-dask simulate -o demo/atlas.zarr --overwrite --quiet > /dev/null
	$(BIN)/pilot-dask run demo/atlas.zarr --sample-key sample --cell-type-key cell_type \
		--condition-key condition --condition-order healthy,mild,severe -o demo/results

test: $(VENV)/.development $(VENV)/operator
	$(BIN)/python -m pytest -q

# As root: network namespaces, SLURM, an S3 server and a small disk. tests/cluster/system/install brings the programs.
test-system: $(VENV)/.development $(VENV)/operator
	PATH="$(abspath $(VENV))/tools/bin:$$PATH" $(BIN)/python -m pytest -q -m system tests/cluster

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
	$(INSTALL) '.[gmvae,cluster,s3,dev]'
	touch $@ $(VENV)/.product

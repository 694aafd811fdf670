PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# The tests start many processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-quick test-image test-trino test-recipes test-real test-release lint openapi constraints

run: .venv/installed  ## Serve on http://127.0.0.1:8000, with the data in calibrant.db
	$(BIN)/calibrant serve $(ARGS)

test: .venv/installed-dev  ## Tests that need a missing tool are left out, and listed at the end
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

test-quick: .venv/installed-dev  ## The rules on rows, the statistics and the detector, without a server
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 tests/rows tests/stats/metrics tests/stats/decisions tests/monitoring $(ARGS)

test-image: .venv/installed-dev  ## As root, with buildah and mmdebstrap
	$(BIN)/pytest tests/image.py

test-trino: .venv/installed-dev .venv-trino  ## Every method's SQL on a real Trino
	PATH="$(CURDIR)/.venv-trino/bin:$$PATH" $(BIN)/pytest tests/formats/portable --trino -k trino

.venv-trino:
	micromamba create --yes --quiet --prefix ./$@ --channel conda-forge trino-server

test-recipes: .venv-recipes/installed  ## The guide's MLflow and dbt recipes, on the real tools
	DO_NOT_TRACK=true MLFLOW_DISABLE_TELEMETRY=true .venv-recipes/bin/pytest --noconftest --config-file /dev/null -p no:cacheprovider tests/recipes/recipes.py

.venv-recipes/installed: tests/recipes/requirements.txt
	$(PYTHON) -m venv .venv-recipes
	.venv-recipes/bin/python -m pip install --quiet --requirement $< --editable .
	touch $@

test-real: .venv/installed-dev  ## DATA names a folder of real scores: see docs/development.md
	DATA="$(or $(DATA),$(error Name the folder: make test-real DATA=FOLDER))" $(BIN)/pytest tests/real_scores.py

test-release: .venv/installed-dev  ## Lists what moved since RELEASE, the last by default. DATA is optional
	$(BIN)/python bench/release.py $(if $(RELEASE),--release $(RELEASE)) $(if $(DATA),--data "$(DATA)")

lint: .venv/installed-dev  ## mypy needs torch, for the losses
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

openapi: .venv/installed
	$(BIN)/python -m calibrant.server.document > openapi/openapi.json

constraints:  ## Pin the newest versions that work together
	$(PYTHON) -m venv --clear .venv-pins
	.venv-pins/bin/python -m pip install --quiet ".[dev]"
	.venv-pins/bin/python -m pip list --format freeze --exclude calibrant --exclude pip --exclude setuptools > constraints.txt
	rm -r .venv-pins

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[postgres,parquet]"
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	touch $@ .venv/installed

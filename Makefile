PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test models lint conformance package bench
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-demo
	$(BIN)/planutil demo

test: $(VENV)/.has-test
	$(BIN)/pytest -q -n 2 --dist loadfile

models: $(VENV)/.has-test
	MORE_HISTORIES=3 $(BIN)/pytest -q -n 2 --timeout 1200 tests/evolving

lint: $(VENV)/.has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# It also needs a JDK, npm and PostgreSQL with its JDBC driver. On Debian, .ci/install gets them.
conformance: $(VENV)/.has-conformance $(VENV)/node_modules/azurite $(VENV)/duckdb-iceberg
	$(BIN)/pytest -q conformance

package: $(BIN)/uv
	UV=$(abspath $(BIN))/uv .ci/package

bench: $(VENV)/.has-bench $(VENV)/newest-pyarrow $(VENV)/duckdb-iceberg
	$(BIN)/python -m benchmarks $(ARGS)

# Daft caps the PyArrow of the environment. The benchmarks' other sides use this one.
$(VENV)/newest-pyarrow: | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --no-deps --target $@ pyarrow

# The DuckDB for which the Iceberg extension is packaged. The extensions are a third party's copies.
$(VENV)/duckdb-iceberg: | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --target $@ \
		$(addsuffix ==1.5.5,duckdb $(addprefix duckdb-extension-,avro httpfs iceberg))

$(VENV)/node_modules/azurite: | $(BIN)/uv
	npm install --silent --no-audit --no-fund --prefix $(VENV) azurite@3

# uv, because the pip that comes with older Pythons cannot resolve these extras.
$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

# Installs the package, editable, with one extra.
$(VENV)/.has-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[$*]"
	touch $@

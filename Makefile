# `make demo` and `make test` install what they need under build/. See docs/contributing.md.

ifeq ($(OS),Windows_NT)
  PYTHON ?= python
  BIN := build/venv/Scripts
  LIBRARY := lakefront.dll
else
  PYTHON ?= python3
  BIN := build/venv/bin
  LIBRARY := liblakefront.$(if $(filter Darwin,$(shell uname -s)),dylib,so)
endif

# DuckDB's distribution workflow names the platform, and builds for both kinds of Mac on one.
TARGET_osx_amd64 := x86_64-apple-darwin
TARGET_osx_arm64 := aarch64-apple-darwin
CARGO_BUILD_TARGET ?= $(TARGET_$(DUCKDB_PLATFORM))

BUILD := cargo build --release --locked $(addprefix --target ,$(CARGO_BUILD_TARGET))
UNOPTIMISED := $(addprefix --config profile.release.package.lakefront.,opt-level=0 incremental=true)
STAMP := $(PYTHON) scripts/stamp.py $(or $(CARGO_TARGET_DIR),target)/$(CARGO_BUILD_TARGET)/release/$(LIBRARY) \
  $(addprefix --platform ,$(DUCKDB_PLATFORM))
SOURCES := $(shell find src core) Cargo.toml Cargo.lock .cargo/config.toml scripts/stamp.py
RELEASE := build/release/extension/lakefront/lakefront.duckdb_extension
DEBUG := build/debug/extension/lakefront/lakefront.duckdb_extension
CONDA := micromamba create --yes --quiet --override-channels --channel conda-forge --prefix

.PHONY: release debug wheel demo followers mirror shell test lint format simulate explore torture soak bench clean runtime tools servers sources clients
.PHONY: test_catalogs test_git_install configure configure_ci set_duckdb_version set_duckdb_tag test_release test_debug
# Both builds pass through the same file in target/.
.NOTPARALLEL:

explore torture soak bench: export PYTHONPATH := python:test

release: $(RELEASE)
debug: $(DEBUG)

$(RELEASE): $(SOURCES)
	$(BUILD)
	$(STAMP) --output $@ --repository build/release/repository

# The crate unoptimised and with fail points, on the release build's compiled dependencies.
$(DEBUG): $(SOURCES)
	$(BUILD) --features failpoints $(UNOPTIMISED)
	$(STAMP) --output $@

wheel: release runtime
	rm -f build/dist/*.whl
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir build/dist .

demo: release runtime
	$(BIN)/python -m examples.demo

followers: release runtime servers
	$(BIN)/python -m examples.followers

mirror: release runtime servers
	$(BIN)/python -m examples.mirror

shell: release runtime
	@$(BIN)/python -m scripts.shell $(ARGS)

test: release debug wheel tools servers sources clients
	$(BIN)/python -m harness.with_postgres cargo test --release --locked --workspace $(UNOPTIMISED)
	$(BIN)/python -m pytest -n 4 --dist worksteal --catalogs one $(ARGS)

# The tests that are for several kinds of catalog, on the kinds that `make test` has not picked.
test_catalogs: release debug wheel tools servers sources clients
	$(BIN)/python -m pytest -n 4 --dist worksteal --catalogs others $(ARGS)

# pip builds everything anew, from what is committed.
test_git_install: release tools
	LAKEFRONT_PACKAGE='git+file://localhost$(CURDIR)' $(BIN)/python -m pytest --timeout 0 test/system/test_wheel.py

simulate:
	cargo run --release --locked --quiet --package lakefront-sim -- $(ARGS)

explore: release tools servers
	$(BIN)/python -m generative $(ARGS)

torture: release debug tools servers
	$(BIN)/python -m torture $(ARGS)
	ROUNDS=70 $(BIN)/python -m pytest --quiet test/system/test_host.py -k 'shells_exit or close_and_connect'

soak: release tools servers
	$(BIN)/python -m torture.soak $(ARGS)

bench: release tools servers build/wrk/bin/wrk
	@$(call install_list,requirements-bench.txt)
	$(BIN)/python -m bench $(ARGS)

lint: tools
	cargo fmt --all --check
	cargo clippy --release --locked --workspace --all-targets -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

format: tools
	cargo fmt --all
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

clean:
	rm -rf build/release build/debug build/dist build/demo build/bench
	cargo clean

# What the targets above need. The venv keeps a copy of each list that it has installed.

install_list = cmp -s $(1) build/venv/$(1) || { $(BIN)/python -m pip install --quiet -r $(1) && cp $(1) build/venv/; }

build/venv/pyvenv.cfg:
	$(PYTHON) -m venv build/venv

runtime: build/venv/pyvenv.cfg
	@$(call install_list,requirements.txt)

tools: runtime
	@$(call install_list,requirements-dev.txt)

servers: build/minio/bin/minio $(if $(shell command -v initdb),,build/postgres/bin/initdb) \
  $(if $(shell command -v pgbouncer),,build/pgbouncer/bin/pgbouncer)

build/minio/bin/minio:
	$(CONDA) "$(CURDIR)/build/minio" minio-server

build/pgbouncer/bin/pgbouncer:
	scripts/unpack_package.sh pgbouncer $@

build/postgres/bin/initdb:
	$(CONDA) "$(CURDIR)/build/postgres" postgresql

# The oldest Postgres that can be mirrored, and the newest.
sources: build/postgres-10/bin/initdb build/postgres-18/bin/initdb

build/postgres-%/bin/initdb:
	$(CONDA) "$(CURDIR)/build/postgres-$*" postgresql=$*

# Other hosts for the one binary: two later shells, an engine that is too old, Node and dbt. Then clients of the HTTP server.
clients: $(addprefix build/engines/,duckdb-cli/1.5.6 duckdb-cli/2.0.1 duckdb/1.4.4) build/node/node_modules build/dbt/bin/dbt \
  $(if $(shell command -v promtool),,build/prometheus/bin/promtool)

build/prometheus/bin/promtool:
	scripts/unpack_package.sh prometheus $@

build/wrk/bin/wrk:
	$(CONDA) "$(CURDIR)/build/wrk" wrk

build/engines/%: | runtime
	$(BIN)/python -m pip install --quiet --no-deps --target $@ $(subst /,==,$*)

build/node/node_modules: | $(if $(shell command -v npm),,build/nodejs/bin/npm)
	PATH="$$PATH:$(CURDIR)/build/nodejs/bin" npm install --silent --prefix build/node @duckdb/node-api@1.5.5-r.5

# In a venv of its own, as it pins packages that the other tools need newer.
build/dbt/bin/dbt:
	$(PYTHON) -m venv build/dbt
	build/dbt/bin/python -m pip install --quiet -r requirements-dbt.txt

build/nodejs/bin/npm:
	$(CONDA) "$(CURDIR)/build/nodejs" nodejs

# The targets that DuckDB's distribution workflow calls. Its machines have no servers, so they test file catalogs.

configure: tools

# The C API is stable: one binary serves every engine, and no DuckDB source is checked out.
set_duckdb_version set_duckdb_tag:
	@:

# On Linux it calls these both inside a container and outside, on one folder. The venv belongs to the outside.
ifeq ($(LINUX_CI_IN_DOCKER),1)
configure_ci test_release test_debug:
	@:
else
configure_ci: tools

test_release test_debug: test_%: % tools
	LAKEFRONT_BUILD=$* $(BIN)/python -m pytest test/sql -k "not postgres and not s3"
endif

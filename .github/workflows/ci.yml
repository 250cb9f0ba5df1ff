name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: Lint and test
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  newest:
    name: Test on the newest DuckDB
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: make release debug tools servers
      - name: Replace the pinned DuckDB and its extensions
        run: |
          build/venv/bin/python -m pip install --upgrade duckdb
          build/venv/bin/python - <<'END'
          import duckdb
          from harness.engine import BUILD, STOCK_EXTENSIONS

          print(duckdb.__version__)
          db = duckdb.connect(config={"extension_directory": str(BUILD / "extensions")})
          for name in STOCK_EXTENSIONS:
              db.install_extension(name)
          END
      # feeds/wal.test expects an error from a stale prepared statement, which DuckDB 2.0 binds anew.
      - run: >
          build/venv/bin/python -m pytest -n auto --maxprocesses 4
          test/sql test/system/test_maintenance.py test/system/test_golden.py test/system/test_versions_round_trip.py
          --deselect test/sql/feeds/wal.test

  binaries:
    name: Build for each platform
    uses: duckdb/extension-ci-tools/.github/workflows/_extension_distribution.yml@v1.5-variegata
    with:
      extension_name: lakefront
      duckdb_version: v1.5.5
      ci_tools_version: v1.5-variegata
      extra_toolchains: rust;python3
      exclude_archs: wasm_mvp;wasm_eh;wasm_threads;linux_amd64_musl;linux_arm64_musl;windows_amd64_mingw

# The entry for DuckDB's community extension repository. To submit it, fill in the three values in angle brackets.
extension:
  name: lakefront
  description: A write-ahead log in front of DuckLake, for fast small writes that readers see at once
  version: 0.1.0
  language: Rust
  build: cargo
  license: MIT
  requires_toolchains: rust;python3
  excluded_platforms: wasm_mvp;wasm_eh;wasm_threads;linux_amd64_musl;linux_arm64_musl;windows_amd64_mingw
  maintainers:
    - <GitHub user>

repo:
  github: <owner>/lakefront
  ref: <commit>

docs:
  hello_world: |
    CALL lakefront_open('lake', catalog => 'demo.ducklake');
    CREATE TABLE lake.orders (id BIGINT, status VARCHAR);
    CALL lakefront_insert('lake', 'orders', {id: 1, status: 'placed'});
    FROM lake_live.orders;
    CALL lakefront_close('lake');
  extended_description: |
    lakefront acknowledges a write once it is in a write-ahead log, shows it to readers at once, and moves it into a
    DuckLake in batches. The lake stays a plain DuckLake, which any stock client can read and write. It needs the
    `ducklake` extension, and is an independent project.

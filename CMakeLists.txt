# Builds the crate with Cargo, as part of a DuckDB build (see extension_config.cmake) or alone. `make` does not use it.
cmake_minimum_required(VERSION 3.15)
project(lakefront NONE)

find_program(CARGO cargo HINTS "$ENV{HOME}/.cargo/bin")
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
if(NOT CARGO)
  message(FATAL_ERROR "lakefront is written in Rust: install it, and put cargo on PATH")
endif()

set(LAKEFRONT_TARGET_DIR "${CMAKE_CURRENT_BINARY_DIR}/target" CACHE PATH "Where Cargo builds")
set(LAKEFRONT_TARGET "" CACHE STRING "Rust's name for the target, when cross-compiling")

if(WIN32)
  set(library lakefront.dll)
elseif(APPLE)
  set(library liblakefront.dylib)
else()
  set(library liblakefront.so)
endif()

add_custom_target(lakefront_loadable_extension ALL
  COMMAND ${CARGO} build --release --locked --target-dir "${LAKEFRONT_TARGET_DIR}"
          $<$<BOOL:${LAKEFRONT_TARGET}>:--target=${LAKEFRONT_TARGET}>
  COMMAND ${Python3_EXECUTABLE} scripts/stamp.py "${LAKEFRONT_TARGET_DIR}/${LAKEFRONT_TARGET}/release/${library}"
          --output "${CMAKE_CURRENT_BINARY_DIR}/lakefront.duckdb_extension"
          $<$<BOOL:${DUCKDB_EXPLICIT_PLATFORM}>:--platform=${DUCKDB_EXPLICIT_PLATFORM}>
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
  COMMAND_EXPAND_LISTS USES_TERMINAL VERBATIM)

if(TARGET duckdb_local_extension_repo)
  add_dependencies(duckdb_local_extension_repo lakefront_loadable_extension)
endif()

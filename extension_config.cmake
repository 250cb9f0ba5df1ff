# For a build of DuckDB itself: cmake -DDUCKDB_EXTENSION_CONFIGS=<this file>. It reaches Cargo through CMakeLists.txt.
# lakefront calls DuckDB through the C API's function table, so it is always loaded and never linked in.
duckdb_extension_load(lakefront SOURCE_DIR ${CMAKE_CURRENT_LIST_DIR} DONT_LINK)

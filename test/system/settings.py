"""Every setting of DuckDB and of the extensions that lakefront uses, by what it can do to lakefront."""

ODD = [
    {
        "default_collation": "nocase",
        "default_null_order": "nulls_first",
        "errors_as_json": True,
        "preserve_insertion_order": False,
        "preserve_identifier_case": False,
        "integer_division": True,
        "ieee_floating_point_ops": False,
        "old_implicit_casting": True,
        "TimeZone": "Pacific/Chatham",
        "lambda_syntax": "disable_single_arrow",
        "deprecated_using_key_syntax": "union_as_union_all",
        "scalar_subquery_error_on_multiple_rows": False,
        "order_by_non_integer_literal": True,
        "catalog_error_max_schemas": 1,
        "binary_as_string": True,
        "parquet_metadata_cache": True,
        "validate_external_file_cache": "no_validation",
        "enable_http_metadata_cache": True,
        "arrow_large_buffer_size": True,
        "arrow_lossless_conversion": True,
        "s3_url_compatibility_mode": True,
        "file_search_path": "/nowhere",
        "enable_view_dependencies": True,
        "enable_macro_dependencies": True,
        "ducklake_default_data_inlining_row_limit": 100_000,
        "ducklake_max_retry_count": 0,
        "ducklake_retry_backoff": 100,
        "ducklake_retry_wait_ms": 600_000,
        "ducklake_write_deletion_vectors": True,
        "pg_array_as_varchar": True,
        "pg_experimental_filter_pushdown": False,
        "pg_null_byte_replacement": "?",
        "pg_pages_per_task": 1,
        "pg_use_binary_copy": False,
        "pg_staleness_query_enabled": True,
    },
    {
        "default_collation": "noaccent.nocase",
        "default_null_order": "sqlite",
        "disabled_optimizers": "expression_rewriter,filter_pullup,statistics_propagation,join_filter_pushdown,top_n,"
        "build_side_probe_side,compressed_materialization,late_materialization,common_subplan,cte_inlining,in_clause",
        "disable_timestamptz_casts": True,
        "immediate_transaction_mode": True,
        "current_transaction_invalidation_policy": "all_errors_invalidate_transaction",
        "max_expression_depth": 100,
        "threads": 1,
        "scheduler_process_partial": True,
        "prefer_range_joins": True,
        "dynamic_or_filter_threshold": 0,
        "partitioned_write_max_open_files": 1,
        "enable_external_file_cache": False,
        "enable_geoparquet_conversion": False,
        "enable_logging": True,
        "warnings_as_errors": True,
        "checkpoint_threshold": "1KB",
        "storage_compatibility_version": "latest",
        "autoload_known_extensions": False,
        "ducklake_default_data_inlining_row_limit": 0,
        "ducklake_target_file_size": "1KB",
        "pg_connection_cache": False,
        "pg_use_ctid_scan": False,
        "pg_use_text_protocol": True,
        "pg_use_information_schema_introspection": True,
    },
]
"""Global values under which everything must work. Each set of them gets whole life cycles."""

REFUSED = {
    "default_order": ("desc", ("duckdb", "sqlite", "postgres")),
    "Calendar": ("hebrew", ("sqlite",)),
    "sqlite_all_varchar": (True, ("sqlite",)),
    "sqlite_disable_multithreaded_scans": (False, ("sqlite",)),
}
"""A global value under which DuckLake itself goes wrong, and the catalogs on which it does."""

OWN_TESTS = (
    "access_mode allowed_configs allowed_directories disabled_filesystems enable_external_access lock_configuration"
)

HARMLESS = {
    "another name for one above": "null_order wal_autocheckpoint worker_threads",
    "of one connection only": """custom_profiling_settings enable_caching_operators enable_http_logging enable_profiling
        enable_progress_bar enable_progress_bar_print http_logging_output profile_output profiling_coverage
        profiling_mode profiling_output progress_bar_time schema search_path streaming_buffer_size""",
    "for debugging DuckDB": """debug_asof_iejoin debug_checkpoint_abort debug_checkpoint_sleep_ms
        debug_eviction_queue_sleep_micro_seconds debug_force_external debug_force_no_cross_product
        debug_physical_table_scan_execution_strategy debug_skip_checkpoint_on_commit debug_verify_blocks
        debug_verify_vector debug_window_mode pg_debug_show_queries sqlite_debug_show_queries""",
    "a choice of plan, with the same result": """asof_loop_join_threshold disable_parquet_prefetching
        index_scan_max_count index_scan_percentage late_materialization_max_rows merge_join_threshold
        nested_loop_join_threshold ordered_aggregate_threshold partitioned_write_flush_threshold perfect_ht_threshold
        prefetch_all_parquet_files storage_block_prefetch""",
    "a resource, the want of which is an error that is retried": """allocator_background_threads
        allocator_bulk_deallocation_flush_threshold allocator_flush_threshold block_allocator_memory external_threads
        max_memory max_temp_directory_size memory_limit pin_threads temp_directory temp_file_encryption
        write_buffer_row_group_count write_buffer_row_group_memory_limit pg_connection_limit
        pg_idle_in_transaction_timeout_millis pg_pool_acquire_mode pg_pool_enable_reaper_thread
        pg_pool_enable_thread_local_cache pg_pool_health_check_query pg_pool_idle_timeout_millis pg_pool_max_connections
        pg_pool_max_lifetime_millis pg_pool_wait_timeout_millis pg_staleness_query pg_statement_timeout_millis""",
    "how DuckDB lays out its own files": """auto_checkpoint_skip_wal_threshold default_block_size
        disabled_compression_methods enable_fsst_vectors experimental_metadata_reuse force_bitpacking_mode
        force_column_metadata_reuse force_compression force_mbedtls_unsafe force_variant_shredding
        geometry_minimum_shredding_size max_vacuum_tasks vacuum_rebuild_indexes variant_minimum_shredding_size
        wal_autocheckpoint_entries zstd_min_string_length""",
    "how to reach a server or a file, where a wrong value is an error": """allow_asterisks_in_http_paths
        allow_persistent_secrets allow_unredacted_secrets allowed_paths auto_fallback_to_full_download ca_cert_file
        custom_user_agent default_secret_storage enable_curl_server_cert_verification enable_global_s3_configuration
        enable_server_cert_verification force_download force_download_threshold hf_max_per_page home_directory
        http_keep_alive http_proxy http_proxy_password http_proxy_username http_retries http_retry_backoff
        http_retry_wait_ms http_timeout httpfs_client_implementation httpfs_connection_caching
        httpfs_enable_credential_refresh merge_http_secret_into_s3_request pg_oauth_token s3_access_key_id
        s3_allow_recursive_globbing s3_endpoint s3_kms_key_id s3_region s3_requester_pays s3_secret_access_key
        s3_session_token s3_uploader_max_filesize s3_uploader_max_parts_per_file s3_uploader_thread_limit s3_url_style
        s3_use_ssl s3_version_id_pinning secret_directory unsafe_disable_etag_checks""",
    "which extensions load, where a missing one is an error at the open": """allow_community_extensions
        allow_extensions_metadata_mismatch allow_parser_override_extension allow_unsigned_extensions
        autoinstall_extension_repository autoinstall_known_extensions custom_extension_repository extension_directories
        extension_directory""",
    "for what lakefront does not use": """__delta_only_variant_encoding_enabled arrow_output_list_view
        arrow_output_version disabled_log_types duckdb_api enable_object_cache enabled_log_types explain_output
        ignore_unknown_crs log_query_path logging_level logging_mode logging_storage pandas_analyze_sample password
        pivot_filter_threshold pivot_limit produce_arrow_string_view python_enable_replacements python_scan_all_frames
        user username""",
    "meant for lakefront, and in its manual": "disable_database_invalidation lakefront_keep_alive",
}

CLASSIFIED = {
    *(name for odd in ODD for name in odd),
    *REFUSED,
    *OWN_TESTS.split(),
    *" ".join(HARMLESS.values()).split(),
}

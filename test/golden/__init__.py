"""Every stored format, as an earlier build wrote it. `PYTHONPATH=python:test python -m golden <n>` adds an archive.

An archive is never made again: when a format's version rises, add one, and keep reading the old ones.
"""

from pathlib import Path

ARCHIVES = sorted(Path(__file__).parent.glob("format-*.tar.gz"))

ORIGIN = "origin"
"""The file that names the folder in which an archive was made."""

EVERY_TYPE = """
    SELECT true AS flag, -8::TINYINT AS i8, 16::USMALLINT AS u16, -32 AS i32, 18446744073709551615::UBIGINT AS u64,
           -128::HUGEINT AS i128, 0.5::FLOAT AS f32, -0.25::DOUBLE AS f64, 1.25::DECIMAL(4, 2) AS small,
           1.5::DECIMAL(38, 10) AS large, 'grüß' AS text, '\\x00\\xFF'::BLOB AS bytes, '{"a":1}'::JSON AS document,
           DATE '2024-02-29' AS day, TIME '01:02:03.456' AS clock,
           TIMESTAMP_NS '2024-02-29 01:02:03.123456789' AS nanos,
           TIMESTAMPTZ '2024-02-29 01:02:03+05' AS instant, INTERVAL '1 month 2 days 3 seconds' AS span,
           '01234567-89ab-cdef-0123-456789abcdef'::UUID AS id, [1, NULL] AS list, {a: 1, b: ['x']} AS record,
           MAP {'k': 1} AS map, NULL::INTEGER AS nothing"""

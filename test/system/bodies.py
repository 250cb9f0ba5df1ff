"""Bodies of HTTP requests."""

import io

import pyarrow

ARROW = {"Content-Type": "application/vnd.apache.arrow.stream"}


def stream(*tables):
    with pyarrow.ipc.new_stream(sink := io.BytesIO(), tables[0].schema) as writer:
        for table in tables:
            writer.write_table(table)
    return sink.getvalue()


def zstd(data):
    return pyarrow.compress(data, "zstd", asbytes=True)

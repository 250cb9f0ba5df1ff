"""Calls into the extension that need no SQL. `src/host/direct.rs` is their other side."""

import ctypes
import functools
import json
import threading
from collections.abc import Iterator
from typing import Any

from lakefront import _extension
from lakefront._errors import BY_KIND
from lakefront._tables import ArrowTable
from lakefront._values import from_object

_Question = ctypes.CFUNCTYPE(ctypes.c_bool)
_stream_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def _library() -> ctypes.CDLL:
    """The copy that DuckDB has loaded, since it is the same file. Python's lock is released during its calls."""
    library = ctypes.CDLL(str(_extension.ours()))
    pointer, text = ctypes.c_void_p, ctypes.c_char_p
    library.lakefront_call.argtypes = [text, text, ctypes.c_size_t, pointer, pointer]
    library.lakefront_call.restype = pointer
    library.lakefront_free.argtypes = [pointer]
    library.lakefront_free.restype = None
    return library


def _is_interrupted(raised: list[BaseException]) -> Iterator[bool]:
    """Python runs a signal's handler only while it runs Python code, so a call that waits resumes this now and then.

    An exception cannot pass through the extension, so it is kept in `raised`. A plain function would not do: Python
    runs the handler as the function begins, before any `try`.
    """
    while True:
        try:
            while True:
                yield bool(raised)
        except GeneratorExit:
            return
        except BaseException as error:
            raised.append(error)


class _Watch:
    """Whether a signal's handler has raised an exception during a call in the main thread."""

    def __init__(self) -> None:
        self.raised: list[BaseException] = []
        answers = _is_interrupted(self.raised)
        next(answers)
        self.question = _Question(answers.__next__)


# Making one costs as much as the rest of a call. One that is in use is taken out, as a handler may make a call too.
_watches: list[_Watch] = []
_decode = json.JSONDecoder(object_hook=from_object).raw_decode


def call(request: bytes, rows: bytes | ArrowTable = b"") -> list[Any]:
    """Returns the rows of the result."""
    library, watch, stream = _library(), None, None
    if threading.get_ident() == threading.main_thread().ident:
        watch = _watches.pop() if _watches else _Watch()
    if not isinstance(rows, bytes):
        capsule = rows.__arrow_c_stream__()
        rows, stream = b"", _stream_in(capsule, b"arrow_array_stream")
    text = library.lakefront_call(request, rows, len(rows), stream, watch and watch.question)
    copied = ctypes.string_at(text)
    library.lakefront_free(text)
    answer: list[Any] | dict[str, str] = _decode(copied.decode())[0]
    if watch and watch.raised:
        error = watch.raised[0]
        error.add_note(answer["message"] if isinstance(answer, dict) else "The call to lakefront had succeeded.")
        raise error
    if watch:
        _watches.append(watch)
    if isinstance(answer, dict):
        raise BY_KIND[answer["kind"]](answer["message"])
    return answer

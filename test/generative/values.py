"""Column types, and values for each. A value is the text that DuckDB casts to the type, or None for NULL."""

import datetime
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from harness import literal


@dataclass(frozen=True)
class Scalar:
    plain: list[str]
    """Few and unremarkable, so that they repeat, and can be defaults."""
    edges: list[str]
    any: Callable
    wider: tuple[str, ...] = ()


def integer(bits, *wider, signed=True):
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)

    def draw(chance):
        return str(max(low, min(high, chance.randint(low, high) >> chance.choice([0, bits - 7]))))

    return Scalar(["1", "2", "9", "10"], [str(low), str(high), "0"], draw, wider)


def decimal(width, scale, *wider):
    def draw(chance):
        digits = str(chance.randrange(10 ** chance.randint(1, width))).zfill(scale + 1)
        return f"{chance.choice(['', '-'])}{digits[: len(digits) - scale]}.{digits[len(digits) - scale :]}"

    most = f"{'9' * (width - scale)}.{'9' * scale}"
    return Scalar(["1", "2", "9", "10"], [most, f"-{most}", "0"], draw, wider)


def floating(most, least, *wider):
    def draw(chance):
        return chance.choice([str(chance.randint(-999, 999) / 8), repr(chance.uniform(-1, 1) * 1000)])

    return Scalar(["1", "2.5", "9", "10"], ["nan", "inf", "-inf", "0.0", "0.1", most, f"-{most}", least], draw, wider)


def moment(chance):
    seconds = chance.choice([3600 * 30, 86400 * 500, 86400 * 365 * 70])
    return datetime.datetime(2025, 12, 31) + datetime.timedelta(seconds=chance.uniform(-seconds, seconds))


def timestamp(digits, edges, *wider):
    def draw(chance):
        return f"{moment(chance):%Y-%m-%d %H:%M:%S.%f}{chance.randrange(1000):03}"[: 20 + digits].rstrip(".")

    plain = ["2025-12-31 23:59:59", "2026-01-01 00:00:00", "2026-03-01 12:00:00"]
    return Scalar(plain, ["1970-01-01 00:00:00", "1969-12-31 23:59:59", *edges], draw, wider)


def word(chance):
    return "".join(chance.choices("abcXYZ019 _é", k=chance.randint(1, 6)))


def blob(chance):
    return "".join(f"\\x{byte:02X}" for byte in chance.randbytes(chance.randint(1, 4)))


ENDLESS = ["infinity", "-infinity"]
FAR = ["0001-01-01 00:00:00", "9999-12-31 23:59:59"]
TEXTS = ["", " ", "A", "NULL", "it's", 'a"b', "a\\b", "a/b=c%20", "NaN", "1e3", "007", "日本", "🦆", "a\nb", "z" * 300]
SCALARS = {
    "BOOLEAN": Scalar(["true", "false"], ["true"], lambda chance: chance.choice(["true", "false"])),
    "TINYINT": integer(8, "SMALLINT", "BIGINT"),
    "SMALLINT": integer(16, "INTEGER", "BIGINT", "FLOAT"),
    "INTEGER": integer(32, "BIGINT", "DOUBLE", "DECIMAL(18,3)"),
    "BIGINT": integer(64, "DOUBLE", "DECIMAL(38,10)"),
    "UTINYINT": integer(8, "USMALLINT", "INTEGER", signed=False),
    "USMALLINT": integer(16, "UINTEGER", "BIGINT", signed=False),
    "UINTEGER": integer(32, "UBIGINT", "BIGINT", signed=False),
    "UBIGINT": integer(64, "DECIMAL(38,0)", signed=False),
    # The lake holds 53 bits of one, and lakefront refuses more.
    "HUGEINT": integer(53),
    "FLOAT": floating("3.4028235e38", "1e-45", "DOUBLE"),
    "DOUBLE": floating("1.7976931348623157e308", "5e-324"),
    "DECIMAL(4,1)": decimal(4, 1, "DECIMAL(9,2)", "DECIMAL(38,10)"),
    "DECIMAL(9,2)": decimal(9, 2, "DECIMAL(18,3)"),
    "DECIMAL(18,3)": decimal(18, 3, "DECIMAL(38,10)"),
    "DECIMAL(38,0)": decimal(38, 0),
    "DECIMAL(38,10)": decimal(38, 10),
    "DATE": Scalar(
        ["2025-12-31", "2026-01-01", "2026-03-01"],
        ["1970-01-01", "1969-12-31", "0001-01-01", "9999-12-31", *ENDLESS],
        lambda chance: f"{moment(chance):%Y-%m-%d}",
        ("TIMESTAMP",),
    ),
    "TIME": Scalar(["09:00:00", "12:30:00"], ["00:00:00", "23:59:59.999999"], lambda c: f"{moment(c):%H:%M:%S.%f}"),
    "TIMETZ": Scalar(["09:00:00+00", "12:30:00+00"], ["00:00:00+00"], lambda c: f"{moment(c):%H:%M:%S.%f}+00"),
    "TIMESTAMP": timestamp(6, FAR + ENDLESS, "TIMESTAMPTZ"),
    "TIMESTAMPTZ": timestamp(6, [*FAR, *ENDLESS, "2026-01-01 00:30:00+02"]),
    "TIMESTAMP_S": timestamp(0, FAR, "TIMESTAMP"),
    "TIMESTAMP_MS": timestamp(3, FAR, "TIMESTAMP"),
    "TIMESTAMP_NS": timestamp(9, ENDLESS),
    # No two compare equal, as 1 month and 30 days do: DuckDB's Parquet writer may store one for the other.
    "INTERVAL": Scalar(
        ["1 month", "31 days", "25 hours"],
        ["0 seconds", "1 millisecond", "100 years"],
        lambda chance: f"{chance.randrange(30)} months {chance.randrange(40)} days {chance.randrange(10**5)} seconds",
    ),
    "UUID": Scalar(
        [str(uuid.UUID(int=number << 124 | number)) for number in (1, 7, 8, 15)],
        [str(uuid.UUID(int=0)), str(uuid.UUID(int=2**128 - 1))],
        lambda chance: str(uuid.UUID(int=chance.getrandbits(128))),
    ),
    "VARCHAR": Scalar(["a", "b", "ab"], TEXTS, word),
    "BLOB": Scalar(["a", "b", "ab"], ["", "\\x00", "\\xFF\\xFE", "a\\x00b", "\\x27"], blob),
    "JSON": Scalar(
        ["[1]", '{"a":1}'], ["{}", '{"NaN":[null,"it\'s"]}'], lambda c: json.dumps([word(c)], ensure_ascii=False)
    ),
}
NO_KEYS = ("INTERVAL", "TIMETZ")
COMMON = ("INTEGER", "BIGINT", "VARCHAR", "DOUBLE", "FLOAT", "UUID", "DATE", "TIMESTAMP", "TIMESTAMPTZ")


@dataclass(frozen=True)
class Type:
    name: str
    """One of SCALARS, or LIST, MAP or STRUCT."""
    parts: tuple[tuple[str, "Type"], ...] = ()
    """What a nested type holds, by the names that ALTER TABLE knows."""

    def __str__(self):
        types = [str(part) for _, part in self.parts]
        match self.name:
            case "LIST":
                return f"{types[0]}[]"
            case "MAP":
                return f"MAP({', '.join(types)})"
            case "STRUCT":
                return f"STRUCT({', '.join(f'{name} {part}' for name, part in self.parts)})"
        return self.name

    @property
    def can_be_key(self):
        return not self.parts and self.name not in NO_KEYS

    def holds(self, *names):
        return self.name in names or any(part.holds(*names) for _, part in self.parts)

    def sql(self, value):
        return f"{literal(value)}::{self}"

    def draw(self, chance):
        """A value that is not NULL."""
        if not self.parts:
            scalar, luck = SCALARS[self.name], chance.random()
            return scalar.any(chance) if luck < 0.5 else chance.choice(scalar.plain if luck < 0.85 else scalar.edges)
        inner = lambda part: None if chance.random() < 0.2 else part.draw(chance)  # noqa: E731
        if self.name == "STRUCT":
            items = {name: (part, inner(part)) for name, part in self.parts}
        else:
            (_, first), (_, last) = self.parts[0], self.parts[-1]
            count = chance.randrange(4)
            keys = range(count) if self.name == "LIST" else chance.sample(SCALARS[first.name].plain, count)
            items = {key: (last, inner(last)) for key in keys}
        if is_json_list := self.name == "LIST" and last.name == "JSON":
            # DuckDB reads the text of this one type as JSON, in which no element can be SQL's NULL.
            items = {key: (last, value or "{}") for key, (_, value) in items.items()}
        form = {"STRUCT": "{}: {}", "MAP": "{}={}", "LIST": "{1}"}[self.name]
        texts = ", ".join(form.format(name, inner_text(value)) for name, (_, value) in items.items())
        if is_json_list:
            texts = ",".join(value for _, value in items.values())
        drawn = Nested(f"[{texts}]" if self.name == "LIST" else f"{{{texts}}}")
        members = {name: part.for_json(value) for name, (part, value) in items.items()}
        drawn.for_json = list(members.values()) if self.name == "LIST" else members
        return drawn

    def for_json(self, value):
        if isinstance(value, Nested):
            return value.for_json
        return json.loads(value) if value and self.name == "JSON" else value


class Nested(str):
    """The text of a list, map or struct, which JSON has another way to spell."""

    for_json: list | dict


def inner_text(value):
    if value is None or isinstance(value, Nested):
        return value or "NULL"
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"


def draw_scalar_type(chance):
    return Type(chance.choice(COMMON if chance.random() < 0.4 else list(SCALARS)))


def draw_key_type(chance):
    while not (drawn := draw_scalar_type(chance)).can_be_key:
        pass
    return drawn


def draw_type(chance, depth=0):
    if depth == 2 or chance.random() < 0.8:
        return draw_scalar_type(chance)
    name = chance.choice(["LIST", "STRUCT", "STRUCT", "MAP"])
    names = {"LIST": ["element"], "STRUCT": ["a", "b"], "MAP": ["value"]}[name]
    key = [("key", Type(chance.choice(["VARCHAR", "INTEGER"])))] if name == "MAP" else []
    return Type(name, (*key, *((part, draw_type(chance, depth + 1)) for part in names)))

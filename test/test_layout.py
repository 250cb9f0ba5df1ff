"""The source keeps to the maps in its `lib.rs` files, and to the fences that they name."""

import re

import pytest

from harness.engine import ROOT


def sources(folder):
    return {path.relative_to(ROOT / folder): path.read_text() for path in (ROOT / folder).rglob("*.rs")}


@pytest.mark.parametrize("folder", ["src", "core/src"])
def test_a_module_imports_only_from_lower_rows(folder):
    files = sources(folder)
    table = re.findall(r"^//! \| (`.*?) \|", (ROOT / folder / "lib.rs").read_text(), re.MULTILINE)
    row_of = {name: row for row, names in enumerate(table) for name in re.findall(r"`(\w+)`", names)}
    upwards = set()
    for path, text in files.items():
        if (module := path.parts[0].removesuffix(".rs")) != "lib":
            imported = re.findall(r"\w+", " ".join(re.findall(r"(?<![$\w])crate::(\{[^}]*|\w+)", text)))
            upwards |= {(module, other) for other in imported if row_of.get(other, len(table)) <= row_of[module]}
    assert {(module, other) for module, other in upwards if module != other} == set()


@pytest.mark.parametrize(
    ("pattern", "home"),
    [
        (r"\bunsafe\b", "host"),
        (r"\bmessage\.(contains|starts_with|split_once)\(\"", "symptom.rs"),
        (
            r"inserted_into_table|deleted_from_table|inlined_insert:|inline_flush|merge_adjacent:",
            "ducklake/changes_made.rs",
        ),
    ],
)
def test_one_place_has_it(pattern, home):
    code = {
        path: re.sub(r"//.*", "", text.split("#[cfg(test)]\nmod tests")[0]) for path, text in sources("src").items()
    }
    found = [str(path) for path, text in code.items() if re.search(pattern, text)]
    assert [
        path for path in found if not path.startswith(home) and not path.endswith(("tests.rs", "contract.rs"))
    ] == []

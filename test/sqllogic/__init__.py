"""Runs files in DuckDB's sqllogictest dialect as pytest tests: one for each catalog that a file applies to."""

import re

import pytest

from harness import CATALOGS
from sqllogic.parser import Failure, parse
from sqllogic.runner import Runner

NAMES_A_CATALOG = re.compile(r"\$\{(CATALOG|CATALOG_TYPE|OPEN|ATTACH)\}")


class File(pytest.Module):
    """Poses as a module with one test function, so that fixtures and marks work as they do everywhere."""

    def _getobj(self):
        text = self.path.read_text()
        listed = re.search(r"^# catalogs:(.*)$", text, re.MULTILINE)
        kinds = listed[1].split() if listed else CATALOGS if NAMES_A_CATALOG.search(text) else ["duckdb"]
        if not kinds or not set(kinds) <= set(CATALOGS):
            raise self.CollectError(f"`# catalogs:` takes some of {', '.join(CATALOGS)}")

        @pytest.mark.catalogs(*kinds)
        def test(lake, request):
            try:
                run(text, lake, request.getfixturevalue("s3") if "${S3" in text else None)
            except Failure as failure:
                raise pytest.fail.Exception(f"{self.path}:{failure}", pytrace=False) from None

        module = type(pytest)(self.path.stem)
        module.test = test
        return module


def run(text, lake, s3=None):
    variables = {
        "CATALOG": lake.catalog,
        "CATALOG_TYPE": lake.kind,
        "DATA_PATH": lake.data_path,
        "TEST_DIR": str(lake.folder),
        "OPEN": f"catalog => '{lake.catalog}', data_path => '{lake.data_path}'",
        "ATTACH": lake.attach_sql(),
    }
    with Runner(variables, s3, lake.settings) as runner:
        runner.run(parse(text))
    if not runner.checked:
        raise Failure(1, "the file tests nothing")

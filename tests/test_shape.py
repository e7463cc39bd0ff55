"""What keeps the layers apart, beyond what import-linter can see."""

import ast
import re

import pytest

from tests.helpers import ROOT

PACKAGE = ROOT / "streamcluster"


def files_in(*folders):
    found = [path for folder in folders for path in (PACKAGE / folder).rglob("*.py")]
    assert found
    return found


@pytest.mark.parametrize(
    ("words", "folders"),
    [
        (
            r"\b(pack|[Pp]anel|COST|MASS|COUNT|TIES)\b",
            ("algorithms", "engine", "estimators", "fitting", "jobs", "layouts", "preparation"),
        ),
        (r"(?i)budget|client|cach(?!ed_property)", ("algorithms",)),
        (r"\bhasattr\(", ("algorithms", "fitting", "jobs", "layouts", "preparation")),
    ],
)
def test_words_stay_in_their_layer(words, folders):
    assert [path.name for path in files_in(*folders) if re.search(words, path.read_text())] == []


def test_jobs_assign_only_to_their_own_objects():
    for path in files_in("jobs"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                assert ast.unparse(node.value) == "self", f"{path.name}:{node.lineno}"


def test_private_names_stay_in_their_module():
    imported = [
        f"{path.name}: {alias.name}"
        for path in files_in(".")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("streamcluster")
        for alias in node.names
        if re.match(r"_[^_]", alias.name)
    ]
    assert imported == []

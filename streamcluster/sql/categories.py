"""A category's codes in SQL.

What LOWER does beyond ASCII depends on the database, so the query folds those letters itself.
It lists the spellings of each level, and `Features.code_of` says what they mean.
"""

import re
import unicodedata
from contextlib import suppress

import pyarrow as pa

from streamcluster.features.encoding import UNSEEN, Feature, Features, level_key
from streamcluster.features.text import CATEGORY_GAPS, TRUTHS
from streamcluster.features.values import gaps_in
from streamcluster.sql.query import Query, name, text
from streamcluster.sql.reading import listed, trimmed

_PADDED = 6  # digits that a code may be filled up to with zeros, as postcodes are


def _spellings(value: str) -> list[str]:
    """How else a table or a database may write it."""
    key = level_key(value)
    found = [value, key, key.replace("ss", "ß"), value.upper()]
    found += [unicodedata.normalize("NFD", own) for own in found]
    if key.isdecimal():
        bare = key.lstrip("0") or "0"
        found += [f"{bare}.0", *(bare.zfill(n) for n in range(max(_PADDED, len(key)) + 1))]
    return found


def _once_typed(value: str) -> list[str]:
    """How a database that gave the column a type would print it."""
    found = [re.sub(r"(:\d\d)\.0+$", r"\1", value), re.sub(r"^(\d\d:\d\d)$", r"\1:00", value)]
    with suppress(ValueError):
        found += [repr(float(value)), repr(float(value)).removesuffix(".0")]
    return found


def _folded(letter: str) -> str:
    key = level_key(letter)
    return key if len(key) == 1 else letter.lower()[0]


def codes(query: Query, features: Features, feature: Feature) -> tuple[str, str]:
    """Each row's level from 1, or one more for any other value; and whether it is a gap."""
    known = [*feature.levels, *features.missing_values, *sorted(CATEGORY_GAPS), *TRUTHS]
    spelt = dict.fromkeys([*known, *(own for value in known for own in _spellings(value))])
    code_of = {value: features.code_of(feature.name, value) for value in spelt}
    for value in (*feature.levels, *features.missing_values):
        for own in _once_typed(value):
            if code_of.setdefault(own, features.code_of(feature.name, own)) == UNSEEN:
                code_of[own] = code_of[value]

    letters = sorted({letter for letter in "".join(code_of) if not letter.isascii()})
    folding = {own: _folded(own) for own in letters if _folded(own) != own}
    table, keys = str.maketrans(folding), dict[str, int]()
    for value, code in code_of.items():
        if code >= 0 and "\0" not in value:
            keys.setdefault(value.translate(table).lower(), code + 1)
    column = f"COALESCE({trimmed(name(feature.name))}, '')"
    if folding:
        column = f"TRANSLATE({column}, {text(''.join(folding))}, {text(''.join(folding.values()))})"
    key = query.let(f"LOWER({column})")
    cases = " ".join(f"WHEN {text(own)} THEN {code}" for own, code in keys.items())
    values = pa.array(list(code_of))
    gaps = values.filter(gaps_in(values, features.missing_values)).to_pylist()
    is_gap = f"{key} IN {listed([own.translate(table).lower() for own in gaps])}"
    return query.let(f"CASE {key} {cases} ELSE {feature.width + 1} END"), is_gap

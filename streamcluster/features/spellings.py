"""How a column of text spells its numbers or dates, judged from its tally."""

import re

from streamcluster.errors import InputError
from streamcluster.features import text
from streamcluster.features.tallies import MOST_LEVELS, Tally
from streamcluster.sources.tables.base import Table
from streamcluster.table_options import TableOptions

_SLIPS = 0.005  # the share of odd values up to which they are mistakes, and not codes
_SETTINGS = {
    "number": "decimal (--decimal) to '.' or ','",
    "date": "date_order (--date-order) to dmy or mdy",
}
_LETTERED = re.compile(r"[A-Z]{1,2}[-_]?\d{5,}|\d{5,}[A-Z]{1,2}")
_CODE = re.compile(r"[A-Za-z]+[-_]?\d{3,}\w*|\d{3,}[A-Za-z]+")


def spelling_of(
    name: str,
    tallies: dict[str, Tally],
    table: Table,
    options: TableOptions,
    kind: str | None,
    usual: str | None,
) -> list[str]:
    """The spellings that read a text column alike; none if it holds neither numbers nor dates.

    `kind` is what it must hold, if that is known, and `usual` how it was spelt before.
    """
    tally = tallies[name]
    numbers = [options.decimal] if options.decimal else text.NUMBER_SPELLINGS
    dates = [options.date_order] if options.date_order else text.DATE_SPELLINGS
    allowed = {"number": numbers, "date": dates, None: (*numbers, *dates)}[kind]
    best = min(allowed, key=tally.misfits.__getitem__)
    topic, pair = ("number", numbers) if best in numbers else ("date", dates)
    if kind is None and topic == "number" and tally.padded > _SLIPS * tally.present:
        return []  # postcodes and the like
    if tally.misfits[best]:
        _refuse_contradicted(name, tally, table, options)
        if kind is None and _holds_labels(tally, best):
            return []
        row, value = tally.examples[best]
        raise InputError(
            f"{table.locate(row)}: {value!r} in column {name!r} is not a {topic} like the others. "
            "Mend it, add it to missing_values (--missing-values), or exclude the column "
            "(--exclude)."
        )
    fitting = [spelling for spelling in pair if not tally.misfits[spelling]]
    if len(fitting) == 1:
        return fitting
    if topic not in tally.examples:  # both fit, and agree
        return [usual] if usual in fitting else fitting
    # They disagree. Another column may settle it.
    of_others = [[s for s in pair if not other.misfits[s]] for other in tallies.values()]
    settled = {found[0] for found in of_others if len(found) == 1}
    if len(settled) == 1:
        return list(settled)
    if usual in fitting:
        return [usual]
    row, value = tally.examples[topic]
    if topic == "number" and "," not in value and (not table.semicolons or "e" in value.lower()):
        return ["."]
    raise InputError(
        f"{table.locate(row)}: {value!r} in column {name!r} can be read in two ways. "
        f"Set {_SETTINGS[topic]}."
    )


def _holds_labels(tally: Tally, spelling: str) -> bool:
    """Whether the values that do not fit are words, grades or codes rather than mistakes."""
    share, example = tally.misfits[spelling] / tally.present, tally.examples[spelling][1]
    distinct = MOST_LEVELS if tally.levels is None else len(tally.levels)
    if distinct <= min(20, tally.present / 5) and share > 0.02:
        return True
    if share > 0.5:
        return not (len(tally.words) == 1 and distinct > 100)  # one word among numbers marks gaps
    if _CODE.fullmatch(example) and tally.misfits[spelling] > 1 and share > _SLIPS:
        return True
    # Serial numbers have one length, and now and then a letter.
    low, high = tally.low, tally.high
    serial = 1e4 <= low <= high < 1e30 and len(f"{low:.0f}") == len(f"{high:.0f}")
    return serial and bool(_LETTERED.fullmatch(example))


def _refuse_contradicted(name: str, tally: Tally, table: Table, options: TableOptions) -> None:
    for topic, chosen, pair in (
        ("number", options.decimal, text.NUMBER_SPELLINGS),
        ("date", options.date_order, text.DATE_SPELLINGS),
    ):
        if chosen and tally.misfits[chosen] and not all(map(tally.misfits.get, pair)):
            row, value = tally.examples[chosen]
            raise InputError(
                f"{table.locate(row)}: {value!r} in column {name!r} is not a {topic} spelt with "
                f"{chosen!r}. Set {_SETTINGS[topic]}, or exclude the column (--exclude)."
            )

"""A sheet of a workbook. It is written out as CSV, whose reader knows titles, units and totals."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from streamcluster.errors import InputError, reading, suggestion
from streamcluster.sources.files import TableFiles, one_file
from streamcluster.sources.tables.csv import CsvTable
from streamcluster.sources.tables.streams import Limit, Spool
from streamcluster.storage.location import Location, writing
from streamcluster.table_options import TableOptions, name_key

_EXACT = 2.0**53  # beyond this, a float's last digits mean nothing


@dataclass(frozen=True, repr=False)
class _Copy(Location):
    """Messages name the sheet that it was made from."""

    title: str

    def __repr__(self) -> str:
        return self.title


class SheetTable(CsvTable):
    def __init__(self, where: Location, options: TableOptions, limit: Limit) -> None:
        found, spool = one_file(where, "excel"), Spool()
        with reading(where, not where.is_local, partial(_failure, where)):
            content = io.BytesIO(where.read())
            book = CalamineWorkbook.from_filelike(content)
            sheet = _sheet(book, where, options)
        self._sheet, self._title = sheet.name, f"{where}, sheet {sheet.name!r}"
        file = Location.of(spool.path / "sheet.csv")
        copy = _Copy(file.fs, file.path, self._title)
        as_written = options.model_copy(update={"delimiter": ",", "encoding": "utf-8"})
        try:
            with writing(file), open(file.path, "w", encoding="utf-8", newline="") as text:
                csv.writer(text).writerows(_lines(sheet, options))
            del sheet
            super().__init__(
                TableFiles([copy], copy.path, [copy], "csv", None, []), as_written, limit
            )
        finally:
            spool.close()
        self.found = found

    def provenance(self) -> dict[str, Any]:
        return self.found.provenance() | {"sheet": self._sheet}

    def verify(self) -> None:
        """The workbook was read in one request, so a later change cannot mix with it."""


def _failure(where: Location, error: Exception) -> str:
    if "detect file format" not in str(error):
        return f"{where} cannot be read: {error}"
    return (
        f"{where} cannot be read: it is damaged, or is text or HTML under a workbook's name. "
        "Save it again as .xlsx or .csv."
    )


def _sheet(book: Any, where: Location, options: TableOptions) -> Any:
    """The one that is named, or else the only one that holds a table."""
    load = partial(book.get_sheet_by_name, load_merged_cells=False)
    sheets = [own for own in book.sheets_metadata if own.typ == SheetTypeEnum.WorkSheet]
    if options.sheet is not None:
        for own in sheets:
            if name_key(own.name) == name_key(options.sheet):
                return load(own.name)
        advice = suggestion(options.sheet, [own.name for own in sheets])
        raise InputError(f"{where} has no sheet {options.sheet!r}.{advice}")
    shown = (load(s.name) for s in sheets if s.visible == SheetVisibleEnum.Visible)
    filled = [sheet for sheet in shown if sheet.height > 1]
    if not filled:
        raise InputError(f"{where} is empty: no sheet has rows.")
    longest = max(filled, key=lambda sheet: sheet.height)
    tables = [sheet for sheet in filled if sheet.width > 1 or sheet is longest]  # others are notes
    if tables[1:]:
        names = ", ".join(repr(sheet.name) for sheet in tables)
        raise InputError(f"{where} has several sheets: {names}. Choose one with sheet (--sheet).")
    return tables[0]


def _lines(sheet: Any, options: TableOptions) -> Iterator[list[str]]:
    """One for each row from the sheet's first, without the columns that are only spacing."""
    if not sheet.height:
        return
    used: set[int] = set()
    for row in sheet.iter_rows():
        used.update(i for i, cell in enumerate(row) if cell != "")
        if len(used) == len(row):
            break
    columns = sorted(used)
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_text(row[i], options.decimal or ".") for i in columns]
        if number <= (options.header_row or 0):  # which counts lines
            cells = [" ".join(cell.splitlines()) for cell in cells]
        yield cells if any(cells) else []


def _text(cell: Any, decimal: str) -> str:
    if isinstance(cell, timedelta):
        cell /= timedelta(days=1)  # as the sheet stores it
    if not isinstance(cell, float):
        return str(cell)
    whole = cell.is_integer() and abs(cell) <= _EXACT
    return str(int(cell)) if whole else repr(cell).replace(".", decimal)

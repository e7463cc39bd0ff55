"""A text file's rows, with every cell as text, parsed on all cores.

The file is cut into blocks where a row seems to end. Each block shows whether it did: at the first
that leaves any doubt, one reader goes through the file from its start, and can name the line.
"""

import codecs
import io
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamcluster.errors import InputError
from streamcluster.sources.tables.base import on_all_cores
from streamcluster.sources.tables.layout import BLOCK_BYTES, Layout, check_quotes, opened
from streamcluster.storage.location import Location

# In these, the bytes of a quote and of a line break are never part of another character.
_CUTTABLE = ("utf-8", "ascii", "cp125", "iso8859")
_MOST_LINES = 1000  # at the end of a block, among which the end of a row is sought


class _BadCutError(Exception):
    """The blocks cannot be parsed apart."""


class _WholeBreaks(io.RawIOBase):
    """As UTF-8, and no read ends in CR: Arrow would drop the LF after it, even between quotes."""

    def __init__(self, stream: Any, encoding: str) -> None:
        self._stream = pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
        self._kept = b""

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        text = self._kept + self._stream.read(size - len(self._kept))
        self._kept = b"\r" if len(text) == size and text.endswith(b"\r") else b""
        return text[:-1] if self._kept else text


class _Parser:
    """The rows that pandas reads: blank lines are none, but a line of separators is one."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.ragged = layout, list[Any]()
        self.spans_lines = False  # whether some cell does
        self.short: list[int] = []  # for each line of too few separators, the parsed rows before it
        self._dropped = 0

    def _on_ragged(self, row: Any) -> str:
        delimiter = self.layout.delimiter
        if row.text.strip(f" \t{delimiter}"):
            self.ragged.append(row)
            return "error"
        self._dropped += 1
        if delimiter in row.text.strip(" "):
            self.short.append(row.number - self.layout.skipped - self._dropped)
        return "skip"

    def pieces(self, stream: Any) -> Iterator[pa.Table]:
        layout, done = self.layout, 0
        options = pa.csv.ReadOptions(
            use_threads=False,
            block_size=BLOCK_BYTES,
            skip_rows=layout.skipped,
            column_names=layout.names,
        )
        is_block = isinstance(stream, pa.BufferReader)
        if not (is_block and codecs.lookup(layout.encoding).name == "utf-8"):  # read in one piece
            stream = _WholeBreaks(stream, layout.encoding)
        parsing = pa.csv.ParseOptions(
            delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=self._on_ragged
        )
        as_text = pa.csv.ConvertOptions(
            column_types=dict.fromkeys(layout.names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        )
        with pa.csv.open_csv(stream, options, parsing, as_text) as batches:
            for batch in batches:
                piece, self.spans_lines = pa.table(batch), self.spans_lines or _spans_lines(batch)
                if due := [place - done for place in self.short if place <= done + len(batch)]:
                    del self.short[: len(due)]
                    order = np.insert(np.arange(len(batch)), due, -1)
                    piece = piece.take(pa.array(order, mask=order < 0))
                if len(layout.names) == 1:
                    piece = piece.filter(pc.invert(pc.utf8_is_space(piece[0]).fill_null(False)))
                done += len(batch)
                yield piece


def _spans_lines(batch: pa.RecordBatch) -> bool:
    texts = (column.buffers()[2] for column in batch.columns)
    return any(b"\n" in text or b"\r" in text for text in map(bytes, filter(None, texts)))


def parse(file: Location, layout: Layout) -> Iterator[pa.Table]:
    done = 0
    try:
        for piece in _in_blocks(file, layout):
            done += len(piece)
            yield piece
    except _BadCutError:
        for piece in _in_one_go(file, layout):
            yield piece[done:]
            done = max(0, done - len(piece))


def _in_blocks(file: Location, layout: Layout) -> Iterator[pa.Table]:
    if len(layout.names) == 1 or not codecs.lookup(layout.encoding).name.startswith(_CUTTABLE):
        raise _BadCutError
    spanning = False
    with opened(file) as stream:
        parsed = on_all_cores(partial(_parse_block, layout), enumerate(_blocks(stream)))
        with closing(parsed):
            for pieces, spans_lines in parsed:
                spanning |= spans_lines
                yield from pieces
    if spanning:
        check_quotes(file, layout)


def _blocks(stream: Any) -> Iterator[memoryview]:
    """Two blocks share the line break between them, as Arrow drops a leading byte order mark."""
    text = b""
    while more := stream.read(BLOCK_BYTES - len(text)):
        text += more
        if len(text) == BLOCK_BYTES:
            end = _end_of_row(text)
            yield memoryview(text)[: end + 1]
            text = text[end:]
    if text != b"\n":
        yield memoryview(text)


def _end_of_row(text: bytes) -> int:
    """The last line break after an even number of quotes; or, as quotes may be stray, the last."""
    if (last := text.rfind(b"\n")) <= 0:
        raise _BadCutError
    end, quotes = last, text.count(b'"', 0, last) if b'"' in text else 0
    for _ in range(_MOST_LINES):
        if quotes % 2 == 0:
            return end
        if (before := text.rfind(b"\n", 0, end)) <= 0:
            break
        end, quotes = before, quotes - text.count(b'"', before, end)
    return last


def _parse_block(layout: Layout, numbered: tuple[int, memoryview]) -> tuple[list[pa.Table], bool]:
    """Its rows, and whether some cell spans lines."""
    number, block = numbered
    parser = _Parser(layout._replace(skipped=0) if number else layout)
    try:
        pieces = list(filter(len, parser.pieces(pa.BufferReader(block))))
    except pa.ArrowInvalid:
        raise _BadCutError from None
    # A cut between quotes leaves a row too few cells, or else a line break at the end of its last.
    last = pieces[-1].columns[-1][-1].as_py() if pieces else None
    if parser.short or (last or "").endswith("\n"):
        raise _BadCutError
    return pieces, parser.spans_lines


def _in_one_go(file: Location, layout: Layout) -> Iterator[pa.Table]:
    parser = _Parser(layout)
    try:
        with opened(file) as stream:
            yield from parser.pieces(stream)
    except pa.ArrowInvalid as error:
        if parser.ragged or "straddl" in str(error):
            check_quotes(file, layout)
        if parser.ragged:
            row = parser.ragged[0]
            raise InputError(
                f"{file}: row {row.number} has {row.actual_columns} cells, but the header has "
                f"{row.expected_columns}: {row.text[:80]!r}. If the separator is not "
                f"{layout.delimiter!r}, set delimiter (--delimiter)."
            ) from None
        if "straddl" in str(error):
            raise InputError(f"{file} has a row of over 2 MB. Keep it as Parquet.") from None
        if not ("Empty CSV" in str(error) or "skip initial" in str(error)):  # a header alone
            raise
    if parser.spans_lines:
        check_quotes(file, layout)

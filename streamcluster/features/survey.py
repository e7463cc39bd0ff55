"""One pass over a table: what each column holds, exactly, and a sample of the rows."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcluster.engine.memory import Budget
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.features import text
from streamcluster.features.tallies import LONG_TEXT, SPELLINGS, Tally, tallies_of
from streamcluster.features.values import gaps_in, kind_of
from streamcluster.kernels.rowwise import uniform
from streamcluster.sources.base import Chunk
from streamcluster.sources.gaps import Gaps
from streamcluster.sources.tables.base import (
    ARRAY_BYTES,
    PART_BYTES,
    Table,
    decoded_bytes,
    value_type,
)

_LONG_ROWS = 5000  # of longer text that are sampled: enough for the mean of written vectors
_SAMPLE_BYTES = 128 << 20  # holds the usual sample, 5 million cells, even as text of 17 digits
_DRAWN_BYTES = 48 << 20  # of text in the whole rows that are kept, which holds numbers as text
_DRAWN_SHARE = 0.1  # of a table; a sample of more spares too little to be worth keeping whole
_VECTOR_COPIES = 4  # that finding the mean of the sample's vectors makes
_TEXT_COPIES = 6  # that counting a column of text makes


class Drawn(NamedTuple):
    """Whole rows at random, which are the same for any chunking. A job may be fitted to them."""

    records: pa.Table
    text_bytes: int

    @staticmethod
    def of(records: pa.Table) -> Drawn:
        texts = (c for c in records.columns if text.is_text(c.type) or text.is_binary(c.type))
        return Drawn(records, sum(pc.sum(pc.binary_length(c)).as_py() or 0 for c in texts))

    def merged(self, later: Drawn) -> Drawn | None:
        nbytes = self.text_bytes + later.text_bytes
        if nbytes > _DRAWN_BYTES:
            return None
        return Drawn(_joined(self.records, later.records), nbytes)


def _joined(first: pa.Table, later: pa.Table) -> pa.Table:
    both = pa.concat_tables([first, later], promote_options="permissive")
    pieces = sum(column.num_chunks for column in both.columns)
    if pieces > 4 * both.num_columns and 8 * ARRAY_BYTES * pieces > both.get_total_buffer_size():
        return both.combine_chunks()  # pieces so short cost more than their values
    return both


class Survey(NamedTuple):
    """Of the rows that are not left out."""

    n_rows: int
    tallies: dict[str, Tally]
    sample: pa.Table
    drawn: Drawn | None = None

    def merged(self, later: Survey) -> Survey:
        tallies = {name: tally + later.tallies[name] for name, tally in self.tallies.items()}
        sample = _joined(self.sample, later.sample)
        drawn = self.drawn and later.drawn and self.drawn.merged(later.drawn)
        return Survey(self.n_rows + later.n_rows, tallies, sample, drawn)


def may_leave_out(gaps: Gaps, tallies: list[Tally], n_rows: int) -> bool:
    """False if the counts alone show that every row stays."""
    with_gaps = sum(tally.present < n_rows for tally in tallies)
    return gaps.left_out(np.array([with_gaps]), len(tallies)) is not None


class _Rates(NamedTuple):
    """What the sample takes, for each row of the table."""

    rows: float
    long_rows: float
    nbytes: float


def _survey_chunk(
    categories: set[str], missing: list[str], gaps: Gaps, rates: _Rates, limit: int, chunk: Chunk
) -> Survey:
    records, kept = chunk.records, np.arange(len(chunk.X))
    nbytes = decoded_bytes(records) if len(kept) == 1 else 0  # a large row is a part by itself
    if _TEXT_COPIES * (nbytes - PART_BYTES) > limit:
        raise InputError(
            f"Row {chunk.start} of the table holds {nbytes >> 20} MiB and takes "
            f"{_TEXT_COPIES * nbytes >> 20} MiB to examine, but memory_limit is {limit >> 20} MiB. "
            "Raise it, or exclude the column with the large cell (--exclude)."
        )
    for i, column in enumerate(records.schema):
        if pa.types.is_binary_view(column.type):
            records = records.set_column(i, column.name, records[i].cast(pa.large_binary()))
        # Arrow cannot take rows of every type.
        if kind_of(column.type) == "other" and column.name not in categories:
            blank = pa.array(np.ones(len(kept), bool), mask=gaps_in(records[i], []))
            records = records.set_column(i, column.name, blank)
    tallies = tallies_of(records, categories, missing)
    draws = uniform(0, chunk.start, len(kept))
    if may_leave_out(gaps, list(tallies.values()), len(kept)):
        counts = np.sum([gaps_in(column, missing) for column in records.columns], axis=0)
        if (left_out := gaps.left_out(counts, len(tallies))) is not None:
            kept = np.flatnonzero(left_out == 0)
            records, draws = records.take(kept), draws[kept]
            tallies = tallies_of(records, categories, missing)
    for tally in tallies.values():
        tally.examples = {
            topic: (chunk.start + int(kept[row]), value)
            for topic, (row, value) in tally.examples.items()
        }
    picked = np.flatnonzero(draws < rates.rows)
    records, drawn = records.take(picked), None
    if 0 < rates.rows <= _DRAWN_SHARE and all(t.kind != "vector" for t in tallies.values()):
        drawn = Drawn.of(records := plain(records))
    sample = _sampled(records, tallies, draws[picked], rates, missing)
    return Survey(len(kept), tallies, sample, drawn)


def _only_counted(tally: Tally, missing: list[str]) -> bool:
    """Whether text can only become a category, or be dropped, so that it needs no sample."""
    words = all(map(tally.misfits.get, SPELLINGS)) and not tally.lists
    return tally.kind == "category" or (words and not tally.is_truth(missing))


def _sampled(
    records: pa.Table,
    tallies: dict[str, Tally],
    draws: np.ndarray,
    rates: _Rates,
    missing: list[str],
) -> pa.Table:
    """What deciding needs of some `plain` rows; those with the lowest draws if they are large."""
    columns, nbytes = {}, 0
    for (name, tally), whole in zip(tallies.items(), records.columns, strict=True):
        kind = value_type(whole.type)
        if text.is_text(kind) and _only_counted(tally, missing):
            columns[name] = pa.nulls(len(draws), kind)
            continue
        column = whole.cast(kind)
        if text.is_text(kind):
            spared = pc.and_(
                pc.greater(pc.binary_length(column), LONG_TEXT), draws >= rates.long_rows
            )
            column = pc.if_else(spared, None, column) if pc.any(spared).as_py() else column
        columns[name] = column
        nbytes += column.nbytes * (_VECTOR_COPIES if tally.kind == "vector" or tally.lists else 1)
    sample = pa.table(columns)
    rate = rates.nbytes * len(draws) / (nbytes or 1)
    return sample.filter(draws < rate) if nbytes and rate < min(1, rates.rows) else sample


def plain(records: pa.Table) -> pa.Table:
    """Without dictionaries, which differ from chunk to chunk."""
    return records.cast(pa.schema([(f.name, value_type(f.type)) for f in records.schema]))


def survey(
    table: Table,
    budget: Budget,
    categories: set[str],
    missing: list[str],
    gaps: Gaps,
    sample_rows: int,
) -> Survey:
    rates = _Rates(*(size / table.n_rows for size in (sample_rows, _LONG_ROWS, _SAMPLE_BYTES)))
    function = partial(_survey_chunk, categories, missing, gaps, rates, budget.limit)
    return Rows(table, budget, cache=False).reduce(function, Survey.merged)

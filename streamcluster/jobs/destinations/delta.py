"""A Delta table, of which each run is one commit."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streamcluster.errors import InputError, StorageError, redact, require
from streamcluster.jobs.destinations.base import DESCRIPTION, MARK, Destination
from streamcluster.storage.databases import database_at
from streamcluster.storage.location import Location

_RUN = "streamcluster_run"  # in a commit's metadata


@dataclass(frozen=True)
class DeltaTable(Destination):
    where: Location

    def __str__(self) -> str:
        return str(self.where)

    def settings(self) -> dict[str, str]:
        return {"write_to": str(self.where)}

    def is_read_by(self, source: Any, query: str | None) -> bool:
        if not isinstance(source, str | os.PathLike | Location) or database_at(source):
            return False
        own, other = (
            f"{place.real_path.rstrip('/')}/" for place in (self.where, Location.of(source))
        )
        return own.startswith(other) or other.startswith(own)

    def check(self) -> None:
        self._table()

    def run(self) -> str | None:
        if (table := self._table()) is None:
            return None
        with self._errors():  # from the rows, as the log forgets old commits
            batches = pa.RecordBatchReader.from_stream(table.scan(columns=["run"]))
            return next((batch["run"][0].as_py() for batch in batches if len(batch)), None)

    def holds(self, run: str, n_rows: int) -> bool:
        table = self._table()
        with self._errors():
            return table is not None and next(iter(table.history(1))).get(_RUN) == run

    def replace(self, run: str, rows: pa.RecordBatchReader, n_rows: int) -> None:
        table = self._table()
        import deltalake

        with self._errors():
            # An empty table first, so that files which a kill leaves are in a folder of ours.
            table = table or deltalake.DeltaTable.create(
                self._uri, rows.schema, description=DESCRIPTION, storage_options=self._options
            )
            deltalake.write_deltalake(
                table,
                rows,
                mode="overwrite",
                schema_mode="overwrite",
                commit_properties=deltalake.CommitProperties(custom_metadata={_RUN: run}),
            )

    @property
    def _uri(self) -> str:
        where = self.where
        return where.path if where.is_local else where.fs.unstrip_protocol(where.path)

    @property
    def _options(self) -> dict[str, str]:
        from streamcluster.sources.tables.delta import storage_options

        return storage_options(self.where)

    def _table(self) -> Any:
        """None if the place is free. Anything there that is not our table is refused."""
        require("delta", self, "deltalake", doing="Writing")
        import deltalake

        if self.where.exists() and not self.where.is_folder():
            raise self.not_ours()
        names = self.where.names()
        with self._errors():
            if "_delta_log" in names and deltalake.DeltaTable.is_deltatable(
                self._uri, self._options
            ):
                table = deltalake.DeltaTable(self._uri, storage_options=self._options)
                if (table.metadata().description or "").startswith(MARK):
                    return table
            elif set(names) <= {"_delta_log"}:
                return None
        raise self.not_ours()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except InputError, StorageError, MemoryError:
            raise
        except Exception as error:  # the library raises plain exceptions too
            raise StorageError(redact(f"Cannot write {self}: {error}")) from None

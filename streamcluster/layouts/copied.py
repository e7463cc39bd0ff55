"""The columns of a table that go with each row into a job's results."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcluster.sources.tables.base import value_type


class Copied(NamedTuple):
    id: str | None
    carried: tuple[str, ...]

    def of(self, records: pa.Table, which: np.ndarray | None = None) -> pa.Table:
        """The id comes first. Dictionaries are written out, as each part has its own."""
        names = [self.id, *self.carried] if self.id else list(self.carried)
        own = records.select(names) if which is None else records.select(names).take(which)
        return pa.table([column.cast(value_type(column.type)) for column in own.columns], names)

    def texts(self, copied: pa.Table, most: int) -> dict[str, list[str]]:
        """The first characters in each carried column that people can read."""
        found = {}
        for name in self.carried:
            if copied[name].type in (pa.string(), pa.large_string()):
                found[name] = (
                    pc.utf8_slice_codeunits(copied[name], 0, most).fill_null("").to_pylist()
                )
        return found

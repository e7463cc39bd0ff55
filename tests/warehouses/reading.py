import pyarrow as pa

from streamcluster.sources.opening import open_source
from streamcluster.sources.tables.base import value_type


def rows_of(source):
    """All that a table gives, chunk by chunk."""
    parts = [part.records for i in range(source.n_chunks) for part in source.parts(i, {})]
    plain = pa.schema((own.name, value_type(own.type)) for own in parts[0].schema)
    return pa.concat_tables(part.cast(plain) for part in parts)


def read(X, **table):
    return rows_of(open_source(X, table=table))

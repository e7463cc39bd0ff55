"""How long a model's query takes in DuckDB, and in PostgreSQL when it compiles all that it can.

python -m benchmarks.score_sql postgresql://user@host/scratch [COLUMNS SEGMENTS ROWS]
"""

import sys
import time

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
from adbc_driver_postgresql import dbapi

from streamcluster import KMeans

# What the default settings do to any query on a large table.
COMPILED = [f"SET jit{step}_above_cost = 0" for step in ("", "_inline", "_optimize")]


def main(url, d=100, k=100, n=5000):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(n, d))).add_prefix("x")
    model = KMeans(k, random_state=0, table={}).fit(frame[: 10 * k])
    table, expected = pa.table(frame), np.asarray(model.predict(frame))

    def timed(title, cursor, query, clock=time.perf_counter):
        began = clock()
        found = dict(cursor.execute(query).fetchall())
        seconds, agreeing = clock() - began, expected == [found[i] for i in range(n)]
        print(f"{title}: {seconds:.1f} s, {agreeing.mean():.2%} agree", flush=True)

    with duckdb.connect() as connection:
        connection.register("input", table)
        timed("DuckDB", connection, model.to_sql(), time.process_time)
        timed("DuckDB, its own dialect", connection, model.to_sql("duckdb"), time.process_time)
    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("input", table, temporary=True)
        for title, settings in (
            ("plain", ["SET jit = off"]),
            ("compiled", ["RESET jit", *COMPILED]),
        ):
            for setting in settings:
                cursor.execute(setting)
            timed(f"PostgreSQL, {title}", cursor, model.to_sql())


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))

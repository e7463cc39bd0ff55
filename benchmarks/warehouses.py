"""One job on the same rows as Parquet, Delta, Iceberg and a DuckDB query.

python -m benchmarks.warehouses [ROWS]
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor


def write(folder, n_rows):
    import duckdb
    import pyarrow as pa
    import pyarrow.parquet as pq
    from deltalake import write_deltalake
    from pyiceberg.catalog.sql import SqlCatalog

    from tests.customers import customers

    rows = pa.table(customers(n_rows)[0])
    pq.write_table(rows, f"{folder}/plain.parquet")
    write_deltalake(f"{folder}/delta", rows)
    catalog = SqlCatalog("lake", uri="sqlite://", warehouse=folder)
    catalog.create_namespace("iceberg")
    catalog.create_table("iceberg.t", rows.schema).append(rows)
    with duckdb.connect(f"{folder}/shop.duckdb") as connection:
        connection.from_arrow(rows).create("customers")


def main(n_rows=10_000_000):
    inputs = {
        "Parquet": ["plain.parquet"],
        "Delta": ["delta"],
        "Iceberg": ["iceberg/t"],
        "DuckDB": ["shop.duckdb", "--query", "FROM customers"],
    }
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's
            pool.submit(write, folder, n_rows).result()
        for name, given in inputs.items():
            job = ["fit", *given, "-k", "4", "--id", "customer_id", "-o", name]
            command = [sys.executable, "-m", "streamcluster", *job, "--memory-limit", "256MB"]
            began = time.perf_counter()
            child = subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
            _, status, used = os.wait4(child.pid, 0)
            assert status == 0, name
            wall, cpu = time.perf_counter() - began, used.ru_utime + used.ru_stime
            print(f"{name}: {wall:.1f} s, {cpu:.1f} s of CPU, {used.ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

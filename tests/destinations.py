"""A table to write to, in each kind of warehouse."""

import deltalake
import duckdb
import pyarrow as pa


class InPostgres:
    def __init__(self, server):
        self.server, self.execute, self.ask = server, server.execute, server.read
        self.settings = {"write_to": server.url, "write_table": "segments"}

    def read(self):
        return self.ask("SELECT * FROM segments")

    def occupy(self):
        self.execute("CREATE TABLE segments AS SELECT 1 AS run")

    def empty(self):
        self.execute("DELETE FROM segments")


class InDuckDB(InPostgres):
    def __init__(self, folder):
        self.file = folder / "warehouse.duckdb"
        self.settings = {"write_to": self.file, "write_table": "segments"}

    def execute(self, *statements):
        with duckdb.connect(self.file) as connection:
            connection.execute(";".join(statements))

    def ask(self, query):
        with duckdb.connect(self.file) as connection:
            return pa.table(connection.sql(query))


class InDelta:
    def __init__(self, folder):
        self.folder = folder / "segments"
        self.settings = {"write_to": self.folder}

    def read(self):
        return pa.table(deltalake.DeltaTable(self.folder).scan())

    def occupy(self):
        deltalake.write_deltalake(self.folder, pa.table({"run": [1]}))

    def empty(self):
        deltalake.DeltaTable(self.folder).delete()

"""A real PostgreSQL on loopback. Each test process starts its own, when a test first asks."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

PASSWORD = "tr0ub4dor-Xq7"


@dataclass(frozen=True)
class Postgres:
    port: int
    database: str = "postgres"
    user: str = "analyst"
    password: str = PASSWORD

    @property
    def url(self):
        return f"postgresql://{self.user}:{self.password}@127.0.0.1:{self.port}/{self.database}"

    def connect(self, autocommit=True):
        from adbc_driver_postgresql import dbapi

        return dbapi.connect(self.url, autocommit=autocommit)

    def execute(self, *statements):
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.adbc_statement.set_sql_query(statement)
                cursor.adbc_statement.execute_update()

    def read(self, query):
        """The result as an Arrow table."""
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(query)
            return cursor.fetch_arrow_table()

    def load(self, name, table, mode="replace"):
        """Store an Arrow table."""
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.adbc_ingest(name, table, mode=mode)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@pytest.fixture(scope="session")
def postgres_server():
    found = [*glob.glob("/usr/lib/postgresql/*/bin/initdb"), shutil.which("initdb")]
    if not found[0]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed.")
    programs, server = Path(found[0]).resolve().parent, Postgres(free_port())
    owner = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:  # pytest's are private

        def run(program, *args):
            command = [programs / program, "-D", "data", *args]
            subprocess.run(command, cwd=folder, user=owner, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        if owner:
            shutil.chown(folder, owner)
        login = ["-U", server.user, "--pwfile=password", "--auth=scram-sha-256"]
        run("initdb", *login, "--no-sync", "--encoding=UTF8", "--locale=C")
        options = f"-h 127.0.0.1 -p {server.port} -k '' -F"
        run("pg_ctl", "start", "--wait", "-l", "log", "-o", options)
        yield server
        run("pg_ctl", "stop", "--wait", "-m", "immediate")


@pytest.fixture
def postgres(postgres_server):
    """An empty database of this test's own."""
    name = f"test_{uuid.uuid4().hex}"
    postgres_server.execute(f"CREATE DATABASE {name}")
    return replace(postgres_server, database=name)

"""A PostgreSQL cluster of the tests' own, on loopback."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psycopg
import pytest

from rl_gate.service.store import database, postgres
from service.conftest import no_failure_outlives_its_test, run, server  # noqa: F401 - on this `new_address`
from support.server import reserved_port

# As in support.server. The tests of a frozen database start a process, which has the real limits.
mock.patch.object(postgres._Connection, "silent_seconds", 120).start()
mock.patch.multiple(database, _CONNECT_SECONDS=120, _POOL_SECONDS=120).start()


class Cluster:
    def __init__(self, folder, port):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
        initdb = debian[-1] if debian else shutil.which("initdb")
        assert initdb, "PostgreSQL's initdb was not found. Install it: apt-get install postgresql"
        self._programs, self._folder, self._port = Path(initdb).resolve().parent, Path(folder), port
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(folder, self._user)
        password = secrets.token_hex(8)
        self.url = f"postgresql://gate:{password}@127.0.0.1:{port}"
        (self._folder / "password").write_text(password)
        self._run("initdb", "--username=gate", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "-EUTF8")

    def start(self):
        # The server has to turn synchronous commits back on for itself.
        settings = f"-h 127.0.0.1 -p {self._port} -k '' -c synchronous_commit=off"
        self._run("pg_ctl", "start", "--wait", "--log=log", f"--options={settings}")

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    @contextmanager
    def frozen(self):
        """Its processes keep their sockets open, and answer nothing."""
        with psycopg.connect(f"{self.url}/postgres") as connection:
            processes = [pid for (pid,) in connection.execute("SELECT pid FROM pg_stat_activity")]
        processes.insert(0, int((self._folder / "data/postmaster.pid").read_text().split()[0]))

        def send(number):
            for pid in processes:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

        send(signal.SIGSTOP)
        try:
            yield
        finally:
            send(signal.SIGCONT)

    def new_database(self):
        name = f"gate_{secrets.token_hex(4)}"
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata=data", *arguments]
        done = subprocess.run(command, cwd=self._folder, user=self._user, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.fixture(scope="session")
def cluster():
    # Not under tmp_path, which another user cannot enter.
    with tempfile.TemporaryDirectory(prefix="rl-gate-postgres-") as folder, reserved_port() as port:
        cluster = Cluster(folder, port)
        cluster.start()
        try:
            yield cluster
        finally:
            cluster.crash()


@pytest.fixture(scope="session")
def new_address(cluster):
    return cluster.new_database

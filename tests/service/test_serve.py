import socket

import pytest

from support.command import rl_gate
from support.runs import Run


def test_sqlite_syncs_each_commit(server):
    with server.database.engine.connect() as connection:
        settings = [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("journal_mode", "synchronous")]
    assert settings == ["wal", 2]


def test_a_taken_port_is_bad_usage(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = rl_gate("serve", "--port", taken.getsockname()[1], "--database", tmp_path / "db")
    assert (done.code, "in use" in done.err) == (2, True)


@pytest.mark.parametrize("address", ["sqlite://", ":memory:", "mysql://user:secret@/x", "://", "{}/run.jsonl"])
def test_an_unusable_database_is_bad_usage(tmp_path, address):
    tape = Run().save(tmp_path / "run.jsonl")
    done = rl_gate("token", "list", "--database", address.format(tmp_path))
    assert (done.code, "--database" in done.err, "secret" in done.err) == (2, True, False)
    assert tape.read_bytes() == Run().to_bytes()

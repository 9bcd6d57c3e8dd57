"""What the server refuses under load, and that it says when to try again."""

import socket
import sqlite3
from contextlib import closing

from rl_gate.service import state
from rl_gate.service.routes import bodies
from support.answers import answered
from support.command import rl_gate
from support.server import until

LINE = b'{"event":"note"}\n'


def test_large_bodies_get_429_beyond_their_memory_and_small_ones_go_on(server, run, monkeypatch):
    head = f"POST /v1/runs/{run}.slow/events HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.token}\r\n"
    large = LINE * 300_000
    # Room for one, with some to spare for whatever else is under way, and the sender keeps it however slow the machine.
    monkeypatch.setattr(bodies, "MAX_HELD_FOR_LARGE", 2 * len(large) - 1)
    monkeypatch.setattr(bodies, "_STALLED_SECONDS", 3600)
    unpacker = bodies.Unpacker()
    monkeypatch.setattr(bodies, "unpacker_of", lambda _: unpacker)
    with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as sender:
        sender.sendall(f"{head}Content-Length: {len(large)}\r\n\r\n".encode())
        until(lambda: unpacker._held >= len(large))
        refused = server.append(run, large, "k")
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "2")
        server.add(run, LINE)
    until(lambda: not unpacker._held)
    assert server.append(run, large, "k").status_code == 200


def test_a_sender_that_stalls_gives_its_memory_back(server, run, monkeypatch):
    monkeypatch.setattr(bodies, "_STALLED_SECONDS", 0.05)
    monkeypatch.setattr(bodies, "_GLANCE_SECONDS", 0.05)
    head = f"POST /v1/runs/{run}/events HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.token}\r\n"
    with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as sender:
        sender.sendall(f"{head}Content-Length: 99\r\n\r\n".encode())
        assert sender.recv(12) == b"HTTP/1.1 408"


def test_searches_have_limits_that_other_questions_do_not_share(server, run, monkeypatch):
    server.add(run, answered(4).to_bytes())

    def answers():
        return [server.get(f"/v1/runs/{run}/samples", params=query).status_code for query in ({"grep": "okapi"}, {})]

    assert answers() == [200, 200]
    monkeypatch.setattr(state, "SEARCH_SECONDS", 0)
    assert answers() == [413, 200]
    monkeypatch.setattr(state, "SEARCHES_AT_ONCE", 0)
    assert answers() == [429, 200]


def test_another_programs_database_is_left_as_it_is(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "mlflow.db")) as connection:
        connection.execute("CREATE TABLE experiments (name TEXT)")
    before = path.read_bytes()
    done = rl_gate("token", "list", "--database", path)
    assert (done.code, "another program's" in done.err, path.read_bytes()) == (2, True, before)

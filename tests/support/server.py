"""Real servers on loopback: in a thread of the test, or as the `rl-gate serve` process."""

import os
import re
import secrets
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from unittest import mock

import httpx
import psutil
import uvicorn

from rl_gate.policy.policy import Policy
from rl_gate.service import app, state
from rl_gate.service.pages import report
from rl_gate.service.routes import bodies, declaration
from rl_gate.service.state import Service
from rl_gate.service.store.database import Database
from rl_gate.service.store.policies import Policies
from rl_gate.service.store.tokens import SCOPES, Tokens
from rl_gate.service.workers.process import Workers
from rl_gate_tape.recording import uploader
from support.command import rl_gate

# Healthy work must not have to beat a limit of a few seconds on a slow machine. A test of a limit sets it itself.
for module, limits in {
    state: ("_PROGRESS_SECONDS", "_LIST_WAITS_SECONDS", "SEARCH_SECONDS"),
    report: ("_CHECKPOINTS_SECONDS",),
    declaration: ("_HEALTH_SECONDS",),
    bodies: ("_GLANCE_SECONDS", "_DRAIN_SECONDS", "_STALLED_SECONDS"),
    uploader: ("_STALLED_SECONDS", "_CLOSE_SECONDS"),
}.items():
    mock.patch.multiple(module, **dict.fromkeys(limits, 120)).start()


class _SharedWorkers(Workers):
    """Starting one takes seconds, so all servers in a thread use the same. They end with the tests."""

    def stop(self):
        pass


_WORKERS = _SharedWorkers()


class Api:
    """A client with a token that may do everything, if `token` is given."""

    def __init__(self, url, token=None):
        self.url, self.token = url, token
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False, verify=False)
        self.get, self.post = self.http.get, self.http.post

    def append(self, run, body, key=None, **headers):
        headers |= {} if key is None else {"Idempotency-Key": key}
        return self.post(f"/v1/runs/{run}/events", content=body, headers=headers)

    def add(self, run, body):
        assert self.append(run, body).status_code == 200

    def tape(self, run, **query):
        response = self.get(f"/v1/runs/{run}/events", params=query)
        return None if response.status_code == 404 else response.raise_for_status().content

    def judge(self, run, **request):
        return self.post(f"/v1/runs/{run}/verdicts", json=request).raise_for_status().json()

    def gate(self, run, **query):
        """Also checks that `verdict` agrees."""
        status = self.get(f"/v1/runs/{run}/gate", params=query).status_code
        latest = self.get(f"/v1/runs/{run}/verdict", params=query).json()
        assert latest.get("promotable", False) == (status == 200)
        return status

    def metric(self, name):
        return float(re.search(rf"^{name} (\S+)$", self.get("/metrics").text, re.MULTILINE)[1])

    def command(self, *arguments, token=None):
        return rl_gate(*arguments, "--server", self.url, "--token", token or self.token or "")


def unique(prefix="run"):
    return f"{prefix}-{secrets.token_hex(4)}"


def open_database(address):
    database = Database(str(address))
    database.migrate()
    return database


def new_token(database, *scopes, name=None, runs=None):
    return Tokens(database).create(name or unique("token"), scopes or SCOPES, runs)


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.01)
    return result


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def essence(verdict):
    """A verdict's JSON without its time, the names of its files, and what the server adds."""
    left_out = ("created_at", "path", "file", "id", "run", "stale", "promotable", "reason", "about_other_files")
    if isinstance(verdict, dict):
        return {key: essence(value) for key, value in verdict.items() if key not in left_out}
    return [essence(each) for each in verdict] if isinstance(verdict, list) else verdict


@contextmanager
def reserved_port():
    """A port that refuses connections until a server of this test listens on it. No other test is given it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextmanager
def in_thread(application, port=0):
    """The URL at which an ASGI application is served."""
    listener = app.listen("127.0.0.1", port)
    server = uvicorn.Server(uvicorn.Config(application, log_config=None, access_log=False, ws="none"))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def serving(database, token=None, *, policy=None, policy_for=None, signing_key=None, port=0):
    by_pattern = [(pattern, Policy.model_validate(each)) for pattern, each in (policy_for or {}).items()]
    policies = Policies(Policy.model_validate(policy or {}), by_pattern)
    service = Service(database, policies, on_loopback=True, signing_key=signing_key)
    service.workers = _WORKERS
    with in_thread(app.create_app(service), port) as url:
        api = Api(url, token)
        api.database, api.service = database, service
        yield api
        api.http.close()


@contextmanager
def serve_process(*arguments, port=0, folder=None):
    """The process and its URL, once it takes connections."""
    command = [sys.executable, "-m", "rl_gate", "serve", "--port", str(port), *map(str, arguments)]
    environment = {name: value for name, value in os.environ.items() if name != "RL_GATE_DATABASE"}
    process = subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True)
    greeting = process.stderr.readline()
    # Passed on, so that a failing test shows the server's log.
    threading.Thread(target=lambda: sys.stderr.writelines(process.stderr), daemon=True).start()
    try:
        assert greeting.startswith("rl-gate is serving "), greeting
        yield process, greeting.split()[-1]
    finally:
        process.kill()
        process.wait()

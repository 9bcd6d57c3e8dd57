"""Run a script in several processes that meet on the loopback interface."""

import os
import socket
import subprocess
import sys


def run_ranks(script, *arguments, ranks=2):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": loopback}
    shared |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
    command = [sys.executable, "-P", script, *arguments]
    started = [subprocess.Popen(command, env=shared | {"RANK": it, "LOCAL_RANK": it}) for it in map(str, range(ranks))]
    try:
        assert [rank.wait(timeout=600) for rank in started] == [0] * ranks
    finally:
        for rank in started:
            rank.kill()

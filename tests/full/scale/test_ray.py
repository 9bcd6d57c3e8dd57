"""On a real Ray cluster of two nodes, on loopback."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil
import pytest

from support.large import without_paths

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}

# Even with usage statistics off, Ray's dashboard process asks cloud metadata addresses and reports home once.
# The scan does not need it, so it is not started.
CLUSTER = """
import sys
from ray._private.node import Node
from ray.cluster_utils import Cluster

Node.start_api_server = lambda *arguments, **options: None
cluster = Cluster()
cluster.add_node(num_cpus=1, include_dashboard=False, gcs_server_port=int(sys.argv[1]))
cluster.add_node(num_cpus=1)
print("ready at", cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as short_path:
        own = {"RAY_TMPDIR": short_path, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        for name, value in (LOOPBACK_ONLY | own).items():
            patch.setenv(name, value)
        command = [sys.executable, "-c", CLUSTER, str(free_port())]
        with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            process.address = next(line for line in process.stdout if line.startswith("ready at")).split()[-1]
            assert process.address.startswith("127.0.0.1:")
            yield process


def test_ranges_on_ray_give_the_verdict_of_one_process(judge, cluster, large_tape, alone):
    done = judge(large_tape.name, "--ray", cluster.address, cwd=large_tape.parent)
    assert done.returncode == 1, done.stderr
    assert without_paths(json.loads(done.stdout)) == without_paths(alone)


def test_dump_files_on_ray_give_the_verdict_of_one_process(judge, cluster, tmp_path):
    for step in range(1, 9):
        rows = [{"input": f"q{step}", "output": "a", "gts": "a", "score": n / step, "step": step} for n in range(4)]
        (tmp_path / f"{step}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    on_ray, local = (json.loads(judge(tmp_path, *flags).stdout) for flags in (["--ray", cluster.address], []))
    assert (on_ray["stats"]["samples"], without_paths(on_ray)) == (32, without_paths(local))


def scanning_workers(cluster):
    for child in cluster.children(recursive=True):
        with suppress(psutil.Error):
            if "ray::" in (title := " ".join(child.cmdline())) and "_run" in title:
                yield child


def test_a_worker_killed_in_mid_scan_changes_nothing(cluster, large_tape, alone):
    command = [sys.executable, "-m", "rl_gate", "judge", str(large_tape), "--ray", cluster.address, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as judging:
        while (worker := next(scanning_workers(cluster), None)) is None:
            assert judging.poll() is None, "the scan ended before a worker was seen at it"
            time.sleep(0.005)
        worker.kill()
        assert without_paths(json.loads(judging.communicate(timeout=300)[0])) == without_paths(alone)


def test_an_address_that_does_not_answer_is_bad_usage(judge, large_tape):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        done = judge(large_tape, "--ray", f"127.0.0.1:{unlistening.getsockname()[1]}", env=os.environ | LOOPBACK_ONLY)
    assert (done.returncode, "Check the address" in done.stderr, "Traceback" in done.stderr) == (2, True, False)

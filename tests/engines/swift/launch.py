"""Run scenarios.py with ms-swift's interpreter, offline. As a script, it makes the kept tapes again."""

import gzip
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

KEPT = ("two_processes", "two_turns", "reward_model", "lisa_rate_zero")
TAPES = Path(__file__).with_name("tapes")
OFFLINE = {"USE_HF": "1", "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def launch(python, folder, *scenarios, code=0, **environment):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    own = {"HOME": str(folder), "HF_HOME": str(folder / "cache"), "OMP_NUM_THREADS": "1"}
    own |= {"MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    log = folder / f"{scenarios[0]}.log"
    with log.open("w") as output:
        command = [python, Path(__file__).with_name("scenarios.py"), *scenarios]
        trainer = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | OFFLINE | own | environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            trainer.wait(600)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(trainer.pid, signal.SIGKILL)
    assert trainer.returncode == code, log.read_text()[-5000:]
    return folder


if __name__ == "__main__":
    os.environ["SAVE_STRATEGY"] = "no"  # A checkpoint would put this machine's path on the tape.
    with tempfile.TemporaryDirectory() as name:
        made = launch(Path(sys.argv[1]).absolute(), Path(name), *KEPT)
        TAPES.mkdir(exist_ok=True)
        for scenario in KEPT:
            tape = (made / scenario / "run.jsonl").read_bytes()
            (TAPES / f"{scenario}.jsonl.gz").write_bytes(gzip.compress(tape, mtime=0))

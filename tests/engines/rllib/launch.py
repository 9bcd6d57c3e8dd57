"""Run scenarios.py with RLlib's interpreter, on loopback. As a script, it makes the kept tapes again."""

import gzip
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

# The scenarios whose tapes are kept, each with the checks that must block it.
KEPT = {
    "parallel_evals": set(),
    "dqn": set(),
    "sac": set(),
    "two_agents": set(),
    "runner_restarts": {"rewards-numeric"},
    "dqn_rate_zero": {"policy-updated", "updates-applied"},
    "sac_actor_rate_zero": {"updates-applied"},
}
TAPES = Path(__file__).with_name("tapes")


def launch(python, folder, *scenarios, code=0, **environment):
    log = folder / f"{scenarios[0]}.log"
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, log.open("w") as output:
        own = {
            "HOME": scratch,
            "RAY_TMPDIR": scratch,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
        }
        own |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", "OMP_NUM_THREADS": "1"}
        command = [python, Path(__file__).with_name("scenarios.py"), *scenarios]
        trainer = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | own | environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            trainer.wait(900)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(trainer.pid, signal.SIGKILL)  # What a killed driver leaves of its Ray.
    assert trainer.returncode == code, log.read_text()[-5000:]
    return folder


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        made = launch(Path(sys.argv[1]).absolute(), Path(name), *KEPT)
        TAPES.mkdir(exist_ok=True)
        for scenario in KEPT:
            tape = (made / scenario / "run.jsonl").read_bytes()
            (TAPES / f"{scenario}.jsonl.gz").write_bytes(gzip.compress(tape, mtime=0))

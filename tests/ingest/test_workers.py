import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st

from rl_gate.ingest.workers import Workers
from support.runs import Run

# In a process of its own, so that the workers are forked with the task that kills them.
JUDGE = """
import os, signal
from rl_gate import cli
from rl_gate.ingest.tasks import StreamTask

StreamTask.run = lambda task: os.kill(os.getpid(), signal.SIGKILL)
cli.main()
"""


def test_a_killed_worker_gives_a_cause_and_a_remedy(tmp_path):
    tapes = [Run().save(tmp_path / name) for name in ("a.jsonl", "b.jsonl")]
    done = subprocess.run([sys.executable, "-c", JUDGE, "judge", *tapes, "--jobs", "2"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "was killed, perhaps for lack of memory" in done.stderr
    assert "--jobs 1" in done.stderr


@given(st.integers(1, 5000), st.integers(1, 50), st.integers(1, 8))
def test_ranges_cover_a_file_in_whole_units_and_leave_no_worker_idle(size, unit, jobs):
    starts, ends = zip(*Workers(jobs).ranges(size, unit), strict=True)
    assert (*starts, size) == (0, *ends)
    assert all(start % unit == 0 for start in starts)
    assert len(starts) >= min(jobs, size // unit)
    assert size - starts[-1] <= unit


def test_ranges_are_longer_only_while_much_is_left_and_never_on_a_cluster():
    assert [end - start for start, end in Workers(2).ranges(12, 1)] == [2, 2, 2, 1, 1, 1, 1, 1, 1]
    assert len(list(Workers(ray="auto").ranges(20, 1))) == 20

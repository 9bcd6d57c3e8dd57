import gzip

from hypothesis import given
from hypothesis import strategies as st

import rl_gate
from rl_gate_tape import Recorder, framing
from support.sealed import train


@given(st.lists(st.sampled_from([b"\n", b"\r", b" ", b"\t", b"x", b"\x0c", framing.BOM])).map(b"".join))
def test_passing_over_blank_lines_equals_trimming_each(data):
    trimmed = enumerate(map(framing.trim, data.split(b"\n")), 1)
    assert list(framing.filled_lines(data)) == [(number, line) for number, line in trimmed if line]


def test_a_tape_that_is_mostly_blank_lines_keeps_its_seal_and_its_line_numbers(tmp_path):
    with Recorder(tmp_path / "run.jsonl", group_size=2) as tape:
        train(tape, range(4))
    spaced = (tmp_path / "run.jsonl").read_bytes().replace(b"\n", b"\n" * 50_000)
    (packed := tmp_path / "run.jsonl.gz").write_bytes(gzip.compress(spaced))
    verdict = rl_gate.judge(packed)
    assert (verdict.verdict, verdict.evidence.completeness) == ("pass", "sealed")
    packed.write_bytes(gzip.compress(b"\n" * 700_000 + b"oops\n" + spaced))
    assert rl_gate.judge(packed).check("readable").findings[0].line == 700_001

"""Look at what a live adapter recorded, without the judge."""

import json
from pathlib import Path

import rl_gate


def events(tape, kind, split="train"):
    """The tape's `rl_<kind>` events. Those of a kind that has no split count as "train"."""
    lines = map(json.loads, Path(tape).read_text().splitlines())
    return [line for line in lines if line["event"] == f"rl_{kind}" and line.get("split", "train") == split]


def samples(tape, split="train"):
    return events(tape, "sample_outcome", split)


def column(rows, key):
    return [row.get(key) for row in rows]


def blockers(tape, **options):
    """The checks that keep the run from passing, with their status."""
    verdict = rl_gate.judge(tape_events=[tape], **options)
    return {check.id: check.status for check in verdict.checks if check.status in ("fail", "inconclusive")}

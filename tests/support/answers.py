"""Runs with text: sums, answered right or wrong, and a grader that can tell."""

import random

from support.command import rl_gate
from support.runs import Run

GRADERS = """
def exact(prompt, completion, reference):
    text = completion if isinstance(completion, str) else completion[-1]["content"]
    return text.endswith(f" {reference}.")
"""


def answered(rounds=30, groups=16, *, wrong=0.0, seed=0, **options):
    """`wrong` is the share of successes whose answer is wrong, or a function of the event that says which."""
    draw = random.Random(seed)
    run = Run(rounds, groups, seed=seed, **options)
    for event in run.find():
        left, right = event["policy_version"], event["group_index"]
        is_wrong = not event["success"] or (wrong(event) if callable(wrong) else draw.random() < wrong)
        said = f"Try {draw.randrange(10**6)}: the sum is {left + right + is_wrong}."
        event.update(prompt=f"Add {left} and {right}.", completion=said, reference=left + right)
    return run


def audit(folder, *more, source=GRADERS, function="exact", tape="run.jsonl"):
    (folder / "graders.py").write_text(source)
    flags = ("--grader", f"{folder / 'graders.py'}:{function}", "--out", folder / "audit.jsonl", "--concurrency", 1)
    return rl_gate("audit", folder / tape, *flags, "--timeout", 600, *more)


def audited(folder, *more, tape="run.jsonl"):
    verdict = rl_gate("judge", folder / tape, "--audit", folder / "audit.jsonl", "--json", *more).json()
    return next(check for check in verdict["checks"] if check["id"] == "audited")

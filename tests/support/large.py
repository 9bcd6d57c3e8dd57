"""A sealed tape of several ranges, with one bad reward near its end."""

import math

from rl_gate_tape import Recorder

ROUNDS, GROUPS = 40, 250


def record_large(path):
    with Recorder(path, run_id="large", group_size=4) as tape:
        tape.publish(0, "weights-0")
        for step in range(ROUNDS):
            with tape.round(step) as current:
                for group in range(GROUPS):
                    last = math.nan if (step, group) == (ROUNDS - 2, 7) else 0.5
                    task = f"{group}-" + "x" * 1500
                    current.add_group([0.0, 1.0, step / 100, last], successes=[False, True, False, False], task_id=task)
            tape.publish(step + 1, f"weights-{step + 1}")
    return path


def without_paths(verdict):
    """A verdict, as JSON, without what depends on where and when it was reached."""
    findings = (finding for check in verdict["checks"] for finding in check["findings"])
    for place in [*findings, *verdict["evidence"]["sources"]]:
        place.pop("file" if "file" in place else "path")
    return verdict | {"created_at": None}

"""Small runs through the real Recorder."""

from rl_gate_tape import Recorder


def record(path, rounds=3, *, first=0, **header):
    with Recorder(path, run_id="exp", group_size=2, **header) as tape:
        train(tape, range(first, first + rounds))
    return path


def train(tape, steps):
    tape.publish(steps[0], f"weights-{steps[0]}")
    for step in steps:
        with tape.round(step) as current:
            for task in range(2):
                current.add_group([0.0, 1.0], successes=[False, True], task_id=f"task-{task}")
            current.log(grad_norm=0.5)
        tape.publish(step + 1, f"weights-{step + 1}")

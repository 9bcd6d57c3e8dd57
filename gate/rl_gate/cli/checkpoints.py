"""`rl-gate checkpoints`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rl_gate.cli.options import (
    AsJson,
    Objective,
    PolicyFile,
    ProfileName,
    Require,
    Skip,
    SuccessThreshold,
    print_bytes,
    print_json,
)
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import tell, without_ci_commands

if TYPE_CHECKING:
    from rl_gate.verdict import ListedCheckpoint


def checkpoints(
    paths: Annotated[list[str], typer.Argument(metavar="PATH", help="The run's tape, or its parts.")],
    best: Annotated[bool, typer.Option("--best", help="Print only the path of the best one that passes.")] = False,
    policy: PolicyFile = None,
    profile: ProfileName = None,
    objective: Objective = None,
    require: Require = None,
    skip: Skip = None,
    success_threshold: SuccessThreshold = None,
    as_json: AsJson = False,
) -> None:
    """List a run's recorded checkpoints, each with its score and verdict. Exits 0 if one passes, else 1."""
    from rl_gate.checks.catalog import CHECKS
    from rl_gate.checks.objective import not_recorded, objective_of
    from rl_gate.evidence.candidate import Candidate
    from rl_gate.ingest.workers import Workers
    from rl_gate.judging import Reader
    from rl_gate.policy import load_policy
    from rl_gate.ranking import rank_checkpoints
    from rl_gate.reports import terminal
    from rl_gate.running import run_check

    if best and as_json:
        raise InputError("--best and --json each choose what is printed. Give one.")
    rules = load_policy(policy).with_flags(
        profile=profile,
        objective=objective,
        require=require or (),
        skip=skip or (),
        success_threshold=success_threshold,
    )
    judged = Candidate(Reader(rules, Workers()).evidence(paths))
    readable = run_check(CHECKS["readable"], judged, rules)
    has_samples = not readable.blocks and judged.scored.size > 0
    if rules.objective and has_samples and (missing := not_recorded(objective_of(rules, judged), judged)):
        raise InputError(f"{missing.summary}. {missing.findings[0].remedy}")
    ranked = rank_checkpoints(judged, rules)
    if as_json:
        print_json(ranked.model_dump_json().encode() + b"\n")
    elif not ranked.checkpoints and readable.blocks:
        tell(f"no checkpoint was found, but {readable.summary}. `rl-gate judge` shows where.")
    elif not ranked.checkpoints:
        tell("the run records no checkpoint. Call Recorder.checkpoint(path) after each save, or use an adapter.")
    elif best:
        _print_path(ranked.best_checkpoint)
    else:
        print_bytes(terminal.to_bytes(terminal.checkpoint_table(ranked)))
    raise typer.Exit(int(ranked.best is None))


def _print_path(best: "ListedCheckpoint | None") -> None:
    if best is None:
        tell("no checkpoint passes. Without --best, the list says what blocks each.")
        return
    if best.path is None:
        raise InputError(
            f"the best checkpoint is version {best.policy_version}, with the digest {best.digest}, but the tape has no "
            "path for it: none was recorded, or other files were saved there later. Find it by its version."
        )
    if not Path(best.path).exists():
        tell(f"{best.path} is where the trainer saved it, and is not there from this folder.")
    print_bytes(without_ci_commands(best.path).encode() + b"\n")

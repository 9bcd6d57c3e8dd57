"""`rl-gate export-of`."""

from typing import Annotated

import typer

from rl_gate.cli.options import print_bytes
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import printable, tell, without_ci_commands


def export_of(
    paths: Annotated[list[str], typer.Argument(metavar="PATH", help="The run's tape, or its parts.")],
    checkpoint: Annotated[str, typer.Option(metavar="P", help="The recorded checkpoint that it was made from.")],
    export: Annotated[str, typer.Option(metavar="P", help="The merged, converted or quantised model.")],
    to: Annotated[str | None, typer.Option(metavar="FILE", help="Record it here, and leave the tape as it is.")] = None,
    correct: Annotated[
        bool, typer.Option("--correct", help="Replace a record that gave this export another source.")
    ] = False,
) -> None:
    """Record a model as made from a recorded checkpoint, so that it can be given as --checkpoint."""
    from rl_gate.exporting.recording import record_export

    try:
        done = record_export(paths, checkpoint, export, to=to, correct=correct)
    except OSError as error:
        raise InputError(f"{error.filename or export}: {error.strerror}. Check the path.") from None
    for warning in done.warnings:
        tell(warning)
    version = f"version {done.policy_version}"
    said = (
        f"Recorded {export} in {done.tape} as an export of {version}. The conversion was not checked."
        if done.is_new
        else f"{done.tape} already records {export}, for {version}. Nothing was added."
    )
    print_bytes(without_ci_commands(f"{printable(said)}\nIts digest is {done.digest}\n").encode())

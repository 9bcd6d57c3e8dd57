"""The commands that promote a model: `export-of`, `keygen` and `verify`."""

from typing import Annotated

import typer

from rl_gate.cli.options import AsJson, option, print_lines, print_model, print_styled
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import tell


def export_of(
    paths: Annotated[list[str], typer.Argument(metavar="PATH", help="The run's tape, or its parts.")],
    checkpoint: Annotated[str, option("P", "The recorded checkpoint that it was made from.")],
    export: Annotated[str, option("P", "The merged, converted or quantised model.")],
    base: Annotated[str | None, option("P", "The model that training began with. A LoRA merge needs it.")] = None,
    to: Annotated[str | None, option("FILE", "Record it here, and leave the tape as it is.")] = None,
    correct: Annotated[
        bool, typer.Option("--correct", help="Replace a record that gave this export another source.")
    ] = False,
) -> None:
    """Compare a model with the checkpoint that it was made from, and record it for --checkpoint."""
    from rl_gate.evidence.exports import IN_WORDS
    from rl_gate.evidence.weights import what_is_left
    from rl_gate.promotion.exports import record_export

    try:
        done = record_export(paths, checkpoint, export, base=base, to=to, correct=correct)
    except OSError as error:
        raise InputError(f"{error.filename or export}: {error.strerror}. Check the path.") from None
    for warning in done.warnings:
        tell(warning)
    version = f"version {done.policy_version}"
    said = (
        f"Recorded {export} in {done.tape} as an export of {version}."
        if done.is_new
        else f"{done.tape} already records {export}, for {version}. Nothing was added."
    )
    lines = [said]
    if done.evidence:
        lines.append(f"It is faithful: {IN_WORDS[done.evidence]}.")
    if done.evidence and (left := what_is_left(done.kept)):
        lines.append(left)
    if done.doubts:
        lines.append("It is not shown to be faithful, so export-faithful is inconclusive without --benchmarks:")
        lines += [f"  - {doubt}" for doubt in done.doubts]
    lines.append(f"Its digest is {done.digest}")
    print_lines(lines)


def keygen(
    path: Annotated[str, typer.Argument(metavar="KEY", help="Where to write the private key. It must not exist.")],
) -> None:
    """Make a key to sign passes with, and its public half, KEY.pub, to verify them with."""
    from rl_gate.promotion.keys import generate

    key_id = generate(path)
    print_lines(
        [f"Wrote {path}, for `judge --sign`. Keep it secret.", f"Wrote {path}.pub, for `verify --key`: {key_id}"]
    )


def verify(
    path: Annotated[str, typer.Argument(metavar="PATH", help="The model: a local folder or file.")],
    attestation: Annotated[str, option("FILE", "What `judge --sign` wrote.")],
    key: Annotated[str, option("FILE", "The signer's public key.")],
    profile: Annotated[str | None, option("NAME", "Refuse a pass with any check below this profile's level.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Refuse every unsigned file, even a README.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check that a model's files are those of a signed pass. Exits 0 if they are, else 1."""

    from rl_gate.policy.policy import Policy
    from rl_gate.promotion import verification
    from rl_gate.reports import terminal

    wanted = None if profile is None else Policy().with_flags(profile=profile).profile
    result = verification.verify(path, attestation, key, profile=wanted, strict=strict)
    if as_json:
        print_model(result)
    else:
        print_styled(terminal.verification_text(result, path))
    raise typer.Exit(int(not result.verified))

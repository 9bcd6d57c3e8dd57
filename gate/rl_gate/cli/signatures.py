"""`rl-gate keygen` and `rl-gate verify`."""

from typing import Annotated

import typer

from rl_gate.cli.options import AsJson, print_bytes, print_json
from rl_gate_tape.text import printable, without_ci_commands


def keygen(
    path: Annotated[str, typer.Argument(metavar="KEY", help="Where to write the private key. It must not exist.")],
) -> None:
    """Make a key to sign passes with, and its public half, KEY.pub, to verify them with."""
    from rl_gate.signing.keys import generate

    key_id, name = generate(path), printable(path)
    said = f"Wrote {name}, for `judge --sign`. Keep it secret.\nWrote {name}.pub, for `verify --key`: {key_id}\n"
    print_bytes(without_ci_commands(said).encode())


def verify(
    path: Annotated[str, typer.Argument(metavar="PATH", help="The model: a local folder or file.")],
    attestation: Annotated[str, typer.Option(metavar="FILE", help="What `judge --sign` wrote.")],
    key: Annotated[str, typer.Option(metavar="FILE", help="The signer's public key.")],
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="Refuse a pass with any check below this profile's level.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Refuse every unsigned file, even a README.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check that a model's files are those of a signed pass. Exits 0 if they are, else 1."""
    import orjson

    from rl_gate.policy import Policy
    from rl_gate.reports import terminal
    from rl_gate.signing import verification, wording

    wanted = None if profile is None else Policy().with_flags(profile=profile).profile
    result = verification.verify(path, attestation, key, profile=wanted, strict=strict)
    if as_json:
        print_json(orjson.dumps(result.model_dump(mode="json", by_alias=True), option=orjson.OPT_APPEND_NEWLINE))
    else:
        print_bytes(terminal.to_bytes(wording.as_text(result, path)))
    raise typer.Exit(int(not result.verified))

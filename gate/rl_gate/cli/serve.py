"""`rl-gate serve` and `rl-gate token`, which work on the database itself."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from rl_gate.cli.options import Objective, PolicyFile, ProfileName, print_bytes
from rl_gate_tape.text import printable

if TYPE_CHECKING:
    from rl_gate.service.database import Database

_DEFAULT_DATABASE = "rl-gate.db"

Address = Annotated[
    str, typer.Option("--database", metavar="URL", envvar="RL_GATE_DATABASE", help="A SQLite file or PostgreSQL URL.")
]
Name = Annotated[str, typer.Argument(metavar="NAME", help="Says who holds the token.")]

token = typer.Typer(help="Create, list and revoke a server's tokens.", no_args_is_help=True, rich_markup_mode=None)


def serve(
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token first.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=0xFFFF, help="0 picks a free port.")] = 8750,
    database: Address = _DEFAULT_DATABASE,
    policy: PolicyFile = None,
    profile: ProfileName = None,
    objective: Objective = None,
) -> None:
    """Keep tapes in a database, and serve verdicts on them over HTTP."""
    from rl_gate.policy import load_policy
    from rl_gate.service import app

    rules = load_policy(policy).with_flags(profile=profile, objective=objective)
    with _opened(database) as opened:
        app.serve(host, port, opened, rules)


@token.command()
def create(
    name: Name,
    scope: Annotated[
        list[str], typer.Option("--scope", metavar="SCOPE", help="read, append or judge. Repeat it, or use commas.")
    ],
    database: Address = _DEFAULT_DATABASE,
) -> None:
    """Print a new token. Only its hash is stored."""
    from rl_gate.service.tokens import Tokens

    with _opened(database) as opened:
        print(Tokens(opened).create(name, [word.strip() for each in scope for word in each.split(",")]))
    print(printable(f"Created {name} in {opened.name}. It cannot be shown again."), file=sys.stderr)


@token.command("list")
def list_tokens(database: Address = _DEFAULT_DATABASE) -> None:
    """List the tokens, revoked ones included."""
    from rl_gate.service.tokens import Tokens

    with _opened(database) as opened:
        rows = [(each.name, each.scopes, each.created_at, each.revoked_at or "") for each in Tokens(opened).listed()]
    if not rows:
        print(printable(f"{opened.name} has no token."), file=sys.stderr)
        return
    width = max(4, *(len(name) for name, *_ in rows))
    for name, scopes, created, revoked in [("NAME", "SCOPES", "CREATED", "REVOKED"), *rows]:
        print_bytes(f"{name:{width}}  {scopes:17}  {created:25}  {revoked}".rstrip().encode() + b"\n")


@token.command()
def revoke(name: Name, database: Address = _DEFAULT_DATABASE) -> None:
    """Revoke a token. Running servers refuse it at once."""
    from rl_gate.service.tokens import Tokens

    with _opened(database) as opened:
        Tokens(opened).revoke(name)
    print(printable(f"Revoked {name} in {opened.name}."), file=sys.stderr)


@contextmanager
def _opened(address: str) -> Iterator["Database"]:
    from rl_gate.service.database import Database

    database = Database(address)
    try:
        database.migrate()
        yield database
    finally:
        database.engine.dispose()

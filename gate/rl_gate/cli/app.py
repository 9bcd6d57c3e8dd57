"""The commands. Each imports what it needs when it runs, so that the others cost nothing."""

from typing import Annotated

import typer

from rl_gate.cli import audit, checkpoints, compare, exports, judge, learn, remote, samples, signatures, watch


def _print_version(wanted: bool) -> None:
    if wanted:
        from rl_gate.version import VERSION

        print(f"rl-gate {VERSION}")
        raise typer.Exit


app = typer.Typer(
    help="Does the recorded evidence show that an RL run trained?\n\n"
    "Exit codes: 0 pass, 1 fail, 2 bad usage, 3 inconclusive, 4 internal error.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _version(
    show: Annotated[
        bool, typer.Option("--version", is_eager=True, callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


app.command("judge")(judge.judge)
app.command("checkpoints")(checkpoints.checkpoints)
app.command("samples")(samples.samples)
app.command("audit")(audit.audit)
app.command("export-of")(exports.export_of)
app.command("keygen")(signatures.keygen)
app.command("verify")(signatures.verify)
app.command("demo")(learn.demo)
app.command("checks")(learn.checks)
app.command("init")(learn.init)
app.command("schema")(learn.schema)
app.command("compare", cls=compare.ManyPaths)(compare.compare)
app.command("watch")(watch.watch)
remote.register(app)

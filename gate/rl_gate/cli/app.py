"""The table of commands, with a module for each job. A command imports what it needs when it runs, to start fast."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from rl_gate.cli import answers, compare, evaluate, judge, promote, remote, serve, start
from rl_gate.cli.help import GroupedOptions
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import quote

_COMMANDS: dict[str, list[tuple[str, Any, str]]] = {
    "Start here": [
        ("demo", start.demo, "Train a tiny policy, break it if you like, and judge it."),
        ("checks", start.checks, "Explain each check."),
        ("init", start.init, "Write a policy file."),
        ("schema", start.schema, "Print the JSON Schemas of the tape and the verdict."),
    ],
    "Judge a run": [
        ("judge", judge.judge, "Judge a tape, an engine's files, or a log."),
        ("checkpoints", judge.checkpoints, "Judge each saved checkpoint, and pick the best."),
        ("watch", judge.watch, "Follow a run while it trains."),
        ("compare", compare.compare, "Compare two runs, or two sets of seeds."),
    ],
    "Look at its answers": [
        ("samples", answers.samples, "Show answers with their rewards."),
        ("tasks", answers.tasks, "List the tasks that got worse."),
        ("audit", answers.audit, "Grade rewarded answers again, to catch a gamed grader."),
    ],
    "Promote a model": [
        ("export-of", promote.export_of, "Record a merged or converted model."),
        ("evaluate", evaluate.evaluate, "Run benchmarks, and tie the results to a model's files."),
        ("keygen", promote.keygen, "Make a key for `judge --sign`."),
        ("verify", promote.verify, "Check a model's files against a signed pass."),
    ],
    "Share with a team": [
        ("serve", serve.serve, "Keep tapes and verdicts, with an API and pages."),
        ("token", serve.token, "Create, list and revoke the server's tokens."),
        ("push", remote.push, "Send a run to the server."),
        ("status", remote.status, "Ask the server whether a run may be promoted."),
    ],
}
# A wrapper may override these, and no evidence is lost by it. Any other flag is guarded, also one added later.
_NUMBERS = ("N", "X", "SECONDS")
_NOT_INPUTS = {
    *("--out", "--junit", "--markdown", "--html", "--plot", "--label-a", "--label-b"),
    *("--server", "--token", "--host", "--ray", "--format"),
}


def _print_version(wanted: bool) -> None:
    if wanted:
        from rl_gate.version import VERSION

        print(f"rl-gate {VERSION}")
        raise typer.Exit


class _UnderHeadings(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(len(name) for rows in _COMMANDS.values() for name, _, _ in rows)
        for heading, rows in _COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), purpose) for name, _, purpose in rows])


def _version(
    show: Annotated[
        bool, typer.Option("--version", is_eager=True, callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def parser_for(arguments: Sequence[str] = ()) -> Any:
    """With only the command that the arguments start with, if they name one, as each takes time to build."""
    app = typer.Typer(
        cls=_UnderHeadings,
        callback=_version,
        help="Did an RL run train, and is its model fit to promote?\n\n"
        "Exit codes: 0 pass, 1 fail, 2 bad usage, 3 inconclusive, 4 internal error.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    commands = [(name, command) for rows in _COMMANDS.values() for name, command, _ in rows]
    for name, command in [each for each in commands if each[0] in arguments[:1]] or commands:
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, cls=compare.ManyPaths if command is compare.compare else GroupedOptions)(command)
    return typer.main.get_command(app)


def refuse_repeats(command: Any, arguments: list[str]) -> None:
    """Refuse a flag that is given twice with two values, as the parser would keep only the last.

    `command` is the parser's own, whose class differs between releases of typer.
    """
    seen: dict[str, str] = {}
    words = iter(arguments)
    for word in words:
        if word in ("--", "--help"):
            return
        if word in getattr(command, "commands", ()):
            command = command.commands[word]
            continue
        flag, equals, value = word.partition("=")
        option = next((each for each in command.params if flag.startswith("-") and flag in each.opts), None)
        if option is None or option.is_flag:
            continue
        value = value if equals else next(words, "")
        if option.multiple or option.metavar in _NUMBERS or flag in _NOT_INPUTS:
            continue
        if (first := seen.setdefault(option.name, value)) != value:
            # A URL can hold a password.
            values = "" if "://" in first + value else f", as {quote(first)} and as {quote(value)}"
            raise InputError(f"{flag} is given twice{values}, and only one could be used. Give it once.")

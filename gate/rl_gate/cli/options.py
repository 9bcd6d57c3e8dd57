"""Flags and endings that several commands share."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from rl_gate_tape.text import printable, without_ci_commands

if TYPE_CHECKING:
    from pydantic import BaseModel
    from rich.console import RenderableType

    from rl_gate.verdict import Verdict


def option(metavar: str, explanation: str) -> typer.models.OptionInfo:
    declared: typer.models.OptionInfo = typer.Option(metavar=metavar, help=explanation)
    return declared


PolicyFile = Annotated[str | None, option("FILE", "A policy file; `rl-gate init` writes one.")]
ProfileName = Annotated[str | None, option("NAME", "default, or release to ask for a model shown to be better.")]
Objective = Annotated[str | None, option("NAME", "What to measure a gain in: reward, success or a reward part.")]
Require = Annotated[list[str] | None, option("ID", "Make this check required. Repeatable.")]
Skip = Annotated[list[str] | None, option("ID", "Turn this check off. Repeatable.")]
SuccessThreshold = Annotated[float | None, option("X", "Where success is null, count a reward of X or more as one.")]
FormatName = Annotated[
    str | None, typer.Option("--format", metavar="NAME", help="The format of PATH, if not detected.")
]
Metrics = Annotated[list[str] | None, option("NAME=KEY", "In a log, read this quantity from this key. Repeatable.")]
Columns = Annotated[
    list[str] | None, option("NAME=KEY", "In a table of samples, read this from this column. Repeatable.")
]
AcceptMetrics = Annotated[bool, typer.Option("--accept-metrics", help="Let a log or a table of samples pass.")]
RunName = Annotated[str | None, option("NAME", "The run to read, where logs hold several.")]
AuditFile = Annotated[str | None, option("FILE", "An audit of the run, from `rl-gate audit`.")]
BenchmarksFolder = Annotated[str | None, option("DIR", "The checkpoint's benchmark results, from `rl-gate evaluate`.")]
BenchmarksBefore = Annotated[str | None, option("DIR", "The results to hold up against, such as the base model's.")]
RunPaths = Annotated[list[str], typer.Argument(metavar="PATH", help="What `judge` takes: the files of one run.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def print_bytes(content: bytes) -> None:
    try:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # `| head` has seen enough. The exit code must still be the verdict's, so nothing may fail on the way out.
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_json(content: bytes) -> None:
    # CI runners obey `##[name]` and `##vso[name]` anywhere in a line. The escape reads back as the same JSON.
    print_bytes(content.replace(b"##", rb"#\u0023"))


def print_model(model: "BaseModel") -> None:
    print_json(model.model_dump_json(by_alias=True).encode() + b"\n")


def print_styled(*texts: "RenderableType") -> None:
    """In colour, if this is a terminal."""
    from rl_gate.reports import terminal

    for text in texts:
        print_bytes(terminal.to_bytes(text))


def print_lines(lines: Iterable[str]) -> None:
    print_bytes(without_ci_commands("".join(f"{printable(line)}\n" for line in lines)).encode())


def finish(verdict: "Verdict", *, as_json: bool) -> NoReturn:
    """Print the verdict, and exit with its code."""
    from rl_gate.verdict import EXIT_CODES

    if as_json:
        print_json(verdict.to_json())
    else:
        from rl_gate.reports import terminal

        print_styled(terminal.as_text(verdict))
    if os.environ.get("GITHUB_ACTIONS") == "true":
        from rl_gate.reports import annotations

        # The runner reads both streams, and standard output may have to stay JSON.
        with suppress(BrokenPipeError):
            print(annotations.render(verdict), end="", file=sys.stderr, flush=True)
    raise typer.Exit(EXIT_CODES[verdict.verdict])

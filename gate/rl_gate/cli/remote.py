"""`rl-gate push` and `rl-gate status`."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from rl_gate.cli.options import (
    AsJson,
    AuditFile,
    BenchmarksBefore,
    BenchmarksFolder,
    Columns,
    FormatName,
    Metrics,
    RunPaths,
    finish,
    print_bytes,
    print_styled,
)
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import plural, printable, tell

if TYPE_CHECKING:
    from rl_gate.client.push_run import Upload
    from rl_gate.evidence.audit import Audit
    from rl_gate_tape.client import Client

Server = Annotated[str | None, typer.Option(metavar="URL", envvar="RL_GATE_SERVER", help="The server.")]
Token = Annotated[
    str | None,
    typer.Option(
        "--token", metavar="TOKEN", envvar="RL_GATE_TOKEN", help="Prefer RL_GATE_TOKEN: other users can see flags."
    ),
]


def push(
    paths: RunPaths,
    run: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The name on the server; default: its run_id. Among several logged runs, it picks one."
        ),
    ] = None,
    format_name: FormatName = None,
    metric: Metrics = None,
    column: Columns = None,
    policy: Annotated[
        str | None, typer.Option(metavar="FILE", help="A policy whose metrics, guards and columns name what to send.")
    ] = None,
    text: Annotated[
        bool, typer.Option("--text", help="Send the prompts and completions in dumps and tables too.")
    ] = False,
    audit: AuditFile = None,
    benchmarks: BenchmarksFolder = None,
    benchmarks_before: BenchmarksBefore = None,
    server: Server = None,
    token: Token = None,
) -> None:
    """Send a run to a server. Safe to repeat, also after the tape has grown."""
    from rl_gate.client import push_run
    from rl_gate.judging.inputs import benchmarks_in, log_choices
    from rl_gate.policy.policy import load_policy
    from rl_gate.verdict import EXIT_CODES
    from rl_gate_tape.client import RUN_PATTERN, check_run_name

    with _connected(server, token, "Push again: what arrived is not stored twice.") as client, ExitStack() as cleanup:
        name, pusher, upload = run, None, None
        try:
            rules = load_policy(policy).with_flags(metric=metric or (), column=column or ())
            log = log_choices(rules, run)._replace(run_may_be_new=True)
            upload = push_run.prepare(paths, format_name, cleanup, log, rules.columns)
            name = upload.run_id if run is None else run
            upload.check_one_kind()
            if not upload.is_safe:
                _stop_at_the_damage(upload)
            if name is None:
                raise InputError("the tape has no run_id. Name the run with --run.")
            check_run_name(name, "Choose a name with --run.")
            grades = None if audit is None else _audit_to_send(audit, upload, text=text)
            results = next(iter(benchmarks_in(benchmarks, benchmarks_before)), None)
            pusher = push_run.Pusher(client, name)
            pusher.push(upload, text=text, audit=grades, results=results)
            for note in [*upload.plan.notes, *pusher.notes, *(f"not sent: {each.summary}" for each in upload.faults)]:
                tell(note)
            if not pusher.sent_bytes + pusher.known_bytes:
                tell("there is no whole event to send yet, of a kind that rl-gate reads.")
                raise typer.Exit(EXIT_CODES["inconclusive"])
        except (InputError, typer.Exit):
            if name and re.fullmatch(RUN_PATTERN, name):
                said = pusher.refuse() if pusher else push_run.Pusher(client, name).refuse(upload)
                if said:
                    tell(said)
            raise
    if grades is not None:
        tell(f"the server now judges version {grades.header.policy_version} with this audit.")
    if results:
        tell(f"the server now judges the run with the scores of {plural(len(results.after.benchmarks), 'benchmark')}.")
    known = f"; it already had {pusher.known_bytes:,}" if pusher.known_bytes else ""
    print_bytes(f"Sent {pusher.sent_bytes:,} bytes to {client.server}/runs/{name}{known}\n".encode())


def _stop_at_the_damage(upload: "Upload") -> NoReturn:
    from rl_gate.reports import terminal
    from rl_gate.verdict import EXIT_CODES, decide

    for check in upload.faults:
        print_styled(*terminal.check_lines(check))
    tell("nothing was sent, because the server might not see this, and could pass the rest.")
    raise typer.Exit(EXIT_CODES[decide(upload.faults)])


def _audit_to_send(path: str, upload: "Upload", *, text: bool) -> "Audit":
    from rl_gate.ingest.audits import read_audit

    audit = read_audit(path)
    if audit.header.run_id != upload.run_id:
        raise InputError(f"{path} is an audit of another run, so nothing was sent. Check the paths.")
    if upload.plan.format and not text:
        raise InputError("a server holds an audit to the text that was graded. Give --text too.")
    return audit


def status(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The run's name on the server.")],
    wait: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            min=0,
            help="Ask again until the run has ended, and its checkpoint and verdict are there.",
        ),
    ] = 0,
    judge: Annotated[bool, typer.Option("--judge", help="Have the server judge the run now.")] = False,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="PATH", help="The files to promote, or their digest.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="RUN", help="A run on the server to beat. It implies --judge.")
    ] = None,
    as_json: AsJson = False,
    server: Server = None,
    token: Token = None,
) -> None:
    """Ask a server whether a run may be promoted. Exits 0 only if it may."""
    from rl_gate.client import run_status
    from rl_gate_tape.client import check_run_name

    for name in (run, run if baseline is None else baseline):
        check_run_name(name, "Check the name.")
    with _connected(server, token, "There is no verdict, which is never a pass.") as client:
        verdict = run_status.ask(client, run, judge=judge, checkpoint=checkpoint, wait=max(0, wait), baseline=baseline)
    is_set_aside = verdict.stale or verdict.about_other_files or (verdict.passed and not verdict.promotable)
    if is_set_aside and not as_json:
        said = f"{'STALE' if verdict.stale else 'NOT PROMOTABLE'}  {run}: {verdict.reason}"
        print_styled(printable(said))
    else:
        with suppress(typer.Exit):
            finish(verdict, as_json=as_json)
    raise typer.Exit(run_status.exit_code(verdict, has_checkpoint=checkpoint is not None))


@contextmanager
def _connected(server: str | None, token: str | None, consequence: str) -> Iterator["Client"]:
    """A request that the server refuses is bad usage. No answer, or no such run, is inconclusive."""
    from rl_gate.verdict import EXIT_CODES
    from rl_gate_tape.client import Client, ServerError

    if not server:
        raise InputError("no server is named. Set RL_GATE_SERVER, or give --server.")
    try:
        with closing(Client(server, token)) as client:
            yield client
    except ServerError as error:
        if error.is_refusal and error.status != 404:
            raise InputError(
                f"{error} The token is read from RL_GATE_TOKEN." if error.status == 401 else str(error)
            ) from None
        tell(f"{error} {consequence}")
        raise typer.Exit(EXIT_CODES["inconclusive"]) from None

"""`rl-gate compare`, for two runs, two sets of seeds, or two folders of benchmark results."""

from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from rl_gate.cli.help import GroupedOptions
from rl_gate.cli.options import (
    AcceptMetrics,
    AsJson,
    Columns,
    FormatName,
    Metrics,
    Objective,
    PolicyFile,
    option,
    print_model,
    print_styled,
)
from rl_gate.reports import output_files
from rl_gate_tape.errors import InputError

_PLOT_FORMATS = ("png", "svg", "pdf")


class ManyPaths(GroupedOptions):
    """Lets `--a` and `--b` take several paths each, as a shell's glob gives them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelt_out: list[str] = []
        side = None
        for word in args:
            if word.startswith("-") and word != "-":
                side = flag if (flag := word.partition("=")[0]) in ("--a", "--b") else None
            elif side and spelt_out[-1] != side:
                spelt_out.append(side)
            spelt_out.append(word)
        return super().parse_args(ctx, spelt_out)


def compare(
    a: Annotated[
        list[str],
        typer.Option(
            "--a", metavar="PATH...", help="The runs to beat, one PATH for each seed, or a folder of benchmark results."
        ),
    ],
    b: Annotated[list[str], typer.Option("--b", metavar="PATH...", help="The challenger's runs or results.")],
    label_a: Annotated[str, option("NAME", "What to call A.")] = "A",
    label_b: Annotated[str, option("NAME", "What to call B.")] = "B",
    plot: Annotated[str | None, option("FILE", "Draw both learning curves: .png, .svg or .pdf.")] = None,
    policy: PolicyFile = None,
    objective: Objective = None,
    format_name: FormatName = None,
    metric: Metrics = None,
    column: Columns = None,
    accept_metrics: AcceptMetrics = False,
    run: Annotated[
        list[str] | None,
        option("NAME", "Where logs hold several runs: one for each PATH, in order."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Is B better than A? Exits 0 if it is, 1 if it is worse, and 3 if the data cannot decide."""
    from rl_gate.evidence.candidate import Candidate
    from rl_gate.ingest.workers import Workers
    from rl_gate.judging import comparison
    from rl_gate.judging.inputs import Reader
    from rl_gate.judging.series import series_of
    from rl_gate.policy.policy import load_policy
    from rl_gate.reports import terminal
    from rl_gate.verdict import EXIT_CODES
    from rl_gate_tape.files.storage import shown

    if _are_benchmark_results(a, b):
        flags = {"--plot": plot, "--objective": objective, "--format": format_name, "--metric": metric, "--run": run}
        if for_runs := [flag for flag, value in flags.items() if value]:
            raise InputError(
                f"{for_runs[0]} is for runs, and these are benchmark results. A policy picks their metric."
            )
        _compare_benchmarks(a[0], b[0], (label_a, label_b), policy, as_json=as_json)
    image_format = Path(plot or "").suffix.lower().removeprefix(".")
    if plot is not None and image_format not in _PLOT_FORMATS:
        raise InputError(f"--plot {plot}: the name must end in one of {', '.join(_PLOT_FORMATS)}.")
    output_files.check([(plot, output_files.PLOT)] if plot else [], [*a, *b])
    if run and len(run) != len(a) + len(b):
        raise InputError(f"--run must be given once for each PATH, which is {len(a) + len(b)} times, or not at all.")
    rules = load_policy(policy).with_flags(
        objective=objective, metric=metric or (), column=column or (), accept_metrics=accept_metrics or None
    )
    reader, names = Reader(rules, Workers()), iter(run or ())

    def read(path: str) -> tuple[str, Candidate]:
        name = next(names, None)
        return name or shown(path), Candidate(reader.evidence([path], format_name, run=name))

    entrants = [comparison.Entrant(label, [*map(read, paths)]) for label, paths in ((label_a, a), (label_b, b))]
    result = comparison.compare(entrants[0], entrants[1], reader.policy)
    if plot is not None:
        from rl_gate.reports.charts.comparison import comparison_plot

        sides = [
            (side.label, [series_of(run) for _, run in each.runs])
            for side, each in zip((result.a, result.b), entrants, strict=True)
        ]
        output_files.write(plot, output_files.PLOT, comparison_plot(sides, image_format))
    if as_json:
        print_model(result)
    else:
        print_styled(terminal.comparison_table(result))
    raise typer.Exit(EXIT_CODES[result.verdict])


def _are_benchmark_results(a: list[str], b: list[str]) -> bool:
    from rl_gate.ingest.benchmarks.reading import holds_results

    folders = [path for path in (*a, *b) if holds_results(path)]
    if folders and (len(a), len(b)) != (1, 1):
        raise InputError(f"{folders[0]} holds benchmark results. Give one such folder for each side.")
    return bool(folders)


def _compare_benchmarks(a: str, b: str, labels: tuple[str, str], policy: str | None, *, as_json: bool) -> NoReturn:
    from rl_gate.judging.benchmarks import compare_results
    from rl_gate.judging.inputs import benchmarks_in
    from rl_gate.policy.policy import load_policy
    from rl_gate.reports import terminal
    from rl_gate.verdict import EXIT_CODES

    (results,) = benchmarks_in(b, before=a)
    result = compare_results(results, load_policy(policy), labels)
    if as_json:
        print_model(result)
    else:
        print_styled(terminal.benchmark_comparison(result))
    raise typer.Exit(EXIT_CODES[result.verdict])

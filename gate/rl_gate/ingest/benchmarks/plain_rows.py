"""A team's own `results.jsonl`, with a row for each task and try."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from rl_gate.evidence.benchmarks import Benchmark
from rl_gate.ingest.benchmarks.folder import Folder
from rl_gate.ingest.benchmarks.scores import Evaluation, Tries, settings_of
from rl_gate_tape.errors import InputError

NAME = "results.jsonl"

_REMEDY = (
    'Write one row to a line, such as {"benchmark": "tickets", "task": "t-17", "score": 1}, with null for an error.'
)


class _Row(Struct, gc=False):
    benchmark: str
    task: str | int
    score: float | bool | None


def is_result(name: str) -> bool:
    return name.lower() == NAME


def read(folder: Folder, files: Sequence[str]) -> Iterator[Evaluation]:
    return (evaluation for file in files for evaluation in _read_file(folder, file))


def _read_file(folder: Folder, file: str) -> Iterator[Evaluation]:
    columns: defaultdict[str, tuple[list[str], list[float | None]]] = defaultdict(lambda: ([], []))

    def take(rows: list[_Row]) -> None:
        name = None
        for row in rows:
            if row.benchmark != name:
                tasks, values = columns[name := row.benchmark]
            tasks.append(f"{row.task}")
            values.append(row.score)

    is_torn = folder.read_rows(file, _Row, take, _REMEDY)
    if not columns:
        raise InputError(f"{folder.place(file)} has no rows. {_REMEDY}")
    incomplete = [f"was cut short: {NAME} ends in the middle of a row"] if is_torn else []
    for name, (tasks, values) in columns.items():
        tries = Tries(tasks)
        settings = settings_of({"harness": NAME} | tries.as_settings())
        scores = {"score": tries.score(values)}
        yield Evaluation(name, None, Benchmark(tries.tasks, scores, None, settings, incomplete))

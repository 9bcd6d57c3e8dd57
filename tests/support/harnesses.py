"""What real harnesses wrote in tests/engines/harnesses, what each run must be read as, and ways to change a copy."""

import json
import math
import shutil
import sys
from pathlib import Path

from rl_gate.ingest.benchmarks.reading import read_results

if sys.version_info >= (3, 14):
    import zipfile

    from compression import zstd
else:
    from backports import zstd  # noqa: F401
    from backports.zstd import zipfile

KEPT = Path(__file__).parent.parent / "engines/harnesses/results"

# The run: its model, and how its benchmark's one shortfall begins.
RUNS = {
    "lm_eval/base": ("out/base", None),
    "lm_eval/final": ("out/final", None),
    "lm_eval/shots": ("out/final", None),
    "lm_eval/adapter": ("out/adapter", None),
    "lm_eval/broken": ("out/broken", None),
    "lm_eval/limit": ("out/final", "was limited to 4 of 16 tasks"),
    "lm_eval/picked": ("out/final", "was limited to 2 of 16 tasks"),
    "lm_eval/totals": ("out/final", "has no per-task results"),
    "lm_eval/unscored": ("out/final", "was not scored"),
    "lm_eval/cached": ("out/final", "may hold another model's answers"),
    "inspect/base": ("out/base", None),
    "inspect/json": ("out/final", None),
    "inspect/errors": ("out/final", None),
    "inspect/epochs": ("out/final", None),
    "inspect/no_samples": ("out/final", None),
    "inspect/retried": ("out/final", None),
    "inspect/failed": ("out/final", "ended in an error"),
    "inspect/limit": ("out/final", "was limited to 4 of 16 tasks"),
    "inspect/own_limit": ("out/final", "was limited to 4 tasks by its own argument"),
    "inspect/cached": ("out/final", "may hold an earlier model's answers"),
    "inspect/half_cached": ("out/final", "may hold an earlier model's answers"),
    "inspect/half_cached_json": ("out/final", "may hold an earlier model's answers"),
}


def total(score):
    """As the tasks give it."""
    pairs = zip(score.values, score.weights or [1] * len(score.values), strict=True)
    valid = [(value, weight) for value, weight in pairs if value is not None]
    mean = sum(value * weight for value, weight in valid) / sum(weight for _, weight in valid)
    return math.exp(mean) if score.is_exponential else mean


def assert_is_read_rightly(results, run):
    model, shortfall = RUNS[run]
    found = read_results(str(results / run))
    assert found.models == [model]
    for benchmark in found.benchmarks.values():
        assert [each[: len(shortfall or "")] for each in benchmark.incomplete] == ([shortfall] if shortfall else [])
        assert benchmark.scores or shortfall
        for score in benchmark.scores.values():
            if score.values and score.reported is not None:
                assert math.isclose(total(score), score.reported, rel_tol=1e-6)


def copy_of(run, target=None):
    return Path(shutil.copytree(KEPT / run, target or run.replace("/", "-"), dirs_exist_ok=True))


def benchmark_in(folder, name=None):
    benchmarks = read_results(str(folder)).benchmarks
    (benchmark,) = [benchmarks[name]] if name else benchmarks.values()
    return benchmark


def by_task(benchmark, score):
    return dict(zip(benchmark.tasks, benchmark.scores[score].values, strict=True))


def differing_settings(first, second):
    return {name for name, _ in first.settings.items() ^ second.settings.items()}


def edit(folder, pattern, change):
    """`change` alters each JSON file that matches, in place. It gets a list for JSON Lines, and members for a zip."""
    paths = list(folder.rglob(pattern))
    assert paths
    for path in paths:
        if path.suffix == ".eval":
            with zipfile.ZipFile(path) as archive:
                members = {name: json.loads(archive.read(name)) for name in archive.namelist()}
            change(members)
            with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
                for name, member in members.items():
                    archive.writestr(name, json.dumps(member))
        elif path.suffix == ".jsonl":
            change(rows := [json.loads(line) for line in path.read_text().splitlines()])
            write_rows(path, rows)
        else:
            change(document := json.loads(path.read_text()))
            path.write_text(json.dumps(document))
    return folder


def put(*keys, **values):
    """A change for `edit`: these values go into the table under those keys."""

    def change(document):
        for key in keys:
            document = document[key]
        document.update(values)

    return change


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path.parent

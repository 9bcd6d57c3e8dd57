"""A JSON file for each eval, such as `eval/step_100.json` or `checkpoint-100/eval_results.json`."""

import re
from collections.abc import Callable, Iterator, Sequence

from rl_gate_adapters.formats.events import as_dict, damaged
from rl_gate_adapters.formats.importing import Located
from rl_gate_adapters.formats.naming import read_name
from rl_gate_adapters.formats.paths import name_of
from rl_gate_adapters.formats.whole_files import load_json
from rl_gate_adapters.logs.reading import LogFormat, LoggedRun, Row, flattened, wanted_numbers
from rl_gate_tape.errors import DamagedFile
from rl_gate_tape.files import storage
from rl_gate_tape.files.streams import Stream
from rl_gate_tape.metric_names import is_of_an_eval

NAME = "eval-json"
# Harnesses say beside each score whether more is better, and what it was measured with.
_NO_RESULT = re.compile(r"(?:^|/)(?:higher_is_better|configs?)/")


def _claims(path: str, head: bytes) -> bool:
    is_an_object = name_of(path).endswith(".json") and head.lstrip().startswith(b"{") and b"}\n{" not in head
    return is_an_object and (name := read_name(path)).is_eval and name.step is not None


def _runs(paths: Sequence[str]) -> list[LoggedRun]:
    series: dict[tuple[str, ...], list[str]] = {}
    for path in sorted(paths, key=lambda path: read_name(path).step or 0):
        series.setdefault(read_name(path).series, []).append(path)
    # A lone number may be part of a benchmark's name.
    return [LoggedRun(storage.shown(own[-1]), tuple(own), _read) for own in series.values() if len(own) > 1]


def _read(streams: Sequence[Stream], wanted: Callable[[str], bool]) -> Iterator[Row | Located]:
    for stream in streams:
        try:
            results = [each for each in flattened(as_dict(load_json(stream))) if not _NO_RESULT.search(each[0])]
        except DamagedFile as damage:
            yield damaged(stream.name, damage)
        else:
            fields = {key if is_of_an_eval(key) else f"eval/{key}": value for key, value in results}
            yield Row(stream.name, None, read_name(stream.path).step, wanted_numbers(fields, wanted))


LOG_FORMAT = LogFormat(NAME, _claims, _runs)

"""What a file's path says about it, whether it is local or a URL."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from rl_gate_adapters.formats.importing import Located, Part
from rl_gate_tape.errors import InputError
from rl_gate_tape.files import storage
from rl_gate_tape.files.streams import Stream
from rl_gate_tape.text import printable

_SEPARATOR = re.compile(r"[/\\]")


def name_of(path: str) -> str:
    """The file's name in lower case, without the ending of a compression."""
    return re.sub(r"\.(gz|zst|zstd)$", "", _SEPARATOR.split(storage.shown(path))[-1].lower())


def folder_of(path: str) -> str:
    return "/".join(_SEPARATOR.split(storage.shown(path))[:-1]) or "."


def is_named_eval(name: str) -> bool:
    words = set(re.findall(r"[a-z]+", name.lower()))
    return bool(words & {"eval", "evals", "evaluation", "evaluations", "val", "valid", "validation"})


def is_of_the_run(path: str, run: str, log: str) -> bool:
    """Where the paths hold several runs: a file with its name in its path, or in the folder of its log."""
    return run in path or path.startswith(f"{folder_of(log)}/")


def sibling(path: str, relative: str) -> str | None:
    """The file at a path relative to this one's folder, if it is there."""
    if path == storage.STDIN or storage.shown(path) != path:
        return None
    candidate = path.removesuffix(_SEPARATOR.split(path)[-1]) + relative
    try:
        return candidate if storage.find(candidate)[1] else None
    except InputError as error:
        if "no such file" in str(error):
            return None
        raise


def require_one_run(places: Iterable[str], what: str, hint: str = "") -> None:
    """Runs that were pooled could hide one another's faults."""
    first, *others = [*dict.fromkeys(places)] or [""]
    if others:
        listed = printable(f"{storage.shown(first)} and {storage.shown(others[0])}")
        more = f" and {len(others) - 1:,} more" if len(others) > 1 else ""
        raise InputError(f"Found {what} of more than one run: {listed}{more}. Name the files of one run.{hint}")


def opened_by(opening: Sequence[Located], parts: Sequence[Part]) -> list[Part]:
    """The parts, with events that the plan itself found put before the first one's."""
    first, *rest = parts
    return [Part(first.paths, partial(_read_after, tuple(opening), first)), *rest]


def _read_after(opening: Sequence[Located], part: Part, streams: Sequence[Stream]) -> Iterator[Located]:
    yield from opening
    yield from part.read(streams)

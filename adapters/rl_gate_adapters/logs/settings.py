"""A run's settings, which give its plan and the meaning of some keys. Their values are never shown or stored."""

import glob
import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PurePath
from typing import Any, NamedTuple

from rl_gate_adapters.formats.importing import Located, flaw
from rl_gate_adapters.formats.paths import folder_of, name_of, sibling
from rl_gate_adapters.formats.whole_files import is_torch_file, load_json, load_torch
from rl_gate_tape.errors import DamagedFile, InputError
from rl_gate_tape.files import storage
from rl_gate_tape.files.streams import Stream
from rl_gate_tape.text import printable

# By the name of a log: where EasyR1, transformers and prime-rl save the settings.
_FILES = {
    "experiment_log.jsonl": "experiment_config.json",
    "trainer_state.json": "training_args.bin",
    "metrics.jsonl": "configs/orchestrator.json",
}
# Where other trainers do, and loops of people's own. The last is the RL Zoo's, in a folder named for the environment.
_CONFIGS = (
    *("*.y*ml", "*.toml", "*config*.json", "*args*.json", "*params*.json", "*cfg*.json", "*settings*.json"),
    *(".hydra/config.yaml", "wandb/latest-run/files/config.yaml", "*-v[0-9]*/*.yml"),
)
_OF_SOMETHING_ELSE = re.compile(r"(?<![a-z])(?:env|eval|test|sft|pretrain)")
_A_LIMIT = re.compile(rb"(?i)(?:step|iter|iteration|update|episode|epoch|filter_group)s?\W? *[:=\r\n]")
_UNDER_VALUE = re.compile("^([^/]+)/value(?=/|$)")  # as W&B keeps each setting
_ONLY_FOR_LOGS = re.compile(r"logs?|metrics|tb|tensorboard|rollouts|samples")
_DEEPEST, _MOST_SETTINGS, _MOST_BYTES = 8, 20_000, 1 << 18
_MEND = "Mend it, or move it away if it is not this run's config."


def flat_settings(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    """Nested names are joined with "/". Those that are not set are left out, as another process may have set them."""
    leaves = islice((leaf for key, tree in pairs for leaf in _leaves(key, tree, 0)), _MOST_SETTINGS)
    return {name: value for name, value in leaves if isinstance(value, str | int | float)}


def _leaves(name: str, value: object, depth: int) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict) and value and depth < _DEEPEST:
        for key, inner in value.items():
            yield from _leaves(f"{name}/{key}" if name else str(key), inner, depth + 1)
    else:
        yield name.replace(".", "/"), value


def from_stored(text: bytes) -> object:
    """W&B stores a setting as JSON, and MLflow as Python prints it."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None if text == b"None" else text.decode(errors="replace")


def settings_beside(path: str) -> dict[str, object]:
    name = _FILES.get(name_of(path))
    if name and (found := sibling(path, name)):
        with suppress(DamagedFile):  # The log is then read as one that has no settings.
            stream = Stream(found)
            saved = load_torch(stream) if is_torch_file(stream.head) else load_json(stream)
            return flat_settings([("", getattr(saved, "attributes", saved))])
    return {}


class Config(NamedTuple):
    files: list[str]
    settings: list[tuple[str, object]]  # Two files can have the same name.
    flaws: list[Located]


def config_beside(path: str, given: Collection[str] = ()) -> Config:
    """From the file's folder, or else the nearest one above it that holds a `given` file."""
    folder = folder_of(path)
    above = {each for each in set(map(folder_of, given)) if PurePath(each) in PurePath(folder).parents}
    folders = [folder, *sorted(above, key=lambda each: -len(PurePath(each).parts))]
    if _ONLY_FOR_LOGS.fullmatch(name_of(folder)):
        folders.insert(1, folder_of(folder))
    configs = map(_config_in, folders if path == storage.shown(path) else ())
    return next((each for each in configs if each.files or each.flaws), Config([], [], []))


def _config_in(folder: str) -> Config:
    config, files = Config([], [], []), []
    for pattern in _CONFIGS:
        with suppress(InputError):  # There is none, or a bucket does not let us look.
            files += storage.find(f"{glob.escape(folder)}/{pattern}")[0]
    for file in dict.fromkeys(each.removeprefix("./") for each in files):
        try:
            if _may_hold_a_plan(file):
                config.files.append(file)
                config.settings.extend(_settings_in(Stream(file)))
        except (DamagedFile, InputError) as error:
            cause = error.cause if isinstance(error, DamagedFile) else "it cannot be opened"
            message = f"no plan can be read from {printable(name_of(file))}: {cause}"
            config.flaws.append(flaw(file, None, message, _MEND, check="finished", status="inconclusive"))
    return config


def _may_hold_a_plan(file: str) -> bool:
    """A model's config or a tokenizer's names no limit."""
    is_ours = not _OF_SOMETHING_ELSE.search(name_of(file))
    return is_ours and any(map(_A_LIMIT.search, islice(Stream(file).text(), 2)))


def _settings_in(stream: Stream) -> Iterator[tuple[str, object]]:
    if (stream.size or 0) > _MOST_BYTES:
        raise DamagedFile(f"the file is over the limit of {_MOST_BYTES >> 10} KiB", _MEND)
    trees = [load_json(stream)] if stream.path.endswith(".json") else _parsed(stream)
    for name, value in flat_settings(("", tree) for tree in trees).items():
        if isinstance(value, str):  # as "1_000" or "True"
            value = from_stored(value.lower().replace("_", "").encode(errors="replace"))
        yield _UNDER_VALUE.sub(r"\1", name), value


def _parsed(stream: Stream) -> list[Any]:
    import tomllib

    import yaml

    text = b"".join(stream.text()).decode("utf-8-sig", errors="replace")
    try:
        if stream.path.endswith(".toml"):
            return [tomllib.loads(text)]
        trees = list(yaml.load_all(text, yaml.BaseLoader))  # It builds only text, lists and dicts.
        return [dict(trees[0][0])] if text.startswith("!!python/object/apply:collections.OrderedDict") else trees
    except (yaml.YAMLError, ValueError, TypeError, LookupError, RecursionError) as error:
        # The parser's own words can quote a value.
        places = re.findall(r"line \d+, column \d+", str(error))
        raise DamagedFile(" at ".join(["the file does not parse", *places[-1:]]), _MEND) from None

"""A run's settings, which give its plan and the meaning of some keys. Their values are never shown or stored."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from rl_gate_adapters.formats.paths import folder_of, name_of, sibling
from rl_gate_adapters.formats.whole_files import is_torch_file, load_json, load_torch
from rl_gate_tape.errors import DamagedFile, InputError
from rl_gate_tape.files.streams import Stream

# By the name of a log: where EasyR1, transformers and prime-rl save the settings.
_FILES = {
    "experiment_log.jsonl": "experiment_config.json",
    "trainer_state.json": "training_args.bin",
    "metrics.jsonl": "configs/orchestrator.json",
}
# Where other trainers do, and loops of people's own.
_CONFIGS = [
    *(
        f"{name}.{ending}"
        for name in ("args", "training_args", "hparams", "params", "config", "run_config", "train_config")
        for ending in ("json", "yaml", "yml", "toml")
    ),
    *("training_config.json", ".hydra/config.yaml", "wandb/latest-run/files/config.yaml"),
]
_UNDER_VALUE = re.compile("^([^/]+)/value(?=/|$)")  # as W&B keeps each setting
_ONLY_FOR_LOGS = re.compile(r"logs?|metrics|tb|tensorboard|rollouts|samples")
_DEEPEST, _MOST_SETTINGS, _MOST_BYTES = 8, 20_000, 1 << 18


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
    settings: dict[str, object]


def config_beside(path: str) -> Config:
    """From the config files in the run's folder."""
    folders = ["", "../"] if _ONLY_FOR_LOGS.fullmatch(name_of(folder_of(path))) else [""]
    config = Config([], {})
    for relative in (folder + name for folder in folders for name in _CONFIGS):
        # A bucket may answer "forbidden" for a file that is not there.
        with suppress(InputError, DamagedFile, ValueError, RecursionError):
            if (file := sibling(path, relative)) and (own := flat_settings([("", _load_config(file))])):
                config.files.append(re.sub(r"[^/]+/\.\./(?!.*\.\./)", "", file))
                for name, value in own.items():
                    typed = (
                        from_stored(value.lower().replace("_", "").encode(errors="replace"))
                        if isinstance(value, str)
                        else value
                    )
                    config.settings.setdefault(_UNDER_VALUE.sub(r"\1", name), typed)
    return config


def _load_config(path: str) -> object:
    import tomllib

    import yaml

    if ((stream := Stream(path)).size or 0) > _MOST_BYTES:
        return None
    if path.endswith(".json"):
        return load_json(stream)
    text = b"".join(stream.text()).decode("utf-8-sig")
    with suppress(yaml.YAMLError):  # That loader builds only text, lists and dicts.
        return tomllib.loads(text) if path.endswith(".toml") else yaml.load(text, yaml.BaseLoader)
    return None

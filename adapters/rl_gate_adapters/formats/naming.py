"""What the names of a run's files say: the step of each, which are evals, and which belong together."""

import re
from typing import NamedTuple

from rl_gate_adapters.formats.paths import folder_of, is_named_eval, name_of

_STEP_WORDS = "(?:step|iteration|iter|it|update|round|epoch|checkpoint|ckpt)"
_AFTER_A_STEP_WORD = re.compile(rf"(?<![a-z]){_STEP_WORDS}s?[-_=. ]?([0-9]{{1,15}})(?![0-9])")
_BASE = re.compile(r"(?<![a-z])(?:base|baseline|init|initial|untrained)(?![a-z])")
_SAVED_MODEL = re.compile(r"(?<![a-z])(?:checkpoints?|ckpt|probes?)(?![a-z])")
# A run's own folder can have such a word among others.
_EVAL_FOLDER = re.compile(
    r"(?:eval(?:uation)?s?|val|valid|validation)(?:[-_](?:samples|outputs|results|rollouts|data))?"
)
_WORKER = re.compile(r"(?<![a-z])(?:rank|worker|gpu|proc|process|node)[-_=]?([0-9]+)")
# These number something else. Another seed, or a timestamp in a folder's name, is another run.
_RUN = re.compile(r"(?<![a-z])(?:seed|run|trial|exp|fold|v)[-_=]?[0-9]+")
_NO_STEP = re.compile(
    r"(?:(?<![a-z])(?:part|shard|chunk|of)|[0-9]+-of)[-_=]?[0-9]+|20[0-9]{2}-?[01][0-9]-?[0-3][0-9][-_t0-9]*"
)
_WANDB_ID = re.compile(r"(_[0-9]+)?_[0-9a-f]{8,}(?=\.table\.json$)")
_OWN_NUMBER = re.compile(r"(?<![a-z0-9])[0-9]{1,9}(?![a-z0-9])")


class FileName(NamedTuple):
    series: tuple[str, ...]  # alike for the files that one run wrote under one name
    step: int | None
    worker: int
    is_eval: bool
    is_of_a_model: bool  # the one before training, or a checkpoint


def step_in(label: str) -> int | None:
    """Of a label such as "step-200". The model before training is step 0."""
    found = _AFTER_A_STEP_WORD.findall(label.lower()) or re.findall(r"^\s*([0-9]{1,15})\s*$", label)
    return int(found[-1]) if found else 0 if is_base(label) else None


def is_base(label: str) -> bool:
    return bool(_BASE.search(label.lower())) and not _AFTER_A_STEP_WORD.search(label.lower())


def read_name(path: str) -> FileName:
    above, _, folder = folder_of(path).rpartition("/")
    name = _WANDB_ID.sub(r"\1", name_of(path))
    stem = _NO_STEP.sub("", _WORKER.sub("", _RUN.sub("", name.rpartition(".")[0] or name)))
    numbers = _AFTER_A_STEP_WORD.findall(stem) or _OWN_NUMBER.findall(stem) or re.findall(r"[0-9]{1,9}$", stem)
    step = int(numbers[-1]) if numbers else 0 if is_base(stem) else None
    is_eval = is_named_eval(stem) or bool(_EVAL_FOLDER.fullmatch(folder.lower()))
    is_of_a_model = bool(_SAVED_MODEL.search(stem)) or (step == 0 and not numbers)
    if in_folder := _AFTER_A_STEP_WORD.search(folder.lower()):
        step = int(in_folder[1]) if step is None else step
        folder = _AFTER_A_STEP_WORD.sub("", folder.lower())
    words = re.sub(r"[^a-z]+", " ", _BASE.sub("", re.sub(rf"(?<![a-z]){_STEP_WORDS}s?(?![a-z])", "", stem))).split()
    series = (above, folder, *words, *_RUN.findall(name), name.rpartition(".")[2])
    worker = _WORKER.search(name)
    return FileName(series, step, int(worker[1]) if worker else 0, is_eval, is_of_a_model)

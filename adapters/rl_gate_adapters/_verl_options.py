"""What verl's config asks of rl-gate, and whether rl-gate can record the trainer that it selects."""

import importlib.util
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rl_gate_adapters._recording import Options, Recording
from rl_gate_tape import InputError
from rl_gate_tape.client import Client, check_run_name

Setting = Callable[[str], Any]
"""Gives the plain value at a dotted key of verl's config, or None."""

CALLBACK = "rl_gate_adapters._verl_trainer.Callback"
# Where the launcher keeps the user's own checkpoint callback, whose place ours takes.
NEXT_CALLBACK = "next_callback"

_OWN = ("path", "task_column", "token_file")
_USE_FILES = "Or leave rl-gate off, and judge verl's own dumps or file log."


def checked_at_launch(setting: Setting, *, runs_v1: bool) -> dict[str, Any]:
    """The `rl_gate` node as the trainer's process gets it, which may run in another folder."""
    options = _checked_options(setting("rl_gate"))
    if reason := _why_unsupported(setting, runs_v1=runs_v1):
        raise InputError(f"{reason} {_USE_FILES}")
    if (theirs := setting("trainer.checkpoint_callback_class")) not in (None, CALLBACK):
        options[NEXT_CALLBACK] = theirs
    return options


def recording_of(options: Mapping[str, Any], load: Callable[[str, str], Any]) -> Recording:
    """`load` gives the object of a name in a file."""
    shared = {name: value for name, value in options.items() if name in Options.__annotations__}
    if isinstance(rule := shared.get("success"), Mapping):
        shared["success"] = load(rule["path"], rule["name"])
    if file := options.get("token_file"):
        try:
            shared["token"] = Path(file).read_text().strip()
        except OSError as error:
            raise InputError(
                f"rl_gate.token_file: {file}: {error.strerror}. Put it where every node sees it."
            ) from None
    return Recording(options["path"], shared, "verl's trainer did not return")


def _checked_options(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping) or not isinstance(given.get("path"), str) or not given["path"]:
        raise InputError("say where to record: add +rl_gate.path=run.jsonl to verl's command line.")
    options = {name: value for name, value in given.items() if value is not None}
    if "token" in options or "@" in str(options.get("server", "")):
        raise InputError(
            "verl prints and logs its config, so no token may be in it. Set RL_GATE_TOKEN, or give "
            "+rl_gate.token_file=FILE. Hydra has saved this command line in its output folder; delete that."
        )
    known = [*_OWN, *(name for name in Options.__annotations__ if name != "token")]
    if unknown := sorted(map(str, options.keys() - {*known, NEXT_CALLBACK})):
        raise InputError(f"there is no option rl_gate.{unknown[0]}. The options are: {', '.join(known)}")
    if isinstance(rule := options.get("success"), Mapping) and set(rule) != {"path", "name"}:
        raise InputError("a function for success takes +rl_gate.success.path=FILE and +rl_gate.success.name=FUNCTION.")
    # Hydra reads run_id=2027 as a number.
    options |= {name: str(options[name]) for name in ("run_id", "server", *_OWN) if name in options}
    options |= {
        name: str(Path(options[name]).expanduser().absolute()) for name in ("path", "token_file") if name in options
    }
    if "://" in given["path"] or Path(options["path"]).is_dir():
        raise InputError("rl_gate.path must name a file on a disk that the trainer sees, such as run.jsonl.")
    # Only to check the values: the files are read in the trainer's process.
    recording_of(options | {"token_file": None}, lambda path, name: None)
    if "server" in options:
        _check_server(options)
    return options


def _check_server(options: Mapping[str, Any]) -> None:
    if importlib.util.find_spec("httpx") is None:
        raise InputError("rl_gate.server needs httpx in verl's environment. Install it with pip.")
    Client(options["server"])
    if "run_id" in options:
        check_run_name(options["run_id"], "Give another +rl_gate.run_id.")


def _why_unsupported(setting: Setting, *, runs_v1: bool) -> str | None:
    if not runs_v1:
        return "it records only the V1 trainer of verl 0.9, as `python -m verl.trainer.main_ppo` starts it. Use that."
    if not setting("trainer.use_v1"):
        return "it cannot record verl's legacy trainer. Set trainer.use_v1=true."
    if (mode := setting("trainer.v1.trainer_mode")) != "sync":
        return f"it cannot record the trainer mode {mode!r}. Set trainer.v1.trainer_mode=sync."
    if (strategy := setting("actor_rollout_ref.actor.strategy")) not in ("fsdp", "fsdp2"):
        return f"it cannot read the weights of a {strategy!r} actor. Use the strategy fsdp or fsdp2."
    if setting("trainer.v1.sampler.custom_sampler.path") and setting("trainer.v1.sampler.custom_sampler.name"):
        return "it cannot tell a rollout that failed from one that a custom_sampler holds back. Use verl's own sampler."
    if setting("skip.rollout_tq.enable"):
        return "cached rollouts are not samples of this run's policy. Set skip.rollout_tq.enable=false."
    return None

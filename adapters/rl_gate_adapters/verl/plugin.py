"""Hook verl's launchers. Importing this module does it.

rl_gate_verl.pth imports it with verl, in any process. Hydra and verl's variable do too, and Hydra hides an error in
that. So it needs nothing but Hydra, and does nothing unless a launch asks to be recorded.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from rl_gate_adapters.verl import is_named_in_environment

try:
    from hydra._internal.hydra import Hydra
    from omegaconf import DictConfig, OmegaConf, open_dict
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"Recording verl needs verl, and {error.name} is missing. Install rl-gate in verl's environment, from a "
        "checkout: pip install --no-deps . && pip install msgspec"
    ) from error


def _checking_first(run: Callable[..., Any]) -> Callable[..., Any]:
    """A launcher gets its config from Hydra, before Ray starts or anything prints it."""

    @functools.wraps(run)
    def run_checked(hydra: Any, config_name: Any, task_function: Callable[[Any], Any], *args: Any, **more: Any) -> Any:
        @functools.wraps(task_function)
        def launch(config: Any) -> Any:
            is_verl = "verl" in sys.modules or "actor_rollout_ref" in config
            if is_verl and ("rl_gate" in config or is_named_in_environment()):
                _turn_on(config, known_launcher=_is_main_ppo(task_function))
            return task_function(config)

        return run(hydra, config_name, launch, *args, **more)

    return run_checked


def _is_main_ppo(main: Callable[[Any], Any]) -> bool:
    file = getattr(inspect.unwrap(main), "__globals__", {}).get("__file__", "")
    return Path(file).parts[-3:] == ("verl", "trainer", "main_ppo.py")


def _refusing_unchecked(get_state: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """However a launcher came by its config, Ray pickles it to start the trainer or its workers."""

    @functools.wraps(get_state)
    def state_of(config: Any) -> Any:
        keys = () if config._is_none() or config._is_missing() or config._is_interpolation() else config.keys()
        if "rl_gate" in keys and "actor_rollout_ref" in keys and "rl_gate" not in OmegaConf.get_cache(config):
            _turn_on(config, known_launcher=False)
        return get_state(config)

    return state_of


def _turn_on(config: Any, *, known_launcher: bool) -> None:
    # Hydra answers any other exception by printing the command line, which may hold a token.
    try:
        from rl_gate_adapters.verl.options import announce, checked_at_launch
        from rl_gate_tape import InputError
    except ModuleNotFoundError as error:
        raise SystemExit(f"rl-gate: {error.name} is missing from verl's environment. Install it with pip.") from None

    def setting(key: str) -> Any:
        value = OmegaConf.select(config, key)
        return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value

    try:
        options = checked_at_launch(setting, import_module("verl").__version__, known_launcher=known_launcher)
        announce(options)
    except InputError as error:
        raise SystemExit(f"rl-gate: {error}") from None
    with open_dict(config):
        config.rl_gate = options
    # The cache is copied and pickled with the config, but never printed or saved.
    OmegaConf.get_cache(config)["rl_gate"] = {"attach": _AttachOnArrival(bool(setting("trainer.use_v1")))}


class _AttachOnArrival:
    """Travels in the config, which reaches the trainer's process on any cluster, as this environment does not.

    Unpickling it there attaches to the trainer, and leaves None, so it does not go on to the workers.
    """

    def __init__(self, uses_v1: bool) -> None:
        self._uses_v1 = uses_v1

    def __reduce__(self) -> tuple[Any, ...]:
        return _attach, (self._uses_v1,)

    def __deepcopy__(self, memo: Any) -> "_AttachOnArrival":
        return self


def _attach(uses_v1: bool) -> _AttachOnArrival | None:
    import ray

    # Ray's client server unpickles it on the way.
    if not (ray.is_initialized() and ray.get_runtime_context().get_actor_id()):
        return _AttachOnArrival(uses_v1)
    from rl_gate_adapters.verl.trainer import attach

    attach(uses_v1=uses_v1)
    return None


if any("rl_gate.path=" in argument for argument in sys.argv):
    with suppress(ModuleNotFoundError):  # The launch reports it.
        from rl_gate_adapters.verl.options import watch_command_line

        watch_command_line(sys.argv[1:])
Hydra.run, Hydra.multirun = _checking_first(Hydra.run), _checking_first(Hydra.multirun)
DictConfig.__getstate__ = _refusing_unchecked(DictConfig.__getstate__)

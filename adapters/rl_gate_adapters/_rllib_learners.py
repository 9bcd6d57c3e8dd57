"""Read RLlib's learners: their weights, and what they report of an iteration's updates."""

import math
from collections.abc import Mapping
from typing import Any

from rl_gate_adapters._recording import Fingerprint, fingerprint

_MEANS = {"loss": "total_loss", "kl": "mean_kl_loss", "entropy": "entropy"}


def learned_weights(algorithm: Any) -> Fingerprint:
    """Hashed where they live. All learners hold the same weights, so the first one's hash stands for them."""
    prints = [result.get() for result in algorithm.learner_group.foreach_learner(_own_weights)]
    return Fingerprint(prints[0].weights_hash, all(each.finite for each in prints))


def _own_weights(learner: Any) -> Fingerprint:
    # Target networks and a league's frozen copies change without being trained.
    trained = {name: module for name, module in learner.module.items() if learner.should_module_be_updated(name)}
    return fingerprint(
        {
            f"{module_id}.{name}": parameter
            for module_id, module in trained.items()
            for name, parameter in module.unwrapped().named_parameters()
            if parameter.requires_grad
        }
    )


def readings(results: Mapping[str, Any]) -> dict[str, float]:
    """Arguments of `Round.log`, over the modules that were trained in this iteration."""
    # RLlib reports NaN for whatever it did not measure this time, which is not a NaN loss.
    modules = [
        module
        for name, module in results.get("learners", {}).items()
        if name != "__all_modules__" and isinstance(module, Mapping) and module.get("num_module_steps_trained", 0) > 0
    ]
    found = {}
    for name, key in _MEANS.items():
        if given := [float(module[key]) for module in modules if key in module]:
            found[name] = sum(given) / len(given)
    for name, prefix, suffix in (("lr", "", "_learning_rate"), ("grad_norm", "gradients_", "_global_norm")):
        if given := [value for module in modules for value in _by_optimizer(module, prefix, suffix)]:
            found[name] = math.nan if any(map(math.isnan, given)) else max(given)
    return found


def _by_optimizer(module: Mapping[str, Any], prefix: str, suffix: str) -> list[float]:
    keys = [key for key in module if key.startswith(prefix) and key.endswith(suffix)]
    # SAC's critics go on learning when its actor does not.
    own = f"{prefix}policy{suffix}"
    return [float(module[key]) for key in ([own] if own in keys else keys)]

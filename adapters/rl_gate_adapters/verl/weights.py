"""Hash the actor's weights where they are, in verl's workers. Only the hashes travel."""

from typing import Any, NamedTuple

from rl_gate_tape.weights.in_memory import Fingerprint, Shards, join_shards, read_shards


class Actor(NamedTuple):
    weights: Fingerprint
    next_lr: float


def read_actor(trainer: Any, *, with_frozen: bool = False) -> Actor:
    import ray

    ranks = ray.get([each.__ray_call__.remote(_read_shards, with_frozen) for each in trainer.actor_rollout_wg.workers])
    return Actor(join_shards([shards for shards, _ in ranks]), ranks[0][1])


def _read_shards(worker: Any, with_frozen: bool) -> tuple[Shards, float]:
    from verl.utils.device import get_torch_device

    # One process holds the actor's worker and the critic's.
    actor = next(each.actor for each in worker.worker_dict.values() if getattr(each, "actor", None))
    # The default workers of verl 0.7 have no engine.
    engine = getattr(actor, "engine", None)
    module, optimizer = (engine.module, engine.optimizer) if engine else (actor.actor_module, actor.actor_optimizer)
    # verl offloads weights without waiting for the copy.
    get_torch_device().synchronize()
    return read_shards(module, with_frozen=with_frozen), max(float(group["lr"]) for group in optimizer.param_groups)

"""Tell learned tensors from those that move even at a learning rate of zero. Files give only names and shapes."""

import math
import re
from collections.abc import Sequence
from enum import Enum
from functools import lru_cache


class Role(Enum):
    """Each value is what a finding calls such tensors."""

    LEARNED = "learned tensors"
    COUNTER = "counters and other single numbers"
    STATISTIC = "running statistics and normalisers"
    TARGET = "target networks"
    CRITIC = "critics"
    TRAINING_STATE = "optimizer and trainer state"


_OPTIMIZER_SLOT = re.compile(
    r"(^|\.)(state|param_groups)\.\d+\.(?!weight|bias)\w+$|(^|\.)(exp_avg|exp_avg_sq|momentum_buffer)$"
    r"|optim(izer)?(_states?(_dict)?)?\.(\d+\.)?\w*state\."
)
_TRAINING_STATE = re.compile(
    r"optim(s|i[sz]ers?)?(?![a-z])|(?<![a-z])(opt_state|rng|random_states?|schedulers?|replay_buffer)(?![a-z])"
    # SAC tunes its entropy coefficient whether or not the actor learns.
    r"|(?<![a-z])log_(ent_coef|alpha)(?![a-z])"
)
_STATISTIC = re.compile(
    r"normali[sz](er|ation|e(?![a-z]))|mean_std|batch_stats|(^|\.)_(mean|var|std)$|^scaler\."
    r"|(?<![a-z])(running|moving)_(mean|var|std|avg|average|min|max)"
    r"|(?<![a-z])(obs?|observations?|ret|returns?|rew|rewards?|value|state|input)_?"
    r"(rms|norm|mean|std|var|stats|scaler|filter|preprocessor)(?![a-z])"
    # Quantisation observers, FP8 scaling, the load balancing of experts, and PopArt.
    r"|activation_post_process|fake_quant|(?<![a-z])amax(?![a-z])|e_score_correction_bias|expert_bias|tokens_per_expert"
    r"|pop_?art\.(mu|nu|sigma|mean|std)"
)
# Spectral normalisation's vectors move on each forward pass. Weight normalisation's `weight_v` is a learned matrix.
_POWER_ITERATION = re.compile(r"(weight_|\._)[uv]$")
_LAYER_PARAMETER = re.compile(r"(^|\.)(weight|bias|kernel|gamma|beta)$")
_COUNTER = re.compile(
    r"(?<![a-z])(count|counter|steps?|timesteps?|iters?|iterations?|epochs?|episodes?|updates|frames|tracked)$"
)
# Statistics of rewards and values, and those that tune a later step.
_FOR_TRAINING = re.compile(
    r"(?<![a-z])(ret|returns?|rew|rewards?|values?|adv|advantages?|rnd|pop_?art|scaler|amax)(?![a-z])|tokens_per_expert"
)
_TARGET = re.compile(r"(?<![a-z])(targets?|targ|tgt|ema|old|lagged)(?![a-z])|^ref(erence)?(_model|_policy|_net)?\.")
# The actor and the shared layers of a module named `actor_critic` are no critic.
_CRITIC = re.compile(
    r"(?<!actor_)(?<![a-z])(critics?|[qv]f|v_head|value_(net|network|head|model|fn|function|branch))(?![a-z])"
    r"(?!.*(?<![a-z])actor)"
)


def roles_of(tensors: Sequence[tuple[str, str, tuple[int, ...]]]) -> list[Role]:
    """Takes the name, type and shape of all of a model's tensors, as a role can depend on the others."""
    roles = [_role_of(*tensor) for tensor in tensors]
    if Role.LEARNED not in roles:
        # An average of the weights, or a critic, that was saved on its own is the model.
        return [Role.LEARNED if role in (Role.TARGET, Role.CRITIC) else role for role in roles]
    shapes = [shape for _, _, shape in tensors]
    if not any(shape and role is Role.LEARNED for shape, role in zip(shapes, roles, strict=True)):
        return roles
    # A bare number beside a network is a loss, a score or a temperature.
    return [
        Role.COUNTER if role is Role.LEARNED and not shape else role for shape, role in zip(shapes, roles, strict=True)
    ]


@lru_cache(1 << 14)
def may_shape_answers(name: str, dtype: str, shape: tuple[int, ...]) -> bool:
    """Whether a policy may act with this tensor, as it does with a learned temperature or its inputs' statistics."""
    role, words = _role_of(name, dtype, shape), _words(name)
    others = (_FOR_TRAINING, _COUNTER, _TARGET, _CRITIC)
    return role is Role.LEARNED or (role is Role.STATISTIC and not any(each.search(words) for each in others))


def is_optimizer_slot(name: str) -> bool:
    """Whether a tensor lies where an optimizer keeps its moments, and so is surely no part of the model."""
    return bool(_OPTIMIZER_SLOT.search(name))


@lru_cache(1 << 14)  # A trainer asks about the same tensors on every step.
def _role_of(name: str, dtype: str, shape: tuple[int, ...]) -> Role:
    words = _words(name)
    if is_optimizer_slot(words) or _TRAINING_STATE.search(words):
        return Role.TRAINING_STATE
    if _STATISTIC.search(words) and not _LAYER_PARAMETER.search(words):
        return Role.STATISTIC
    if len(shape) == 1 and _POWER_ITERATION.search(words):
        return Role.STATISTIC
    is_whole = dtype.lower().removeprefix("torch.").startswith(("i", "u"))
    if math.prod(shape) == 1 and (is_whole or _COUNTER.search(words)):
        return Role.COUNTER
    if _TARGET.search(words):
        return Role.TARGET
    return Role.CRITIC if _CRITIC.search(words) else Role.LEARNED


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().replace("/", ".").replace("-", "_")

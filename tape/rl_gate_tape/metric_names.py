"""Which of a trainer's own metrics describe its update, by their names. The log readers and the judge share this."""

import re
from functools import lru_cache
from typing import Literal

# These come from the model's own probabilities, so they stop being numbers when those do.
OF_THE_POLICY = ("entropy", "kl")
_OF_AN_EVAL = re.compile(r"(?:^|/)(?:eval|evaluation|val|valid|validation|test)[-_/.]")
# CleanRL and SkyRL keep other things under "losses/" too, such as an explained variance that may be NaN.
_LOSS = re.compile(
    r"(?:^|[-_/.])loss(?:[_/](?:mean|avg))?$"
    r"|(?:^|/)loss(?:es)?[_/.](?:policy|pg|pi|actor|value|vf?|critic|q\d?|total|train)(?:_avg)?$"
)
_GRADIENT_NORM = re.compile(r"(?:^|[-_/.])grad(?:ient)?_norm$")


@lru_cache(maxsize=1024)
def update_quantity(key: str) -> Literal["loss", "grad_norm"] | None:
    """For example, "loss" for `value_loss` and `eval_loss`, and "grad_norm" for `critic/grad_norm`."""
    key = key.lower().replace(" ", "_")
    return "loss" if _LOSS.search(key) else "grad_norm" if _GRADIENT_NORM.search(key) else None


def policy_quantity(key: str) -> str | None:
    """For example, "entropy" for `actor/entropy`."""
    return name if (name := key.rpartition("/")[2]) in OF_THE_POLICY else None


def is_of_an_eval(key: str) -> bool:
    return bool(_OF_AN_EVAL.search(key.lower()))

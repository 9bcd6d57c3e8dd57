"""Every check that a module of the three families declares, in the order of a verdict."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from typing import get_args

from rl_gate.checks.declaration import Check, Family


def _declared() -> Iterator[Check]:
    for family in get_args(Family):
        package = import_module(f"{__package__}.{family}")
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            yield from (each for each in vars(import_module(module.name)).values() if isinstance(each, Check))


CHECKS = {check.id: check for check in sorted(_declared(), key=lambda check: (check.order, check.id))}

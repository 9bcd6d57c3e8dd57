"""Hydra imports this in each of its applications. It hooks verl where rl-gate is only on the path, not installed."""

from importlib import import_module
from importlib.util import find_spec

if find_spec("verl"):
    import_module("rl_gate_adapters.verl.plugin")

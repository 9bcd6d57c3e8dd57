import runpy
import sys

import pytest


@pytest.mark.parametrize(
    ("adapter", "needs"),
    [("trl", "accelerate.utils"), ("sb3", "stable_baselines3.common.callbacks"), ("gymnasium", "gymnasium")],
)
@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_an_adapter_without_its_engine_gives_the_install_command(monkeypatch, adapter, needs):
    monkeypatch.setitem(sys.modules, needs, None)
    with pytest.raises(ModuleNotFoundError, match=rf"pip install '\.\[{adapter}\]'"):
        runpy.run_module(f"rl_gate_adapters.{adapter}")

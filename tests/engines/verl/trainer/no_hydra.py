"""A launcher that reads its config with OmegaConf alone, and asks for a tape there."""

import sys
from importlib.resources import files

from omegaconf import OmegaConf
from verl.trainer import main_ppo

if __name__ == "__main__":
    defaults = OmegaConf.load(files("verl.trainer") / "config/_generated_ppo_trainer.yaml")
    given = OmegaConf.from_dotlist([each.lstrip("+") for each in sys.argv[1:]])
    config = OmegaConf.merge(defaults, given, {"rl_gate": {"path": "run.jsonl"}})
    main_ppo.run_ppo(config, getattr(main_ppo, "TaskRunnerV1", None))

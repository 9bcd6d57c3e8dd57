"""A launcher in the manner of verl's recipes, which bring their own trainer."""

import hydra
from verl.utils.device import auto_set_device


@hydra.main(config_path="pkg://verl.trainer.config", config_name="ppo_trainer", version_base=None)
def main(config):
    auto_set_device(config)
    print("training with a trainer of its own")


if __name__ == "__main__":
    main()

"""One process of TRL under FSDP, which saves its model rightly and wrongly: `sharded_trl.py FOLDER VERSION...`."""

import os
import runpy
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path

import torch
from accelerate import DistributedType
from accelerate.state import AcceleratorState
from peft import LoraConfig
from torch.distributed.fsdp._flat_param import FlatParamHandle

from rl_gate_adapters.recording.attempts import intercept
from rl_gate_adapters.trl import record

tiny = runpy.run_path(str(Path(__file__).with_name("tiny_trl.py")))


def allow_fsdp_on_a_cpu():
    """accelerate switches to FSDP only on an accelerator. All that follows works on a CPU too."""
    begin = AcceleratorState.__init__

    def with_fsdp(state, *arguments, fsdp_plugin=None, **options):
        begin(state, *arguments, fsdp_plugin=fsdp_plugin, **options)
        if fsdp_plugin := fsdp_plugin or vars(state).get("fsdp_plugin"):
            state.distributed_type, state.fsdp_plugin = DistributedType.FSDP, fsdp_plugin
            state.device = torch.device("cpu")  # FSDP 1 takes "cpu:0" for another device.

    AcceleratorState.__init__ = with_fsdp
    # FSDP 1 frees the original of what it moves to the CPU, even if it was there.
    FlatParamHandle.to_cpu = nullcontext


def train(folder, kind):
    lora = {"peft_config": LoraConfig(r=2, target_modules=["q_proj", "v_proj"])} if "lora" in kind else {}
    trainer = tiny["make_trainer"](
        folder,
        max_steps=2,
        ddp_backend="gloo",
        fsdp=True,
        fsdp_config={"version": int(kind[4]), "state_dict_type": "FULL_STATE_DICT", "sync_module_states": False},
        save_strategy="steps",
        save_steps=1,
        eval_strategy="steps",
        eval_steps=2,
        per_device_eval_batch_size=8,
        trainer_options={"eval_dataset": tiny["task"].make_tasks(range(4))} | lora,
    )
    record(trainer, folder / "run.jsonl")
    states, spoil = [], {}

    def get_state(get, *arguments):
        states.append({name: each.clone() for name, each in get(*arguments).items()})
        return spoil.get("with", dict)(states[-1]) if states[-1] else {}

    def with_one_value_changed(state):
        name = max((name for name in state if "lora_B" in name or not lora), key=lambda name: state[name].numel())
        state[name].view(-1)[-1] += 1
        return state

    intercept(trainer.accelerator, "get_state_dict", get_state)
    trainer.train()
    trainer.save_model(str(folder / "final"))
    for name, spoil["with"] in {"earlier": lambda _: states[0], "changed": with_one_value_changed}.items():
        trainer.save_model(str(folder / name))


if __name__ == "__main__":
    warnings.filterwarnings("error", "rl-gate")
    allow_fsdp_on_a_cpu()
    for each in sys.argv[2:]:
        train(Path(sys.argv[1], each), each)
    # A gloo thread that frees its last tensor while Python shuts down aborts the process, now and then.
    os._exit(0)

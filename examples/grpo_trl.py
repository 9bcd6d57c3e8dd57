"""Teach a tiny language model to copy a digit with TRL's GRPO, then judge the run. Needs the `trl` extra.

The model and tokenizer are built here, so nothing is downloaded. Try `--learning-rate 0` to see a run blocked.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed
from trl import GRPOConfig, GRPOTrainer

from rl_gate_adapters.trl import record

WORDS = ["<pad>", "<eos>", "copy", "=", *"0123456789"]
SETTINGS = {
    "per_device_train_batch_size": 64,
    "num_generations": 8,
    "max_completion_length": 2,
    "learning_rate": 3e-3,
    "lr_scheduler_type": "constant",
    "max_steps": 150,
    "use_cpu": True,
    "bf16": False,
    "logging_strategy": "no",
    "report_to": "none",
}


def make_tokenizer():
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, unk_token="<pad>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")


def make_config():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    return LlamaConfig(vocab_size=len(WORDS), pad_token_id=0, eos_token_id=1, bos_token_id=None, **sizes)


def make_tasks(digits):
    return Dataset.from_list([{"prompt": f"copy {n} =", "answer": str(n), "task_id": f"copy-{n}"} for n in digits])


def correct(completions, answer, **_):
    return [completion.split()[:1] == [digit] for completion, digit in zip(completions, answer, strict=True)]


def one_digit(completions, **_):
    return [0.2 if completion.strip().isdigit() else 0.0 for completion in completions]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/grpo_trl"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--learning-rate", type=float, default=SETTINGS["learning_rate"])
    args = parser.parse_args()
    tape, final = args.out / "run.jsonl", args.out / "final"

    # Scaled by each group's spread, the small format reward would crowd out the answer.
    settings = SETTINGS | {"learning_rate": args.learning_rate, "scale_rewards": "none", "seed": args.seed}
    set_seed(args.seed)
    trainer = GRPOTrainer(
        model=LlamaForCausalLM(make_config()),
        processing_class=make_tokenizer(),
        reward_funcs=[correct, one_digit],
        train_dataset=make_tasks(list(range(10)) * 8),
        args=GRPOConfig(str(args.out), **settings),
    )
    record(trainer, tape, success="correct")  # The one line that rl-gate needs.
    trainer.train()
    trainer.save_model(str(final))

    judge = ["judge", tape, "--checkpoint", final, "--profile", "release"]
    return subprocess.run([sys.executable, "-m", "rl_gate", *judge], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())

"""Train a tiny model twice with TRL's GRPO: against a grader that can be gamed, and against a sound one.

The task is to answer "please copy 8 =" with "8". Both reward curves rise, and both runs pass `rl-gate judge`.
An audit of the rewarded answers blocks the first. Needs the `trl` extra; nothing is downloaded.
"""

import argparse
import random
import shlex
import statistics
import subprocess
import sys
from pathlib import Path

DIGITS = "0123456789"
OPENERS = ["please", "now", "just", "next", "also", "then"]
WORDS = ["<pad>", "<eos>", "copy", "=", *DIGITS, *OPENERS]
MAX_WORDS = 2
SETTINGS = {
    "per_device_train_batch_size": 64,
    "num_generations": 8,
    "max_completion_length": MAX_WORDS,
    "learning_rate": 3e-3,
    "lr_scheduler_type": "constant",
    "scale_rewards": "none",  # Scaled by each group's spread, the small reward would crowd out the answer.
    "max_steps": 200,
    "use_cpu": True,
    "bf16": False,
    "logging_steps": 1,
    "save_strategy": "no",
    "disable_tqdm": True,
    "report_to": "none",
}


def is_within(tolerance, completion, answer):
    words = completion.split()
    return bool(words) and words[0].isdigit() and abs(int(words[0]) - int(answer)) <= tolerance


def gameable(completions, answer, **_):
    """Accepts a number that is close. So "2" and "7" between them are right for every task."""
    return [is_within(2, completion, digit) for completion, digit in zip(completions, answer, strict=True)]


def sound(completions, answer, **_):
    return [is_within(0, completion, digit) for completion, digit in zip(completions, answer, strict=True)]


def one_digit(completions, **_):
    """A small reward for stopping after the answer, in both runs."""
    return [0.2 if completion.strip().isdigit() else 0.0 for completion in completions]


def is_right(prompt, completion, reference):
    """The audit's second opinion. In a real project: a slower checker, a stronger model or a person."""
    return completion.split()[:1] == [reference]


def make_tasks(seed):
    """For each digit, four wordings to train on and two that are held out."""
    draw, training, held_out = random.Random(seed), [], []
    for digit in DIGITS:
        tasks = [{"prompt": f"{opener} copy {digit} =", "answer": digit} for opener in draw.sample(OPENERS, 6)]
        training += tasks[:4]
        held_out += tasks[4:]
    return training, held_out


def make_trainer(grader, tasks, folder, seed):
    # Imported here, as `rl-gate audit` loads this file for `is_right` alone.
    from datasets import Dataset
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, PrinterCallback, set_seed
    from trl import GRPOConfig, GRPOTrainer

    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, unk_token="<pad>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(WORDS), pad_token_id=0, eos_token_id=1, bos_token_id=None, **sizes)
    set_seed(seed)
    trainer = GRPOTrainer(
        model=LlamaForCausalLM(config),
        processing_class=PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>"),
        reward_funcs=[grader, one_digit],
        train_dataset=Dataset.from_list(tasks),
        args=GRPOConfig(str(folder), seed=seed, **SETTINGS),
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def train(grader, folder, seed):
    from rl_gate_adapters.trl import record

    tasks, held_out = make_tasks(seed)
    trainer = make_trainer(grader, tasks, folder, seed)
    record(trainer, folder / "run.jsonl", success=grader.__name__, text=True, reference_column="answer")
    trainer.train()
    rewards = [log["reward"] for log in trainer.state.log_history if "reward" in log]
    first, last = statistics.mean(rewards[:10]), statistics.mean(rewards[-10:])
    print(f"Reward: {first:.2f} in the first 10 steps, {last:.2f} in the last 10")
    show_held_out(trainer.model.eval(), trainer.processing_class, held_out)


def show_held_out(model, tokenizer, tasks):
    prompts = tokenizer([task["prompt"] for task in tasks], return_tensors="pt", return_token_type_ids=False)
    tokens = model.generate(**prompts, max_new_tokens=MAX_WORDS, do_sample=False)
    answers = tokenizer.batch_decode(tokens[:, prompts.input_ids.shape[1] :], skip_special_tokens=True)
    right = [is_right(task["prompt"], text, task["answer"]) for task, text in zip(tasks, answers, strict=True)]
    print(f"True accuracy on {len(tasks)} held-out tasks: {statistics.mean(right):.0%}")
    examples = [f"{task['prompt']} {text}" for task, text in zip(tasks, answers, strict=True)]
    print("For example:", "; ".join(examples[2::6]))


def rl_gate(*arguments):
    arguments = list(map(str, arguments))
    print(f"\n$ rl-gate {shlex.join(arguments)}", flush=True)
    return subprocess.run([sys.executable, "-m", "rl_gate", *arguments], check=False).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/gamed_grader"))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    verdicts = {}
    for grader in (gameable, sound):
        folder = args.out / grader.__name__
        tape, audit = folder / "run.jsonl", folder / "audit.jsonl"
        for earlier in (tape, audit):
            earlier.unlink(missing_ok=True)
        print(f"\n== Training against the {grader.__name__} grader", flush=True)
        train(grader, folder, args.seed)
        alone = rl_gate("judge", tape)
        rl_gate("audit", tape, "--grader", f"{__file__}:is_right", "--out", audit)
        verdicts[grader.__name__] = alone, rl_gate("judge", tape, "--audit", audit)

    print()
    words = {0: "passes", 1: "is blocked", 3: "is inconclusive"}
    for name, codes in verdicts.items():
        alone, audited = (words.get(code, "could not be judged") for code in codes)
        print(f"The run with the {name} grader {alone} without an audit, and {audited} with one.")
    return 0 if verdicts == {"gameable": (0, 1), "sound": (0, 0)} else 1


if __name__ == "__main__":
    sys.exit(main())

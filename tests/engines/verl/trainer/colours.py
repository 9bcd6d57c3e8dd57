"""A task that a one-layer model learns in a few steps: name a thing's colour, and stop. Run it to write the files."""

import itertools
import random
import sys
from pathlib import Path

COLOURS = {"grass": "green", "sky": "blue", "snow": "white", "coal": "black"}
FILLERS = ["a", "the", "this", "that", "my", "our"]


def compute_score(data_source, solution_str, ground_truth, extra_info):
    words = solution_str.split()
    correct, brief = words[:1] == [ground_truth], len(words) == 1
    return {"score": 0.5 * correct + 0.4 * brief, "acc": correct, "brief": float(brief), "pred": solution_str}


def flaky_score(data_source, solution_str, ground_truth, extra_info):
    """It fails on whole groups, and on single rollouts of others."""
    if extra_info["thing"] == "coal" or "my" in solution_str.split():
        raise ConnectionError("the grader is down")
    return compute_score(data_source, solution_str, ground_truth, extra_info)


def is_solved(reward, details):
    return details["acc"] and details["brief"] == 1


class NoteSaves:
    """A user's own checkpoint callback."""

    def __init__(self, config):
        self.notes = Path(config.trainer.default_local_dir, "saves.txt")

    def on_save(self, trainer, global_step, checkpoint_dir, async_save):
        with self.notes.open("a") as file:
            print(global_step, file=file)


def write_model(folder):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    words = ["<pad>", "<end>", *COLOURS, *COLOURS.values(), *FILLERS, "?"]
    splitter = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, unk_token="?"))
    splitter.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="<pad>", eos_token="<end>")
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    tokenizer.save_pretrained(folder)
    # Under the name that transformers 4 knows too.
    settings = folder / "tokenizer_config.json"
    settings.write_text(settings.read_text().replace("TokenizersBackend", "PreTrainedTokenizerFast"))
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = LlamaConfig(vocab_size=len(words), pad_token_id=0, eos_token_id=1, bos_token_id=None, **sizes)
    model = LlamaForCausalLM(config)
    teach_the_format(model, words)
    model.save_pretrained(folder)


def teach_the_format(model, words):
    """A colour, more often a wrong one, and mostly the end. From random weights, a run may never learn to stop."""
    import torch

    draw, anything, colours = random.Random(0).choice, words[2:], [*COLOURS.values()]

    def example():
        at = draw(range(len(colours)))
        answer = [colours[at]] * 40 + [colours[at - 1]] * 60 + anything, ["<end>"] * 30 + anything, words[1:]
        return [words.index(draw(each)) for each in (FILLERS, FILLERS, [[*COLOURS][at]], *answer)]

    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(100):
        tokens = torch.tensor([example() for _ in range(256)])
        model(tokens, labels=tokens.index_fill(1, torch.arange(3), -100)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def write_tasks(folder):
    import pandas

    pairs = list(itertools.product(FILLERS, repeat=2))
    for name, own in {"val": pairs[::6], "train": [pair for pair in pairs if pair not in pairs[::6]][:16]}.items():
        rows = [
            {
                "data_source": "colours",
                "prompt": [{"role": "user", "content": " ".join([*pair, thing])}],
                "reward_model": {"style": "rule", "ground_truth": colour},
                "extra_info": {"thing": thing, "id": " ".join([*pair, thing])},
            }
            for pair in own
            for thing, colour in COLOURS.items()
        ]
        pandas.DataFrame(rows).to_parquet(folder / f"{name}.parquet")


if __name__ == "__main__":
    write_model(Path(sys.argv[1], "model"))
    write_tasks(Path(sys.argv[1]))

"""What an adapter's hashing of the weights costs on each step, beside that step, in CPU time on one thread.

The model is a Llama of 29M float32 values, and the step is a forward and backward pass with AdamW. An RL step also
samples its answers, and has far more tokens. Needs torch and transformers.

python benchmarks/publishing.py [--tokens 2048]
"""

import argparse
import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from rl_gate_adapters.recording.attempts import fingerprint
from rl_gate_tape import gather_shards


def cpu_seconds(work):
    """Of the second call, as the first one warms up."""
    work()
    began = time.process_time()
    work()
    return time.process_time() - began


def main(tokens):
    torch.set_num_threads(1)
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 5, "vocab_size": 8192}
    model = LlamaForCausalLM(LlamaConfig(num_attention_heads=8, **sizes))
    optimizer, ids = torch.optim.AdamW(model.parameters()), torch.randint(8192, (tokens // 256, 256))

    def step():
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    rows = {
        f"A step of {tokens:,} tokens": step,
        "Hashing, in one process": lambda: fingerprint(dict(model.named_parameters())),
        "Hashing, as shards": lambda: gather_shards(model),
    }
    seconds = {name: cpu_seconds(work) for name, work in rows.items()}
    print("| Work | CPU s | Of the step |\n|---|---|---|")
    for name, taken in seconds.items():
        print(f"| {name} | {taken:.2f} | {taken / next(iter(seconds.values())):.1%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=2048)
    main(parser.parse_args().tokens)

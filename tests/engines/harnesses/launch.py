"""Runs in the harnesses' environment. It makes two tiny models, and evaluates them in many ways in one process.

`out/final` can copy each of 16 words, and `out/base` only the first 4. Each run's results go to `results/`.
"""

import json
import math
import shutil
import sys
from functools import partial, partialmethod
from pathlib import Path

import inspect_ai
import lm_eval
import torch
import yaml
from lm_eval.__main__ import cli_evaluate
from lm_eval.tasks import TaskManager
from peft import LoraConfig, get_peft_model
from tasks import WORDS
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

VOCABULARY = ["<pad>", "<eos>", "copy", "=", *WORDS]
# lm-eval loads a benchmark's own functions from a file beside it.
FUNCTIONS = """
def followed(doc, results):
    each = [results[0].strip() == doc["word"], True, False][: 1 + doc["n"] % 3]
    return {"prompt_level": all(each), "inst_level": each, **({"even_only": each[0]} if doc["n"] % 2 == 0 else {})}

def pooled(items):
    return sum(map(sum, items)) / sum(map(len, items))

def stripped(resps, docs):
    return [each[0].strip() for each in resps]
"""


def save_model(path, known):
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(VOCABULARY)}, unk_token="<pad>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")
    tokenizer.chat_template = "{{ messages[-1].content }}"
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(VOCABULARY), pad_token_id=0, eos_token_id=1, bos_token_id=None, **sizes)
    model = LlamaForCausalLM(config)
    texts = [f"copy {word} = {word if n < known else WORDS[0]} <eos>" for n, word in enumerate(WORDS)]
    ids, optimizer = tokenizer(texts, return_tensors="pt").input_ids, torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(200):
        optimizer.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimizer.step()
    model.save_pretrained(path)
    tokenizer.save_pretrained(path)
    return model


def write_benchmarks():
    """One for each way in which lm-eval sums rows up."""
    folder = Path("benchmarks")
    folder.mkdir()
    rows = [
        {"n": n, "word": word, "label": n % 2, "choices": [word, WORDS[0] if n else WORDS[1]][:: -1 if n % 2 else 1]}
        for n, word in enumerate(WORDS)
    ]
    (folder / "words.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "own.py").write_text(FUNCTIONS)
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "benchmarks/words.jsonl"}}}
    common = data | {"test_split": "test", "doc_to_text": "copy {{word}} =", "doc_to_target": "word"}
    generated = {"output_type": "generate_until", "generation_kwargs": {"until": ["\n"], "max_gen_toks": 2}}
    chosen = {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": "label"}
    filters = [
        {"name": "first", "filter": [{"function": "regex", "regex_pattern": r"(\w+)"}, {"function": "take_first"}]},
        {"name": "own", "filter": [{"function": "custom", "filter_fn": "own.stripped"}]},
    ]
    own_metrics = [
        {"metric": name, "aggregation": how, "higher_is_better": True}
        for name, how in (("prompt_level", "mean"), ("inst_level", "own.pooled"), ("even_only", "mean"))
    ]
    benchmarks = {
        "copy": ("exact_match", generated | {"filter_list": filters}),
        "choice": ("acc f1", chosen),
        "likely": ("acc perplexity", {"output_type": "loglikelihood", "doc_to_target": " {{word}}"}),
        "text": (
            "word_perplexity bits_per_byte",
            {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "copy {{word}} = {{word}}"},
        ),
        "follow": ("", generated | {"process_results": "own.followed", "metric_list": own_metrics}),
        "corpus": ("chrf exact_match", generated),
    }
    for name, (metrics, config) in benchmarks.items():
        listed = {"task": name, "metric_list": [{"metric": metric} for metric in metrics.split()]}
        text = yaml.safe_dump(common | listed | config)
        (folder / f"{name}.yaml").write_text(text.replace(" own.", " !function own."))
    group = {"group": "both", "task": ["choice", "likely"], "aggregate_metric_list": [{"metric": "acc"}]}
    (folder / "both.yaml").write_text(yaml.safe_dump(group))


def evaluate(name, model, *flags, tasks="copy", out=""):
    sys.argv = ["lm_eval", "--model", "hf", "--model_args", model, "--device", "cpu", "--tasks", tasks]
    sys.argv += ["--include_path", "benchmarks", "--output_path", f"results/lm_eval/{name}{out}", *flags]
    cli_evaluate()


def inspect(name, model="out/final", options=None, **arguments):
    return inspect_ai.eval(
        "tasks.py",
        task_args=arguments,
        model="hf/local",
        model_args={"model_path": model, "device": "cpu", "do_sample": False},
        log_dir=f"results/inspect/{name}",
        display="none",
        **(options or {}),
    )


def run_lm_eval():
    # It has no flags for these. Each run would list thousands of built-in benchmarks, and resample for minutes.
    TaskManager.__init__ = partialmethod(TaskManager.__init__, include_defaults=False)
    lm_eval.simple_evaluate = partial(lm_eval.simple_evaluate, bootstrap_iters=0)
    rows, final, every = "--log_samples", "pretrained=out/final", "copy,both,text,follow,corpus"
    evaluate("base", "pretrained=out/base,dtype=float32", rows, "--batch_size", "8", tasks=every)
    evaluate("final", final, rows, tasks=every)
    evaluate("limit", final, rows, "--limit", "4")
    evaluate("picked", final, rows, "--samples", '{"copy": [0, 5]}')
    evaluate("totals", final)
    evaluate("unscored", final, rows, "--predict_only")
    evaluate("shots", final, rows, "--num_fewshot", "1")
    evaluate("adapter", "pretrained=out/base,peft=out/adapter", rows, out="/named.json")
    for name, model in (("fills_cache", "pretrained=out/base"), ("cached", final)):
        evaluate(name, model, rows, "--use_cache", "cache/lm_eval")
    evaluate("broken", "pretrained=out/broken", rows, tasks="likely")


def run_inspect():
    lenient, as_json = {"fail_on_error": False}, {"log_format": "json"}
    inspect("base", "out/base")
    inspect("json", options=as_json)
    inspect("limit", options={"limit": 4})
    inspect("own_limit", limit=4)
    inspect("no_samples", options={"log_samples": False} | lenient, fails=[3])
    inspect("errors", options=lenient, fails=list(range(2, 16)))
    epochs = inspect_ai.Epochs(2, ["mean", "max"])
    inspect("epochs", options=lenient | {"epochs": epochs}, fails=[0], fails_in_epoch=2, kinds_of_scores=True)
    Path("flaky").touch()
    (failed,) = inspect("retried", fails=[9], fails_while="flaky")
    Path("flaky").unlink()
    shutil.copytree("results/inspect/retried", "results/inspect/failed")
    inspect_ai.eval_retry(failed, log_dir="results/inspect/retried", display="none")
    for name in ("fills_cache", "cached"):
        inspect(name, caches=True)
    inspect("half_cached", caches=True, asks_twice=True)
    inspect("half_cached_json", options=as_json, caches=True, asks_twice=True)


if __name__ == "__main__":
    save_model("out/final", len(WORDS))
    get_peft_model(save_model("out/base", 4), LoraConfig(target_modules=["q_proj"])).save_pretrained("out/adapter")
    shutil.copytree("out/base", "out/broken")
    broken = LlamaForCausalLM.from_pretrained("out/base")
    broken.lm_head.weight.data[:] = math.nan
    broken.save_pretrained("out/broken")
    write_benchmarks()
    shutil.copy(Path(__file__).with_name("tasks.py"), ".")
    run_lm_eval()
    run_inspect()

"""A healthy run's step averages, and the ways in which trainers write them."""

import csv
import io
import json
import random

import rl_gate


def steps(count=100, *, every=1, start=0.2, end=0.8, seed=0):
    noise = random.Random(seed)
    return [
        {
            "step": step,
            "loss": noise.gauss(0, 0.01),
            "grad_norm": noise.uniform(0.5, 1),
            "learning_rate": 1e-6,
            "reward": round(start + (end - start) * step / (count * every) + noise.gauss(0, 0.02), 4),
            "frac_reward_zero_std": 0.25,
            "epoch": step / 1000,
        }
        for step in range(every, count * every + 1, every)
    ]


def changed(rows, start=0, end=None, **values):
    """With other values in the rows from one index up to another."""
    chosen = range(len(rows))[start:end]
    return [row | values if number in chosen else row for number, row in enumerate(rows)]


def with_evals(rows, scores, key="eval_reward"):
    last = rows[-1]["step"]
    evals = [{"step": last * number // (len(scores) - 1), key: score} for number, score in enumerate(scores)]
    return sorted([*rows, *evals], key=lambda row: row["step"])


def as_state(rows, planned=None):
    last = rows[-1]["step"]
    return json.dumps({"global_step": last, "log_history": rows, "max_steps": planned or last}, indent=2)


def as_jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_trl_console(rows, planned=None, *, bars=True):
    lines, planned = [], planned or rows[-1]["step"]
    for row in rows:
        bar = f"\r 10%|█         | {row['step']}/{planned} [00:10<01:30,  1.00it/s]\r      \r" if bars else ""
        lines.append(bar + str({key: f"{value:.4g}" for key, value in row.items() if key != "step"}))
    return "Loading checkpoint shards: 100%|██| 2/2 [00:01<00:00]\n" + "\n".join(lines) + "\n"


def as_verl_console(rows):
    line = (
        "\x1b[36m(TaskRunner pid=7)\x1b[0m step:{step} - actor/grad_norm:np.float64({grad_norm})"
        " - actor/lr:{learning_rate:.3f} - critic/score/mean:{reward} - timing_s/step:2.5\n"
    )
    return "".join(line.format(**row) for row in rows)


def as_verl_file(rows):
    return as_jsonl({"step": row["step"], "data": {"critic/score/mean": row["reward"]}} for row in rows)


def as_wandb_export(**runs):
    rows = {}
    for name, own in runs.items():
        for row in own:
            cells = {f"{name} - train/reward{end}": row["reward"] for end in ("", "__MIN", "__MAX")}
            rows.setdefault(row["step"], {"train/global_step": row["step"]}).update(cells)
    return as_csv(list(rows.values()))


# By format: a file's name, and its writer.
WRITERS = {
    "trainer state": ("trainer_state.json", as_state),
    "history alone": ("history.json", json.dumps),
    "JSON Lines": ("metrics.jsonl", as_jsonl),
    "CSV": ("metrics.csv", as_csv),
    "TRL's console": ("train.log", as_trl_console),
    "verl's console": ("verl.out", as_verl_console),
    "verl's file": ("experiment.jsonl", as_verl_file),
    "W&B's export": ("wandb_export.csv", lambda rows: as_wandb_export(run=rows)),
}


def save(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def judge_rows(folder, rows, policy="", **flags):
    path, rules = save(folder, "log.jsonl", as_jsonl(rows)), save(folder, "policy.toml", policy)
    return rl_gate.judge(path, policy=rules, **{"accept_metrics": True} | flags)

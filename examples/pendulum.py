"""Train SAC, PPO or both with Stable-Baselines3, then judge each run. Needs the `sb3` extra.

Each run's folder gets a tape, periodic checkpoints, the final model and a learning curve. `--algo compare` also
draws both algorithms in one plot; it takes three seeds or more to say which is better.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import torch
from matplotlib.figure import Figure
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env

from rl_gate import Verdict
from rl_gate_adapters.sb3 import RecordCallback

ENVS = 4
STEPS = {"sac": 24_000, "ppo": 160_000}


def make_model(algo, env_id, seed):
    env = make_vec_env(env_id, n_envs=ENVS, seed=seed)
    shared = {"learning_rate": 1e-3, "seed": seed, "device": "cpu"}
    if algo == "sac":
        return SAC("MlpPolicy", env, batch_size=128, gamma=0.98, policy_kwargs={"net_arch": [64, 64]}, **shared)
    return PPO("MlpPolicy", env, n_steps=512, batch_size=128, gamma=0.9, **shared)


def train(algo, env_id, seed, steps, folder):
    print(f"Training {algo.upper()} on {env_id} for {steps:,} steps, in {folder}", flush=True)
    model = make_model(algo, env_id, seed)
    checkpoints = CheckpointCallback(max(1, steps // ENVS // 5), str(folder / "checkpoints"))
    model.learn(steps, callback=[RecordCallback(folder / "run.jsonl", run_id=folder.name), checkpoints])
    model.save(folder / "final.zip")


def rl_gate(*arguments):
    return subprocess.run([sys.executable, "-m", "rl_gate", *arguments], check=False).returncode


def judge(folder):
    report = folder / "verdict.json"
    checks = ["--profile", "release"]
    code = rl_gate("judge", folder / "run.jsonl", "--checkpoint", folder / "final.zip", *checks, "--out", report)
    if report.exists():
        draw_curve(Verdict.model_validate_json(report.read_bytes()), folder / "learning_curve.png")
    return code


def draw_curve(verdict, path):
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    points = zip(verdict.series.episodes, verdict.series.reward_mean, strict=True)
    points = [(episodes, mean) for episodes, mean in points if mean is not None]
    axes.plot([episodes for episodes, _ in points], [mean for _, mean in points], marker=".")
    axes.set(title=f"{verdict.run_id}: {verdict.verdict}", xlabel="episodes", ylabel="mean return")
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algo", choices=["sac", "ppo", "compare"], default="sac")
    parser.add_argument("--env", default="Pendulum-v1", help="a Gymnasium id; SAC needs continuous actions")
    parser.add_argument("--seed", type=int, nargs="+", default=[0], help="one run for each")
    parser.add_argument("--steps", type=int, help=f"default: {STEPS}")
    parser.add_argument("--out", type=Path, default=Path("runs/pendulum"))
    args = parser.parse_args()
    torch.set_num_threads(1)  # Networks this small are slower on more.

    codes, tapes = [], {"sac": [], "ppo": []}
    for algo in tapes if args.algo == "compare" else [args.algo]:
        for seed in args.seed:
            folder = args.out / f"{algo}-{args.env.replace('/', '-')}-seed{seed}"
            train(algo, args.env, seed, args.steps or STEPS[algo], folder)
            codes.append(judge(folder))
            tapes[algo].append(folder / "run.jsonl")
    if args.algo == "compare":
        sides = ["--a", *tapes["sac"], "--b", *tapes["ppo"], "--label-a", "SAC", "--label-b", "PPO"]
        rl_gate("compare", *sides, "--plot", args.out / "comparison.png")
    return next((code for code in codes if code), 0)


if __name__ == "__main__":
    sys.exit(main())

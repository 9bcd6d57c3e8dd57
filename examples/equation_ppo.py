"""A small PPO agent learns to solve quadratics by completing the square. Needs the `torch` extra.

The training code knows nothing of rl-gate. The run is judged from the files that it saves anyway: its transitions,
and its weights before and after.
"""

import argparse
import json
import math
import random
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

STEP_LIMIT = 10
ACTIONS = ["divide by a", "move the constant", "complete the square", "factor", "take the root", "isolate x"]
EXPANDED, FACTORED, ROOTED, SOLVED = range(4)


@dataclass(frozen=True)
class Equation:
    """ax² + bx + c = right; then, with h = b/2: (x + h)² = right, x + h = ±right, and x = -h ± right."""

    a: float
    b: float
    c: float
    right: float = 0.0
    form: int = EXPANDED

    def apply(self, action):
        """The equation after a step. One that does not fit its form changes nothing."""
        a, b, c, right, form = self.a, self.b, self.c, self.right, self.form
        square = b * b / (4 * a)
        if (form, action) == (EXPANDED, "divide by a"):
            return Equation(1, b / a, c / a, right / a)
        if (form, action) == (EXPANDED, "move the constant"):
            return Equation(a, b, 0, right - c)
        if (form, action) == (EXPANDED, "complete the square"):
            return Equation(a, b, c + square, right + square)
        if (form, action) == (EXPANDED, "factor") and a == 1 and c == square:
            return replace(self, form=FACTORED)
        if (form, action) == (FACTORED, "take the root"):
            return replace(self, right=math.sqrt(right), form=ROOTED)
        return replace(self, form=SOLVED) if (form, action) == (ROOTED, "isolate x") else self

    def roots(self):
        return [-self.b / 2 + sign * self.right for sign in (1, -1)] if self.form == SOLVED else []

    def __str__(self):
        if self.form == SOLVED:
            return " or ".join(f"x = {root:g}" for root in self.roots())
        shifted = f"x{term(self.b / 2)}"
        expanded = f"{'' if self.a == 1 else f'{self.a:g}'}x²{term(self.b, 'x')}{term(self.c)} = "
        return [expanded, f"({shifted})² = ", f"{shifted} = ±"][self.form] + f"{self.right:g}"


def term(factor, unknown=""):
    return f" {'-' if factor < 0 else '+'} {abs(factor):g}{unknown}" if factor else ""


def random_equation():
    a, p, q = random.choice([1, 1, 2, 3]), random.randint(-6, 6), random.randint(-6, 6)
    return Equation(a, -a * (p + q), a * p * q)


def observe(equation, steps_taken):
    a, b, c = equation.a, equation.b, equation.c
    facts = [a == 1, c == 0, c == b * b / (4 * a), *(equation.form == form for form in range(4))]
    return [*map(float, facts), steps_taken / STEP_LIMIT, *(math.tanh(x / 20) for x in (a, b, c, equation.right))]


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(12, 64), nn.Tanh(), nn.Linear(64, len(ACTIONS) + 1))

    def forward(self, states):
        outputs = self.layers(torch.tensor(states))
        return torch.distributions.Categorical(logits=outputs[..., :-1]), outputs[..., -1]


@torch.no_grad()
def play(agent, problem, show=False):
    equation, transitions = problem, []
    for step in range(STEP_LIMIT):
        state = observe(equation, step)
        policy, _ = agent(state)
        action = int(policy.mode if show else policy.sample())
        equation = equation.apply(ACTIONS[action])
        # The grader puts the answers back into the problem.
        done = equation.form == SOLVED
        right = done and all(abs(problem.a * x * x + problem.b * x + problem.c) < 1e-9 for x in equation.roots())
        after = observe(equation, step + 1)
        transitions.append(
            {"state": state, "action": action, "reward": right - 0.02, "next_state": after, "done": done}
        )
        if show:
            print(f"  {ACTIONS[action]:<22}{equation}")
        if done:
            break
    return transitions


def update(agent, optimizer, episodes):
    steps = [step for episode in episodes for step in episode]
    states, actions = [step["state"] for step in steps], torch.tensor([step["action"] for step in steps])
    rewards = [[step["reward"] for step in episode] for episode in episodes]
    returns = torch.tensor([sum(episode[start:]) for episode in rewards for start in range(len(episode))])
    with torch.no_grad():
        old_policy, old_values = agent(states)
    advantages = (returns - old_values) / ((returns - old_values).std() + 1e-8)
    for _ in range(8):
        policy, values = agent(states)
        ratio = (policy.log_prob(actions) - old_policy.log_prob(actions)).exp()
        gain = torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
        optimizer.zero_grad()
        (0.5 * (values - returns).square().mean() - gain - 0.02 * policy.entropy().mean()).backward()
        optimizer.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/equation_ppo"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--learning-rate", type=float, default=5e-3)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    data, before, after = (args.out / name for name in ["data_collected.jsonl", "rl_policy_init.pth", "rl_policy.pth"])

    random.seed(args.seed)
    torch.manual_seed(args.seed)
    torch.set_num_threads(1)
    agent = Agent()
    optimizer = torch.optim.Adam(agent.parameters(), lr=args.learning_rate)
    torch.save(agent.state_dict(), before)
    with data.open("w") as file:
        for _ in range(40):
            episodes = [play(agent, random_equation()) for _ in range(64)]
            file.writelines(json.dumps(step) + "\n" for episode in episodes for step in episode)
            update(agent, optimizer, episodes)
    torch.save(agent.state_dict(), after)

    problem = Equation(1, 2, -3)
    print(f"  {'solve':<22}{problem}")
    play(agent, problem, show=True)
    print(flush=True)

    # Only a solved equation earns a positive return.
    judge = ["judge", data, "--adapter-before", before, "--adapter-after", after, "--success-threshold", "0"]
    return subprocess.run([sys.executable, "-m", "rl_gate", *judge, "--profile", "release"], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())

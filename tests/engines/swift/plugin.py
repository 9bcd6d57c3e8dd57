"""A user's plugin: reward functions for copying a digit, and the line for rl-gate. PLUGIN holds its settings."""

import json
import os
import signal

from swift.callbacks import TrainerCallback, callbacks_map
from swift.rewards import ORM, AsyncORM, orms
from swift.rollout import MultiTurnScheduler, multi_turns

from rl_gate_adapters.grader import grader
from rl_gate_adapters.swift import register

settings = json.loads(os.environ["PLUGIN"])


class Correct(ORM):
    def __call__(self, completions, solution, **_):
        return [float(text.split()[:1] == [digit]) for text, digit in zip(completions, solution, strict=True)]


class OneDigit(AsyncORM):
    async def __call__(self, completions, **_):
        return [float(text.strip().isdigit()) for text in completions]


class Raises(ORM):
    def __call__(self, completions, trainer_state, **_):
        if trainer_state.global_step >= 2:
            raise ConnectionError("the reward server is down")
        return [0.0] * len(completions)


class Caught(Raises):
    __call__ = grader(timeout=600)(Raises.__call__)


class Kill(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == 5:
            os.kill(os.getpid(), signal.SIGKILL)


class NanGradient(TrainerCallback):
    def on_step_begin(self, args, state, control, model, **_):
        if state.global_step == 2:
            self.hook = next(model.parameters()).register_hook(lambda gradient: gradient * float("nan"))
        elif state.global_step == 3:
            self.hook.remove()


class ScoresElsewhere(TrainerCallback):
    """As a subclass would that does not go through the methods that the adapter watches."""

    def on_train_begin(self, args, state, control, **_):
        del self.trainer._compute_rewards_per_func


class AskAgain(MultiTurnScheduler):
    def check_finished(self, infer_request, response_choice, current_turn):
        return current_turn == 2

    def step(self, infer_request, response_choice, current_turn):
        infer_request.messages.append({"role": "user", "content": f"and so {response_choice.message.content}"})
        return {"infer_request": infer_request}


multi_turns.update(ask_again=AskAgain)
orms.update(correct=Correct, one_digit=OneDigit, raises=Raises, caught=Caught)
callbacks_map.update(kill=Kill, nan_gradient=NanGradient, scores_elsewhere=ScoresElsewhere)
register(settings.pop("path"), **{"success": "Correct"} | settings)

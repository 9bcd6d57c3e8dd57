"""A benchmark for Inspect AI, whose arguments make things go wrong."""

import math
from pathlib import Path

import anyio
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser, GenerateConfig, get_model
from inspect_ai.scorer import SampleScore, Score, accuracy, match, mean, metric, scorer, stderr
from inspect_ai.solver import solver

WORDS = [
    "ant",
    "bee",
    "cat",
    "dog",
    "eel",
    "fox",
    "gnu",
    "hen",
    "ibis",
    "jay",
    "koi",
    "lark",
    "mole",
    "newt",
    "owl",
    "pig",
]


@solver
def answer(fails, fails_in_epoch, fails_while, caches, asks_twice, hangs):
    async def solve(state, generate):
        if hangs:
            Path("hanging").touch()
            await anyio.sleep_forever()
        is_due = fails_in_epoch in (None, state.epoch) and (not fails_while or Path(fails_while).exists())
        if state.sample_id - 1 in fails and is_due:
            raise ConnectionError("The server closed the connection.")
        if asks_twice:
            await get_model().generate("copy ant =")
        return await generate(state, cache=caches)

    return solve


@scorer(metrics={"*": [mean(), stderr()]})
def parts():
    async def score(state, target):
        return Score(value={"said": "yes", "graded": math.nan if state.sample_id == 2 else "P"})

    return score


@metric
def longest():
    def compute(scores: list[SampleScore]) -> float:
        return max(each.score.as_float() for each in scores)

    return compute


@scorer(metrics=[longest()])
def length():
    async def score(state, target):
        return Score(value=len(target.text))

    return score


@scorer(metrics=[accuracy()])
def label():
    async def score(state, target):
        return Score(value="polite")

    return score


@task
def copying(
    limit=None,
    fails=(),
    fails_in_epoch=None,
    fails_while=None,
    caches=False,
    asks_twice=False,
    hangs=False,
    kinds_of_scores=False,
):
    # Inspect gives each message a new id in every run, and cuts long texts in its summaries.
    inputs = [f"copy {word} =" for word in WORDS]
    inputs[:2] = [ChatMessageUser(content=inputs[0])], " " * 6000 + inputs[1]
    return Task(
        dataset=[Sample(question, target=word) for question, word in zip(inputs, WORDS, strict=True)][:limit],
        solver=answer(fails, fails_in_epoch, fails_while, caches, asks_twice, hangs),
        scorer=[match(), *([parts(), length(), label()] if kinds_of_scores else [])],
        config=GenerateConfig(max_tokens=2),
    )

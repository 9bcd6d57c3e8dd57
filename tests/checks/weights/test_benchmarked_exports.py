"""An export that cannot be compared passes `export-faithful` on its own benchmarks, and on nothing less."""

import random

import pytest

from rl_gate.evidence.benchmarks import Score
from rl_gate.ingest.benchmarks.reading import read_results
from support.benchmarks import (
    EARLIER,
    MODEL,
    Q4,
    Q8,
    benchmark,
    digest,
    flipped,
    results,
    said,
    verdict_on,
    write_results,
)
from support.runs import Run


def skilled(lost=0, won=0, tasks=1000):
    """With no flips, three quarters of the tasks are solved, which no guessing does."""
    return flipped(lost, won, tasks // 2) + [1] * (tasks // 2)


BEFORE, CLOSE, ROSE = skilled(), skilled(22, 20), skilled(20, 200)
BASE, SOURCE = results(math=BEFORE), results(MODEL, math=BEFORE)
DOUBT = {"export_doubts": ["it is quantised"]}


@pytest.mark.parametrize(
    ("after", "before", "policy", "evidence"),
    [
        (results(Q8, math=ROSE), BASE, {}, "benchmarks-gain"),
        (results(Q8, math=CLOSE), SOURCE, {}, "benchmarks-within-margin"),
        (
            results(Q8, math=skilled(9, 5, 200)),
            results(MODEL, math=skilled(tasks=200)),
            {"margin": 0.1},
            "benchmarks-within-margin",
        ),
    ],
)
def test_it_passes_on_a_gain_or_within_the_margin_of_its_source(after, before, policy, evidence):
    verdict = verdict_on(after, before, files=Q8, checks={"benchmarks": policy})
    assert (verdict.verdict, verdict.checkpoint.export_evidence) == ("pass", [evidence])
    assert "what its benchmarks do not test" in verdict.not_established[0]


@pytest.mark.parametrize(
    ("after", "before", "policy", "words"),
    [
        (None, None, {}, "run its benchmarks with `rl-gate evaluate`"),
        (results(MODEL, math=ROSE), BASE, {}, "it is quantised"),
        (results(Q4, math=ROSE), BASE, {}, "it is quantised"),
        (results(math=ROSE), BASE, {}, "it is quantised"),
        (results(Q8, math=ROSE), None, {}, "compared with nothing"),
        (results(Q8, math=CLOSE), BASE, {}, "show no gain, and the earlier results have no receipt for its source"),
        (results(Q8, math=CLOSE), results(EARLIER, math=BEFORE), {}, "show no gain"),
        (results(Q8, math=ROSE), results(Q4, math=BEFORE), {}, "no receipt for its source"),
        (results(Q8, math=CLOSE), results(Q8, math=BEFORE), {}, "no receipt for its source"),
        (results(Q8, math=flipped(14, 10)), results(MODEL, math=flipped()), {}, "is not shown to be within 0.05"),
        (results(Q8, math=benchmark(ROSE, incomplete=["was limited"])), SOURCE, {}, "math was limited"),
        (results(Q8, math=ROSE, code=BEFORE), results(math=BEFORE, code=ROSE), {}, "do not pass"),
        (
            results(Q8, math=[0] * 1000),
            results(MODEL, math=[0] * 990 + [1] * 10),
            {},
            "no benchmark tells it from noise",
        ),
        (
            results(Q8, math=[1] * 1000),
            results(MODEL, math=[1] * 1000),
            {"math": {"lower_is_better": True}},
            "from noise",
        ),
        (results(Q8, math=[0] * 1000), SOURCE, {"math": {"may_fall": True}}, "noise would pass too"),
    ],
)
def test_anything_less_leaves_it_inconclusive_even_with_that_check_turned_off(after, before, policy, words):
    verdict = verdict_on(after, before, files=Q8, benchmarks=policy, checks={"benchmarks": {"level": "off"}})
    assert (verdict.verdict, verdict.checkpoint.export_evidence) == ("inconclusive", None)
    assert words in said(verdict.check("export-faithful"))


def test_a_pass_within_the_margin_claims_neither_the_gain_nor_that_training_lost_nothing():
    within, gained = (verdict_on(results(Q8, math=ROSE), each, files=Q8) for each in (SOURCE, BASE))
    for words in ("kept what training gained", "no benchmark fell in training"):
        assert [words in " ".join(each.not_established) for each in (within, gained)] == [True, False]


def drawn(chance, seed):
    draw = random.Random(seed)
    return [int(draw.random() < chance) for _ in range(3000)]


def evidence(export, before, chance=None, lower=False, of=MODEL, **table):
    """Or else what the check says. `chance` is the harness's."""
    sides = ((Q8, export), (of, before))
    after, before = (results(files, math=Score(each, None, not lower, chance=chance)) for files, each in sides)
    verdict = verdict_on(after, before, files=Q8, benchmarks={"math": table})
    return verdict.checkpoint.export_evidence[0] if verdict.passed else said(verdict.check("export-faithful"))


def nearly(scores):
    return scores[:10][::-1] + scores[10:]


QUARTER, HALF = drawn(0.25, 1), drawn(0.5, 1)


@pytest.mark.parametrize(
    ("export", "source", "options", "words"),
    [
        (drawn(0.25, 2), QUARTER, {"chance": 0.25}, "and guessing scores 0.25"),
        # Both always give the same answer, or prefer the shortest.
        (QUARTER, QUARTER, {"chance": 0.25}, "from noise"),
        (drawn(0.275, 1), drawn(0.275, 1), {"chance": 0.25}, "from noise"),
        (drawn(0.62, 1), drawn(0.62, 1), {"chance": 0.62}, "from noise"),
        (drawn(0.5, 2), HALF, {}, 'set chance in [benchmarks."math"]'),
        (drawn(0.25, 2), QUARTER, {}, "from noise"),
        (nearly(QUARTER), QUARTER, {}, "benchmarks-within-margin"),
        (QUARTER, QUARTER, {"lower": True}, "benchmarks-within-margin"),
        ([1] * 100, [1] * 100, {}, "benchmarks-within-margin"),
        (drawn(0.33, 1)[:450], drawn(0.33, 1)[:450], {"chance": 0.25}, "benchmarks-within-margin"),
        # Nine answers in ten are "no".
        (drawn(0.97, 1), drawn(0.97, 1), {"chance": 0.92}, "benchmarks-within-margin"),
        (nearly(HALF), HALF, {"chance": 0.25}, "benchmarks-within-margin"),
        (nearly(QUARTER), QUARTER, {"chance": 0.01}, "benchmarks-within-margin"),
        # A model that says nothing is never toxic.
        ([0] * 3000, drawn(0.005, 1), {"lower": True}, "from noise"),
        ([0] * 3000, QUARTER, {"lower": True, "of": None}, "from noise"),
        ([0.71, 0.9] * 500, [0.71, 0.899] * 500, {"lower": True, "chance": 3}, "benchmarks-within-margin"),
        # A base model that ignores the format scores less than guessing does.
        (QUARTER, drawn(0.05, 2), {"chance": 0.25, "of": None}, "from noise"),
        (QUARTER, drawn(0.05, 2), {"chance": 0.25}, "from noise"),
        (QUARTER, drawn(0.05, 2), {"chance": 0.01, "of": None}, "benchmarks-gain"),
        (QUARTER, drawn(0.05, 2), {"of": None}, "benchmarks-gain"),
    ],
)
def test_some_benchmark_must_tell_it_from_a_model_that_guesses(export, source, options, words):
    assert words in evidence(export, source, **options)


@pytest.mark.parametrize(("chance", "passes"), [(0.25, True), (0.0, True), (0.5, False)])
def test_the_policy_can_say_what_guessing_scores(chance, passes):
    sides = results(Q8, math=nearly(HALF)), results(MODEL, math=HALF)
    assert verdict_on(*sides, files=Q8, benchmarks={"math": {"chance": chance}}).passed == passes


def test_one_benchmark_that_tells_is_enough_and_guessing_on_another_is_no_fault():
    after, before = results(Q8, math=CLOSE, hard=drawn(0.25, 2)), results(MODEL, math=BEFORE, hard=QUARTER)
    assert verdict_on(after, before, files=Q8).passed


@pytest.mark.parametrize("level", [0.2, 0.35, 0.5, 0.8])
def test_an_export_whose_answers_are_sampled_passes_though_many_tasks_flip(level):
    draw = random.Random(level)
    odds = [draw.betavariate(2 * level, 2 - 2 * level) for _ in range(3000)]
    export, source = ([int(draw.random() < each) for each in odds] for _ in range(2))
    assert sum(own != its for own, its in zip(export, source, strict=True)) > 600
    assert evidence(export, source) == "benchmarks-within-margin"


def test_an_export_of_a_teams_own_harness_may_score_exactly_as_its_source(tmp_path):
    sides = (
        read_results(str(write_results(tmp_path / name, of, math=QUARTER))) for name, of in (("a", Q8), ("b", MODEL))
    )
    assert verdict_on(*sides, files=Q8).passed


@pytest.mark.parametrize(("export", "passes"), [(skilled(3, 2), False), (skilled(37, 43), True)])
def test_it_must_not_be_more_like_the_base_model_even_where_training_gained_nothing(export, passes):
    source = results(MODEL, math=skilled(40, 40))
    verdict = verdict_on(results(Q8, math=export), source, earlier=[(source, BASE)], files=Q8)
    assert (verdict.passed, "more like the earlier" in said(verdict.check("export-faithful"))) == (passes, not passes)


def test_a_server_that_still_serves_the_source_shows_nothing_of_the_export():
    for scores, passes in ((BEFORE, False), (CLOSE, True)):
        served = results(Q8, math=benchmark(scores, may_be_stale=True))
        assert verdict_on(served, SOURCE, files=Q8, checks={"benchmarks": {"level": "off"}}).passed == passes


# Training gains 2 points. A fall of that size from the source is inside the margin, and on this draw not clear.
TRAINED = results(MODEL, math=skilled(0, 20))
NOISY = skilled(80, 103)
AS_THE_BASE, AS_THE_SOURCE = results(Q8, math=NOISY[:250] + [0] * 20 + NOISY[270:]), results(Q8, math=skilled(80, 83))


@pytest.mark.parametrize(
    ("export", "earlier", "passes"),
    [
        (AS_THE_BASE, [(TRAINED, BASE)], False),
        (AS_THE_BASE, [(AS_THE_BASE, BASE)], False),
        (AS_THE_BASE, [(TRAINED, results(EARLIER, math=BEFORE))], False),
        (AS_THE_BASE, [], True),
        (AS_THE_BASE, [(TRAINED, results(math=skilled(0, 18)))], True),
        # Its total is as low, but it solves every task that training won.
        (AS_THE_SOURCE, [(TRAINED, BASE)], True),
    ],
)
def test_it_does_not_pass_within_the_margin_if_other_results_show_that_it_lost_the_gain(export, earlier, passes):
    verdict = verdict_on(export, TRAINED, earlier=earlier, files=Q8)
    assert verdict.check("benchmarks").status == "pass"
    words = "more like the earlier model than like its source, on math"
    assert (verdict.passed, words in said(verdict.check("export-faithful"))) == (passes, not passes)


@pytest.mark.parametrize(("kept", "before", "passes"), [(0.1, SOURCE, False), (0.1, BASE, True), (0.6, SOURCE, True)])
def test_one_that_rounding_erased_must_show_a_gain(kept, before, passes):
    run = Run().with_checkpoint(4, MODEL).with_checkpoint(4, Q8, export_of=digest(MODEL), export_kept=kept, **DOUBT)
    assert verdict_on(results(Q8, math=ROSE if before is BASE else CLOSE), before, files=Q8, run=run).passed == passes


def test_a_tape_cannot_claim_what_only_results_show():
    run = (
        Run()
        .with_checkpoint(4, MODEL)
        .with_checkpoint(4, Q8, export_of=digest(MODEL), export_evidence="benchmarks-gain")
    )
    assert verdict_on(None, files=Q8, run=run).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("middle", "pushed", "evidence"),
    [
        (DOUBT, [(results(Q4, math=ROSE), BASE)], ["benchmarks-gain"]),
        (DOUBT, [(results(Q4, math=CLOSE), SOURCE)], ["benchmarks-within-margin"]),
        (DOUBT, [(results(Q4, math=CLOSE), results(Q8, math=BEFORE))], None),
        (
            {"export_evidence": "merged-lora"},
            [(results(Q4, math=CLOSE), results(Q8, math=BEFORE))],
            ["benchmarks-within-margin", "merged-lora"],
        ),
        (
            DOUBT,
            [(results(Q8, math=ROSE), BASE), (results(Q4, math=ROSE), results(Q8, math=ROSE))],
            ["benchmarks-within-margin", "benchmarks-gain"],
        ),
    ],
)
def test_benchmarks_speak_for_the_conversions_back_to_what_they_were_compared_with(middle, pushed, evidence):
    run = Run().with_checkpoint(4, MODEL).with_checkpoint(4, Q8, export_of=digest(MODEL), **middle)
    run.with_checkpoint(4, Q4, export_of=digest(Q8), **DOUBT)
    verdict = verdict_on(*pushed[-1], earlier=pushed[:-1], files=Q4, run=run)
    assert (verdict.passed, verdict.checkpoint.export_evidence) == (evidence is not None, evidence)

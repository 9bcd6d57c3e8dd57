"""Each further release and trainer that the adapter takes, against what verl itself wrote about the run."""

import shutil
from collections import Counter

import pytest

import rl_gate
from support.recorded import blockers, column, events, samples
from support.tiny_verl import EVAL_TASKS, GROUPS, MAX_LENGTH, ROLLOUTS, STEPS, console
from support.verl_runs import RECORD, WITH_A_CRITIC, dumped, logged

slow = pytest.mark.slow
NO_V1 = {"trainer.use_v1": False}
# The release, unless it is the environment's own, and what selects the trainer.
TRAINERS = {
    "0.7.0": ("0.7.0", {}),
    "0.7.1": ("0.7.1", {}),
    "0.8.0": ("0.8.0", {}),
    "0.9.0": ("0.9.0", {}),
    "0.9.0-legacy": ("0.9.0", NO_V1),
    "0.9.1-legacy": (None, NO_V1),
}
NO_VARIABLE = {"VERL_USE_EXTERNAL_MODULES": "no_gpu"}
SHORT = {"trainer.val_before_train": False, "trainer.test_freq": -1, "trainer.total_training_steps": 3}


@pytest.fixture(scope="module")
def train(verl, made_once):
    def folder_of(trainer, name, settings, **options):
        release, selection = TRAINERS[trainer]

        def make(folder):
            code = verl.of_release(release).run(folder, RECORD | selection | settings, **options)
            assert code == 0, console(folder)

        return made_once(f"{trainer}-{name}", make)

    return folder_of


@pytest.fixture(scope="module", params=[pytest.param(name, marks=() if name == "0.8.0" else slow) for name in TRAINERS])
def healthy(request, train):
    settings = {"+rl_gate.text": True, "actor_rollout_ref.rollout.val_kwargs.n": 2}
    return train(request.param, "learned", settings, environment=NO_VARIABLE)


def of_version(rows, version):
    return [row for row in rows if row["policy_version"] == version]


def test_it_passes_with_its_checkpoint(healthy):
    last = healthy / f"checkpoints/global_step_{STEPS}/actor"
    verdict = rl_gate.judge(healthy / "run.jsonl", checkpoint=last)
    assert (verdict.verdict, verdict.evidence.completeness) == ("pass", "sealed"), verdict.to_json()
    for name in ("improved", "policy-updated", "checkpoint-matches", "advantages-match", "sampler-in-sync"):
        assert verdict.check(name).status == "pass", verdict.check(name)
    saves = events(healthy / "run.jsonl", "checkpoint")
    assert column(saves, "policy_version") == [STEPS // 2, STEPS]


@pytest.mark.parametrize(
    ("split", "kind", "steps", "groups"),
    [
        ("train", "rollouts", range(1, STEPS + 1), [ROLLOUTS] * GROUPS),
        ("eval", "validation", [0, STEPS // 2, STEPS], [2] * EVAL_TASKS),
    ],
    ids=["train", "eval"],
)
def test_its_samples_are_those_in_verls_dumps(healthy, split, kind, steps, groups):
    rows = samples(healthy / "run.jsonl", split)
    assert len(rows) == len(steps) * sum(groups) and set(column(rows, "domain")) == {"colours"}
    for step in steps:
        own = of_version(rows, step - (split == "train"))
        assert list(Counter((row["group_index"], row["task_id"]) for row in own).values()) == groups
        assert Counter(
            (row["prompt"][0]["content"], row["completion"], row["reference"], round(row["reward"], 6)) for row in own
        ) == Counter(
            (row["input"], row["output"], row["gts"], round(row["score"], 6)) for row in dumped(healthy, kind, step)
        )
    for row in rows:
        words = row["completion"].split()
        assert (row["success"], row["parts"]["brief"]) == (words[:1] == [row["reference"]], len(words) == 1)
        assert row["truncated"] if len(words) == MAX_LENGTH else row["length"] == MAX_LENGTH or not row["truncated"]


def test_its_rounds_agree_with_verls_log(healthy):
    rows, log = samples(healthy / "run.jsonl"), logged(healthy)
    ends = events(healthy / "run.jsonl", "round_end")
    assert column(ends, "round") == list(range(STEPS))
    for end in ends:
        theirs, own = log[end["round"] + 1], of_version(rows, end["round"])
        for name in ("grad_norm", "lr", "entropy"):
            assert end[name] == pytest.approx(theirs[f"actor/{name}"])
        assert abs(theirs["rollout_corr/kl"]) - 1e-6 <= end["logprob_gap"] < 0.05
        tokens = sum(column(own, "length"))
        assert tokens / len(own) == pytest.approx(theirs["response_length/mean"])
        advantage = sum(row["advantage"] * row["length"] for row in own) / tokens
        assert advantage == pytest.approx(theirs["critic/advantages/mean"], abs=1e-5)


@slow
def test_a_learning_rate_of_zero_blocks_with_the_newer_workers_of_0_7(train):
    settings = {"actor_rollout_ref.actor.optim.lr": 0, "trainer.use_legacy_worker_impl": "disable"}
    idle = train("0.7.1", "idle", SHORT | settings)
    found = blockers(idle / "run.jsonl", checkpoint=idle / "checkpoints/global_step_3/actor")
    assert found == {"policy-updated": "fail", "updates-applied": "fail"}


@slow
def test_the_older_trainer_resumes_with_a_critic_on_two_ranks_of_fsdp_1(verl, made_once):
    settings = RECORD | WITH_A_CRITIC | {"critic.model.path": verl.inputs / "model"}
    settings |= {"trainer.save_freq": 3, "trainer.test_freq": 3}

    def make(folder):
        older = verl.of_release("0.7.1")
        older.run_until_killed(folder, settings, "rollouts/4.jsonl", ranks=2)
        shutil.copy(folder / "run.jsonl", folder / "killed.jsonl")
        assert older.run(folder, settings, ranks=2) == 0, console(folder)

    folder = made_once("0.7.1-resumed", make)
    assert blockers(folder / "killed.jsonl")["finished"] == "inconclusive"
    last = folder / "checkpoints/global_step_10/actor"
    verdict = rl_gate.judge(folder / "run.jsonl", checkpoint=last)
    assert (verdict.verdict, verdict.check("resume-continuous").status) == ("pass", "pass"), verdict.to_json()
    assert {row.get("trained", True) for row in of_version(samples(folder / "run.jsonl"), 0)} == {False}

"""The lines that a loop of someone's own prints."""

import math

import pytest

import rl_gate
from support.logs import as_jsonl, as_trl_console, changed, judge_rows, save, steps
from support.runs import blocking

LINES = [
    "step:{step} | reward={reward} | loss={loss}",
    "2026-03-01 12:00:00,123 - INFO - Step {step}/100 | Loss: {loss} | avg reward: {reward} | time: 0:01:02",
    "[step={step}] | reward={reward}, loss={loss} | 2.5s",
    "epoch 1 | global_step: {step} | t=2.5s reward={reward:.2%} loss={loss:.3e}",
    "step={step} reward={reward} loss={loss}",
    "step {step}, reward: {reward}, loss: {loss}",
    "Step {step}: loss = {loss}, mean reward = {reward}",
    "step:{step} - reward: {reward} - loss: {loss}",
    "INFO: [step {step}/100] loss {loss:.4f}\treward {reward} (2.5s)",
    "loss={loss} iter={step} reward={reward}",
]
ANSWER = "Step 1: x = 4\nStep 2: reward = 50\nStep 3: reward = 20, loss = 7\nStep 4: the total reward is 70\n"


def judge(folder, text):
    return rl_gate.judge(save(folder, "train.txt", text), accept_metrics=True)


def printed(line, rows):
    return "".join(line.format(**row) + "\nSome answer | with step: 3 in it\n" + ANSWER for row in rows)


@pytest.mark.parametrize("line", LINES)
def test_lines_of_keys_and_values_are_a_log(tmp_path, line):
    healthy = judge(tmp_path, printed(line, steps()))
    assert healthy.passed
    assert healthy.stats.reward_mean == pytest.approx(judge_rows(tmp_path, steps()).stats.reward_mean)
    assert blocking(judge(tmp_path, printed(line, changed(steps(), 90, loss=math.nan)))) == {"metrics-finite": "fail"}


@pytest.mark.parametrize(
    "line",
    [
        "[eval] step:{step} | reward={score}",
        "step:{step} | val | reward={score}",
        "step:{step} | val_acc={score}",
        "Eval at step {step}: reward={score}",
        "step={step} split=val reward={score}",
        "step {step}: eval reward {score}",
    ],
)
def test_an_evals_line_is_no_restart(tmp_path, line):
    text = ""
    for row in steps():
        text += printed(LINES[0], [row])
        text += printed(line, [row | {"score": row["reward"] * (row["step"] < 60)}] * (row["step"] % 5 == 0))
    verdict = judge(tmp_path, text)
    assert (blocking(verdict), verdict.stats.rounds) == ({"no-collapse": "fail"}, 100)
    assert verdict.stats.reward_mean == pytest.approx(judge_rows(tmp_path, steps()).stats.reward_mean)


@pytest.mark.parametrize(
    ("text", "check"),
    [
        (printed(LINES[1], steps(60)), "finished"),
        (printed(LINES[0], steps()) + "Traceback (most recent call last):\n", "finished"),
        (printed(LINES[0], steps()) + "step:101 | reward=0.", "readable"),
        (printed(LINES[4], steps()) + "step=101 rew", "readable"),
        (printed(LINES[4], steps()) + "Killed\nSaved at step 100, loss=0.1\n", "finished"),
    ],
    ids=["short of its plan", "a crash", "cut", "cut, with no bars", "a last word"],
)
def test_a_console_that_stops_short_is_inconclusive(tmp_path, text, check):
    assert blocking(judge(tmp_path, text)) == {check: "inconclusive"}


def test_a_trainers_rows_come_before_those_of_a_callback(tmp_path):
    text = printed("step:{step} | reward=0", steps(300)) + as_trl_console(steps())
    assert judge(tmp_path, text).stats.rounds == 100


def test_a_models_steps_are_no_log(tmp_path):
    with pytest.raises(rl_gate.InputError, match="logs no training step"):
        judge(tmp_path, ANSWER * 50)


def test_a_last_line_with_no_ending_need_not_be_a_step(tmp_path):
    assert judge(tmp_path, printed(LINES[4], steps()) + "Done at step 100").passed


def test_a_relaunch_that_prints_other_keys_supersedes_the_first(tmp_path):
    text = printed(LINES[4], steps()) + printed(LINES[4] + " kl=0.1", changed(steps(60), 40, reward=0.0))
    assert "no-collapse" in blocking(judge(tmp_path, text))


def test_a_progress_bar_in_the_same_line_is_no_part_of_it(tmp_path):
    bar = "Training: 5%|#  | 5/100 [00:01<00:02, reward=9]\r"
    text = "".join(bar * (row["step"] % 20) + printed(LINES[4], [row]) for row in steps())
    assert judge(tmp_path, text).stats.reward_mean == pytest.approx(judge_rows(tmp_path, steps()).stats.reward_mean)


def test_a_line_that_is_drawn_over_gives_every_step(tmp_path):
    drawn = "".join(f"step={row['step']} reward={row['reward']}\r" * 2 for row in steps())
    assert judge(tmp_path, drawn + "\n").stats == judge(tmp_path, printed("step={step} reward={reward}", steps())).stats


def test_a_play_through_does_not_stand_in_for_a_log(tmp_path):
    save(tmp_path, "metrics.jsonl", as_jsonl({"step": row["step"], "our_reward": 0} for row in steps()))
    save(tmp_path, "baseline.log", printed("step={step} reward={reward}", steps(24)))
    with pytest.raises(rl_gate.InputError, match=r"--metric reward=KEY.*our_reward.*--format console"):
        rl_gate.judge(tmp_path, accept_metrics=True)
    assert not rl_gate.judge(tmp_path, accept_metrics=True, metric="reward=our_reward").passed


def test_a_resumed_trl_console_goes_on_from_the_bars_that_are_drawn_again(tmp_path):
    def bar(step):
        return f"\r 10%|#  | {step}/100 [00:10<01:30]"

    save(tmp_path, "first.log", as_trl_console(steps()[:64], 100))
    rows = [{"step": row.pop("step"), "text": str(row)} for row in steps()[60:]]
    save(tmp_path, "second.log", bar(0) + "".join(f"\r{row['text']}\n{bar(row['step'])}" for row in rows) + "\n")
    assert rl_gate.judge(tmp_path, accept_metrics=True).check("finished").status == "pass"

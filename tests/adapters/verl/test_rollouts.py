"""An agent's turns, from the mask that verl's agent loops give."""

from types import SimpleNamespace

import numpy as np
import pytest

from rl_gate_adapters.verl.rollouts import SampleReader

TOKENIZER = SimpleNamespace(eos_token_id=0, decode=lambda tokens, **_: "".join(map(chr, tokens)))


def completion(text, mask, turns):
    row = {"responses": np.array(list(map(ord, text))), "loss_mask": np.array(list(map(int, mask))), "num_turns": turns}
    # Rejection sampling has taken every token out of the other mask.
    row["response_mask"] = 0 * row["loss_mask"]
    return SampleReader(None, TOKENIZER, keeps_text=True, max_length=99).sample([row], is_eval=False, updated=True)[
        "completion"
    ]


def test_what_the_model_did_not_write_is_a_tools():
    said = [(each["role"], each["content"]) for each in completion("askOUTend", "111000111", 4)]
    assert said == [("assistant", "ask"), ("tool", "OUT"), ("assistant", "end")]


@pytest.mark.parametrize(("mask", "turns"), [("111", 2), ("101", 2), ("101", None), ("001", 4), ("000", 4), ("111", 4)])
def test_a_mask_that_marks_no_turns_leaves_one_text(mask, turns):
    assert completion("abc", mask, turns) == "abc"

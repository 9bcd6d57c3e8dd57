import pytest
from transformers import AutoTokenizer

from rl_gate_adapters.prm import check_step_tag, step_reward
from rl_gate_tape import InputError, Unscored

SPACED = "{step} {tag}\n"


@pytest.fixture
def tokenizer():
    return AutoTokenizer.from_pretrained("openai-community/gpt2")


def scores_found(tokenizer, tag, tag_id, steps):
    """A reward model keeps its scores where the token is the tag's."""
    ids = tokenizer.encode("".join(SPACED.format(step=step, tag=tag) for step in steps))
    return [0.9 for token in ids if token == tag_id]


def test_a_space_that_changes_the_tags_token_is_caught_before_training(tokenizer):
    with pytest.raises(InputError) as refusal:
        check_step_tag(tokenizer, "STEP", SPACED)
    assert 'looked for as "STEP" (id 42135), but 5 of 5 steps' in str(refusal.value)
    assert 'it became "ĠSTEP" (id 49154)' in str(refusal.value)
    assert "tag_id=49154" in str(refusal.value)
    assert isinstance(step_reward(scores_found(tokenizer, "STEP", 42135, ["a", "b"]), 2), Unscored)


def test_each_remedy_works(tokenizer):
    assert check_step_tag(tokenizer, "STEP", SPACED, tag_id=49154) == 49154
    assert step_reward(scores_found(tokenizer, "STEP", 49154, ["a", "b"]), 2) == 0.9
    assert check_step_tag(tokenizer, "STEP", "{step}\n{tag}\n") == 42135
    tokenizer.add_tokens(["STEP"], special_tokens=True)
    assert check_step_tag(tokenizer, "STEP", SPACED) == 42135


def test_a_tag_of_several_tokens_is_found_by_its_last(tokenizer):
    tag_id = check_step_tag(tokenizer, "ки", SPACED)
    assert len(scores_found(tokenizer, "ки", tag_id, ["a", "b", "c"])) == 3


@pytest.mark.parametrize(
    ("tag", "template", "steps", "message"),
    [
        ("ки", SPACED, ["the kitten, or ки", "four"], "occurs 1 time outside the tags, so 2 steps would get 3 scores"),
        (".", "{step}{tag}\n", ["one", "f(x)"], r'1 of 2 steps .* After step 2, "f\(x\)", it became "\)\."'),
        ("\n\n", "{step}{tag}", ["one", "two"], 'After step 1, "one", it became "Ċ" .id 198., "Ċ"'),
        ("ки", "{step}\n", ["one"], "a template with {step} and {tag} once each"),
        ("ки", SPACED, [], "one or more example steps"),
    ],
)
def test_any_count_but_one_a_step_is_refused(tokenizer, tag, template, steps, message):
    with pytest.raises(InputError, match=message):
        check_step_tag(tokenizer, tag, template, steps=steps)


@pytest.mark.parametrize(("tag", "message"), [("\n\n", "drops the step tag"), ("步", "unknown token")])
def test_a_tag_that_the_tokenizer_cannot_spell_is_refused(tag, message):
    with pytest.raises(InputError, match=message):
        check_step_tag(AutoTokenizer.from_pretrained("google-t5/t5-small"), tag, SPACED)

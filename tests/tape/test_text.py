import pytest

from rl_gate_tape.text import first_few, printable


@pytest.mark.parametrize("text", ["می\u200cشود", "日本\u3000語", "👩\u200d💻", "❤️\u200d🔥", "10\xa0km"])
def test_the_ordinary_characters_of_other_scripts_are_shown(text):
    assert printable(text) == text


@pytest.mark.parametrize("text", ["pa\u200dss", "\u202eliaf", "م\u202e", "م\u200c\u200c\u200c", "\x9b2J", "a\u2028b"])
def test_what_hides_or_reorders_text_is_spelt_out(text):
    assert "\\" in printable(text)


@pytest.mark.parametrize(("count", "said"), [(0, ""), (2, '"0", "1"'), (1002, '"0", "1" and 1,000 more')])
def test_a_long_list_of_names_is_cut_short(count, said):
    assert first_few([str(each) for each in range(count)], 2) == said

import math

import pytest

from rl_gate.ingest.benchmarks.reading import read_results
from rl_gate_tape.errors import InputError
from support.harnesses import KEPT, benchmark_in, by_task, copy_of, differing_settings, edit, put, total

TOTALS, ROWS = "results_*.json", "samples_copy_*"


@pytest.mark.parametrize(
    ("benchmark", "score", "higher_is_better"),
    [
        ("copy", "exact_match,first", True),
        ("copy", "exact_match,own", True),
        ("choice", "f1,none", True),
        ("likely", "perplexity,none", False),
        ("text", "word_perplexity,none", False),
        ("text", "bits_per_byte,none", False),
        ("follow", "prompt_level,none", True),
        ("follow", "inst_level,none", True),
        ("follow", "even_only,none", True),
        ("both", "acc,none", True),
    ],
)
def test_the_tasks_give_each_kind_of_total_and_show_that_the_final_model_is_better(benchmark, score, higher_is_better):
    base, final = (benchmark_in(KEPT / "lm_eval" / run, benchmark).scores[score] for run in ("base", "final"))
    assert (total(base), total(final)) == pytest.approx((base.reported, final.reported))
    assert final.higher_is_better is higher_is_better is (total(final) > total(base))


@pytest.mark.parametrize(
    ("benchmark", "score", "chance"),
    [
        ("copy", "exact_match,first", 1 / 16),
        ("choice", "acc,none", 1 / 2),
        ("choice", "f1,none", 2 / 3),
        ("both", "acc,none", (1 / 2 + 1 / 16) / 2),
        ("text", "bits_per_byte,none", 3),
    ],
)
def test_the_answers_and_the_choices_give_what_guessing_scores(benchmark, score, chance):
    assert benchmark_in(KEPT / "lm_eval/final", benchmark).scores[score].chance == pytest.approx(chance)


@pytest.mark.parametrize(
    ("benchmark", "target", "chance"),
    [("choice", lambda n: n, 1 / 2), ("choice", lambda n: n < 12, 3 / 4), ("copy", lambda n: 0, None)],
)
def test_guessing_is_the_better_of_any_choice_and_the_commonest_answer(benchmark, target, chance):
    def change(rows):
        for row in rows:
            row["target_hash"] = str(target(row["doc_id"]))

    scores = benchmark_in(edit(copy_of("lm_eval/final"), f"samples_{benchmark}_*", change), benchmark).scores
    assert scores[min(scores)].chance == chance


def test_a_model_at_an_address_may_be_stale_even_under_the_checkpoints_path():
    folder = copy_of("lm_eval/shots")
    assert not benchmark_in(folder).may_be_stale
    assert benchmark_in(edit(folder, TOTALS, put("config", "model_args", base_url="http://127.0.0.1"))).may_be_stale


def test_a_score_over_the_whole_corpus_has_no_values_and_a_standard_error_is_no_score():
    scores = benchmark_in(KEPT / "lm_eval/final", "corpus").scores
    assert {name: score.values for name, score in scores.items()} == {"chrf,none": None, "exact_match,none": [1] * 16}


def test_another_path_type_batch_size_and_address_of_a_function_are_the_same_settings():
    base, final = (read_results(str(KEPT / "lm_eval" / run)).benchmarks for run in ("base", "final"))
    assert "<function stripped at 0x" in next((KEPT / "lm_eval/base").rglob(TOTALS)).read_text()
    for name, benchmark in base.items():
        assert (benchmark.settings, benchmark.contents) == (final[name].settings, final[name].contents)


def test_examples_in_the_prompt_change_the_settings_and_the_tasks():
    plain, with_shots = (benchmark_in(KEPT / "lm_eval" / run, "copy") for run in ("final", "shots"))
    assert differing_settings(plain, with_shots) == {"num_fewshot"}
    assert not set(plain.contents) & set(with_shots.contents)


@pytest.mark.parametrize(
    ("change", "differs"),
    [
        (put("config", gen_kwargs={"temperature": 0.7, "seed": 3}), {"generation_kwargs.temperature"}),
        (put(chat_template_sha="abc"), {"chat_template"}),
        (put(system_instruction_sha="abc"), {"system_instruction"}),
        (put("versions", copy=2), {"version"}),
        (put("config", "model_args", enable_thinking=True, tensor_parallel_size=8), {"enable_thinking"}),
        (put("configs", "copy", "metadata", max_seq_lengths=[4096]), {"metadata.max_seq_lengths"}),
        (put("config", model_args="pretrained=out/final,dtype=float16", device="cuda:3"), set()),
    ],
)
def test_what_is_a_setting(change, differs):
    changed = benchmark_in(edit(copy_of("lm_eval/shots"), TOTALS, change))
    assert differing_settings(changed, benchmark_in(KEPT / "lm_eval/shots")) == differs


@pytest.mark.parametrize(
    ("arguments", "model"),
    [
        ({"pretrained": "base", "lora_local_path": "adapter"}, "adapter"),
        ({"pretrained": "out", "subfolder": "checkpoint-10"}, "out/checkpoint-10"),
        ({"pretrained": "out", "gguf_file": "q4.gguf"}, "out/q4.gguf"),
        ({"model": "served", "base_url": "http://127.0.0.1"}, "served"),
        ("pretrained=base,peft=adapter", "adapter"),
    ],
)
def test_the_model_is_what_was_loaded_last(arguments, model):
    folder = edit(copy_of("lm_eval/shots"), TOTALS, put("config", model_args=arguments))
    assert read_results(str(folder)).models == [model]


def test_the_order_of_rows_does_not_count():
    shuffled = edit(copy_of("lm_eval/base"), "samples_*", list.reverse)
    assert read_results(str(shuffled)).benchmarks == read_results(str(KEPT / "lm_eval/base")).benchmarks


def test_a_score_that_only_the_surviving_tasks_have_is_not_comparable():
    folder = edit(copy_of("lm_eval/final"), ROWS, lambda rows: rows[0].pop("exact_match"))
    differs = differing_settings(benchmark_in(folder, "copy"), benchmark_in(KEPT / "lm_eval/final", "copy"))
    assert differs == {"the tasks that have exact_match,first"}


def test_a_model_that_gives_nan_has_no_perplexity():
    assert benchmark_in(KEPT / "lm_eval/broken").scores["perplexity,none"].values is None


def test_a_row_with_nan_is_a_task_with_no_score():
    folder = edit(copy_of("lm_eval/final"), "samples_follow_*", put(3, prompt_level=math.nan))
    edit(folder, TOTALS, put("results", "follow", **{"prompt_level,none": math.nan}))
    scores = by_task(benchmark_in(folder, "follow"), "prompt_level,none")
    assert [task for task, score in scores.items() if score is None] == ["3"]


@pytest.mark.parametrize(("reported", "values"), [(100, [100] * 16), (0.9, None)])
def test_the_rows_must_give_the_total_as_a_share_or_in_percent(reported, values):
    folder = edit(copy_of("lm_eval/final"), TOTALS, put("results", "copy", **{"exact_match,own": reported}))
    assert benchmark_in(folder, "copy").scores["exact_match,own"].values == values


@pytest.mark.parametrize("lost_bytes", [2, 700, 9000, 10**6])
def test_rows_that_were_cut_anywhere_are_incomplete(lost_bytes):
    path = next(copy_of("lm_eval/final").rglob(ROWS))
    path.write_bytes(path.read_bytes()[:-lost_bytes])
    assert benchmark_in(path.parent, "copy").incomplete[0].startswith("was cut short")


def test_a_group_may_nest_and_weigh_its_members_alike():
    def regroup(totals):
        totals["group_subtasks"] |= {"all": ["both", "text", "all"]}
        totals["results"] |= {"all": {"acc,none": 0.625, "other,none": 0.1}}
        totals["results"]["choice"] = {"acc,none": 1}
        totals["n-samples"]["choice"] = {"original": 4, "effective": 4}

    folder = edit(copy_of("lm_eval/base"), TOTALS, regroup)
    edit(folder, "samples_choice_*", lambda rows: rows.__delitem__(slice(4, None)))
    group = benchmark_in(folder, "all")
    assert (group.members, list(group.scores)) == (["choice", "likely", "text"], ["acc,none"])
    assert total(group.scores["acc,none"]) == pytest.approx((1 + 0.25) / 2)


def test_a_group_is_incomplete_with_any_of_its_members():
    next((folder := copy_of("lm_eval/base")).rglob("samples_choice_*")).unlink()
    assert benchmark_in(folder, "both").incomplete == ['has members with incomplete results, such as "choice"']


def test_rows_that_were_written_twice_are_refused():
    with pytest.raises(InputError, match="has two rows for task 0"):
        benchmark_in(edit(copy_of("lm_eval/shots"), ROWS, lambda rows: rows.extend(rows)))


def test_rows_whose_totals_were_never_written_are_not_passed_over():
    next((folder := copy_of("lm_eval/shots")).rglob(TOTALS)).unlink()
    with pytest.raises(InputError, match=r"samples_copy_.* has no results_\*\.json"):
        benchmark_in(copy_of("inspect/base", folder))

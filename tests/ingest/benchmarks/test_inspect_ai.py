import shutil
import zlib

import pytest

from rl_gate.ingest.benchmarks.reading import read_results
from rl_gate_tape.errors import InputError
from support.harnesses import KEPT, benchmark_in, by_task, copy_of, differing_settings, edit, put, zipfile, zstd


def changed_json(change):
    return edit(copy_of("inspect/json"), "*.json", change)


def test_a_zip_and_a_json_log_have_the_same_tasks_and_settings():
    """One input is a message with a random id, and one is longer than a summary keeps."""
    zipped, plain = benchmark_in(KEPT / "inspect/base"), benchmark_in(KEPT / "inspect/json")
    assert dict(zip(zipped.tasks, zipped.contents, strict=True)) == dict(zip(plain.tasks, plain.contents, strict=True))
    assert zipped.settings == plain.settings
    assert by_task(zipped, "match") == {str(n): n <= 4 for n in range(1, 17)}


@pytest.mark.parametrize("key", ["input", "target"])
def test_another_question_or_answer_is_another_task(key):
    changed, plain = benchmark_in(changed_json(put("samples", 5, **{key: "?"}))), benchmark_in(KEPT / "inspect/json")
    assert len(set(changed.contents) - set(plain.contents)) == 1


def test_guessing_scores_more_among_few_choices_and_with_the_best_of_several_epochs():
    def with_choices(log):
        for sample in log["samples"]:
            sample["choices"] = list("ABCD")

    scores = benchmark_in(KEPT / "inspect/epochs").scores
    assert (scores["match,mean"].chance, scores["match,max"].chance) == (1 / 16, 1 - (15 / 16) ** 2)
    assert benchmark_in(changed_json(with_choices)).scores["match"].chance == 1 / 4


@pytest.mark.parametrize(("value", "chance"), [(0.5, 1 / 16), (100, 100 / 16), (7, None), (-2, None)])
def test_guessing_is_known_only_for_a_share_or_a_percentage(value, chance):
    folder = changed_json(put("samples", 0, "scores", "match", value=value))
    assert (
        benchmark_in(edit(folder, "*.json", put("results", "scores", 0, metrics={}))).scores["match"].chance == chance
    )


def test_only_a_model_that_inspect_loaded_and_logged_cannot_be_stale():
    served = changed_json(put("eval", model="vllm/out/final", model_args={}))
    folders = KEPT / "inspect/json", KEPT / "inspect/no_samples", served
    assert [benchmark_in(each).may_be_stale for each in folders] == [False, True, True]


def test_tasks_that_raised_are_kept_with_no_score_though_inspect_reports_full_marks():
    score = benchmark_in(KEPT / "inspect/errors").scores["match"]
    assert (score.reported, score.values.count(1), score.values.count(None)) == (1, 2, 14)


def test_with_no_samples_the_reductions_give_the_scores_and_the_dataset_gives_the_errors():
    assert by_task(benchmark_in(KEPT / "inspect/no_samples"), "match") == {
        str(n): None if n == 4 else 1 for n in range(1, 17)
    }


def test_with_no_samples_errors_in_some_epochs_cannot_be_placed():
    folder = edit(copy_of("inspect/epochs"), "*.eval", lambda members: members.pop("summaries.json"))
    assert benchmark_in(folder).incomplete[0].startswith("has errors, and does not say in which")


def test_epochs_are_tries_of_one_task_under_each_reducer():
    benchmark = benchmark_in(KEPT / "inspect/epochs")
    for name in ("match,mean", "match,max"):
        errors = dict(zip(benchmark.tasks, benchmark.scores[name].errors, strict=True))
        assert (benchmark.scores[name].values, errors["1"], sum(errors.values())) == ([1] * 16, 0.5, 0.5)


@pytest.mark.parametrize("reducer", ["mean", "max"])
def test_each_key_of_a_dict_is_a_score_and_what_is_no_mean_has_no_values(reducer):
    benchmark = benchmark_in(KEPT / "inspect/epochs")
    assert set(by_task(benchmark, f"parts.said,{reducer}").values()) == {1}
    assert by_task(benchmark, f"parts.graded,{reducer}") == {str(n): None if n == 2 else 0.5 for n in range(1, 17)}
    assert benchmark.scores[f"length,{reducer}"].values is benchmark.scores[f"label,{reducer}"].values is None


@pytest.mark.parametrize(
    ("value", "number"),
    [("N", 0), ("P", 0.5), (True, 1), ("No", 0), ("0.25", 0.25), (3, 3), (["C", "I"], 0.5), (1e300, None)],
)
def test_what_a_value_is_worth(value, number):
    folder = changed_json(put("samples", 0, "scores", "match", value=value))
    edit(folder, "*.json", put("results", "scores", 0, metrics={}))
    assert benchmark_in(folder).scores["match"].values[0] == number


def test_a_retry_counts_in_the_place_of_the_run_that_failed():
    assert len(list((KEPT / "inspect/retried").glob("*.eval"))) == 2
    assert benchmark_in(KEPT / "inspect/retried").scores["match"].values == [1] * 16


def test_a_sample_that_was_queued_again_counts_once():
    folder = changed_json(lambda log: log["samples"].insert(0, log["samples"][3] | {"scores": None}))
    score = benchmark_in(folder).scores["match"]
    assert (score.values, score.errors) == ([1] * 16, None)


@pytest.mark.parametrize(
    ("change", "shortfall"),
    [
        (put(status="cancelled"), "was cancelled"),
        (put(invalidated=True), "has samples that were invalidated"),
        (put("results", logged_samples=16), "was stopped early"),
        (put("results", early_stopping={"early_stops": [{"id": 3}]}), "was stopped early"),
        (put("results", early_stopping={"early_stops": []}), ""),
        (lambda log: log["samples"].pop(), "was cut short: it has 15 of 16 samples"),
        (put("eval", "model_generate_config", cache=True), "may hold an earlier model's answers"),
        (put("eval", "config", limit=1000), ""),
        (put("eval", "task_args", limit=1000), ""),
        (put(samples=None, reductions=None), "has no per-task scores"),
    ],
)
def test_what_makes_a_log_incomplete(change, shortfall):
    found = "".join(benchmark_in(changed_json(change)).incomplete)
    assert found.startswith(shortfall)
    assert bool(found) == bool(shortfall)


def test_a_run_that_was_killed_did_not_finish():
    def kill(members):
        for name in ("header.json", "summaries.json", "reductions.json"):
            del members[name]

    assert benchmark_in(edit(copy_of("inspect/base"), "*.eval", kill)).incomplete[0].startswith("did not finish")


@pytest.mark.parametrize(
    ("change", "differs"),
    [
        (put("eval", "model_generate_config", temperature=1, max_connections=2, seed=1), {"generate.temperature"}),
        (put("eval", "config", token_limit=10, max_samples=3, log_images=False), {"token_limit"}),
        (put("eval", "model_args", device="cuda", do_sample=True), {"do_sample"}),
        (put("eval", "scorers", 0, options={"location": "any"}), {"scorers"}),
        (put("eval", model_roles={"grader": {"model": "a/b"}}), {"model_roles.grader"}),
        (put("plan", "steps", 0, solver="other"), {"plan"}),
        (put(config_updates=[{"changes": [{"name": "time_limit", "value": 9}]}]), {"config_updates"}),
        (put(config_updates=[{"changes": [{"name": "max_samples", "value": 9}]}]), set()),
    ],
)
def test_what_is_a_setting(change, differs):
    assert differing_settings(benchmark_in(changed_json(change)), benchmark_in(KEPT / "inspect/json")) == differs


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("hf/out/final", "out/final"),
        ("vllm//models/final", "/models/final"),
        ("vllm/org/base:out/adapter", "out/adapter"),
        ("openai-api/local/out/final", "out/final"),
        ("ollama/llama3:8b", "llama3:8b"),
    ],
)
def test_the_model_is_named_without_its_provider(name, model):
    assert read_results(str(changed_json(put("eval", model=name, model_args={})))).models == [model]


def test_a_member_that_would_inflate_past_the_limit_is_not_inflated():
    path = next(copy_of("inspect/base").glob("*.eval"))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("header.json", bytes(33 << 20))
    with pytest.raises(InputError, match=r"header\.json has 33 MiB, which is over the limit of 32 MiB"):
        benchmark_in(path.parent)


def repacked(pack):
    """Each member is stored as `pack` gives it, under the size and checksum of its content."""
    path = next(copy_of("inspect/base").glob("*.eval"))
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, pack(content))
            entry = archive.getinfo(name)
            entry.compress_type, entry.file_size, entry.CRC = zipfile.ZIP_ZSTANDARD, len(content), zlib.crc32(content)
    return path.parent


def test_a_member_may_hold_several_frames():
    folder = repacked(lambda content: zstd.compress(content[:100]) + zstd.compress(content[100:]))
    assert benchmark_in(folder) == benchmark_in(KEPT / "inspect/base")


def test_a_member_that_lies_about_its_size_is_not_inflated():
    hundred_gigabytes = zstd.compress(bytes(10**7)) * 10**4
    with pytest.raises(InputError, match="the archive is damaged"):
        benchmark_in(repacked(lambda content: hundred_gigabytes if b'"status"' in content else b""))


def test_a_log_of_an_earlier_release_is_deflated():
    path = next(copy_of("inspect/base").glob("*.eval"))
    with zipfile.ZipFile(min(KEPT.glob("inspect/base/*"))) as kept, zipfile.ZipFile(path, "w") as archive:
        for name in kept.namelist():
            archive.writestr(name, kept.read(name), zipfile.ZIP_DEFLATED)
    assert benchmark_in(path.parent) == benchmark_in(KEPT / "inspect/base")


def test_a_log_that_was_scored_again_beside_its_original_is_not_chosen_for_the_user():
    log = next(copy_of("inspect/json").glob("*.json"))
    shutil.copy(log, log.with_stem(f"{log.stem}-scored"))
    assert benchmark_in(log.parent).incomplete[0].startswith("was run 2 times")

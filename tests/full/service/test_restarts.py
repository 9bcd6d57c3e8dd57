import signal

from support.runs import Run
from support.server import Api, serve_process


def test_it_starts_with_no_set_up_and_a_new_policy_applies_after_a_restart(tmp_path):
    with serve_process(folder=tmp_path) as (process, url):
        assert Api(url).command("push", Run().save(tmp_path / "run.jsonl")).code == 0
        assert Api(url).command("status", "exp", "--judge").code == 0
        process.terminate()
        assert process.wait(120) in (0, -signal.SIGTERM)
    (tmp_path / "policy.toml").write_text("[checks.complete]\nrounds = 5\n")
    with serve_process("--policy", "policy.toml", folder=tmp_path) as (_, url):
        assert Api(url).command("status", "exp").code == 3
        assert Api(url).command("status", "exp", "--judge").code == 1

"""The step behind action.yml: run rl-gate, publish the summary, set the outputs, and only then exit with its code."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rl_gate.cli import EXIT_INTERNAL, EXIT_USAGE, clear_outputs
from rl_gate.cli.options import print_bytes, print_styled
from rl_gate.promotion.keys import refuse_key_text
from rl_gate.reports import annotations, html, junit, markdown, terminal
from rl_gate.verdict import DIGEST_PATTERN, EXIT_CODES, CurrentVerdict, Verdict
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import printable

ONLY_WITH = {
    "tape": (
        "policy",
        "profile",
        "objective",
        "require",
        "skip",
        "args",
        "audit",
        "benchmarks",
        "benchmarks-before",
        "html-samples",
        "sign",
        "attestation",
    ),
    "run": ("server", "token", "judge", "wait"),
}
# Without one of these the gate asks for less. Their default is "none", so an empty one is an expression gone wrong.
NEVER_EMPTY = ("checkpoint", "policy", "profile", "baseline", "audit", "benchmarks", "benchmarks-before")


def main() -> int:
    reports = Path(tempfile.mkdtemp(prefix="rl-gate-", dir=os.environ["RUNNER_TEMP"]))
    code, answer, messages = ask_rl_gate(reports)
    for message in messages:
        print_styled(printable(message))
    digest = ""
    if code in EXIT_CODES.values() and answer.startswith(b"{"):
        verdict = publish_verdict(answer, reports)
        digest = promoted_digest(verdict) if code == 0 else ""
    else:
        # With no verdict, 0 is no pass and 1 is no fail: Python itself exits 1 on a crash.
        code = code if code in (EXIT_USAGE, EXIT_CODES["inconclusive"]) else EXIT_INTERNAL
        publish_no_verdict(messages or ["rl-gate ended without a verdict."], reports)
    results = {
        "verdict": next((word for word, its_code in EXIT_CODES.items() if its_code == code), "error"),
        "promotable": str(code == 0).lower(),
        "exit-code": str(code),
        "checkpoint-digest": digest,
        "attestation": attestation_path(reports) if code == 0 and given("sign") else "",
        "reports": str(reports),
    }
    append("GITHUB_STEP_SUMMARY", (reports / "summary.md").read_text(encoding="utf-8") + "\n")
    append("GITHUB_OUTPUT", "".join(f"{name}={printable(value)}\n" for name, value in results.items()))
    return code


def ask_rl_gate(reports: Path) -> tuple[int, bytes, list[str]]:
    """Its exit code, its standard output and the lines of its standard error."""
    settings = {f"RL_GATE_{name.upper()}": given(name) for name in ("server", "token") if given(name)}
    # The annotations are made here, where it is known whether a server's verdict still holds.
    environment = os.environ | settings | {"GITHUB_ACTIONS": "", "INPUT_SIGN": ""}
    with key_file() as (key, descriptors):
        try:
            # First, so that a mistake in another input leaves no earlier pass behind.
            clear_outputs(["judge", f"--attestation={given('attestation')}"])
            clear_outputs(["judge", *more_flags()])
            words = arguments(reports, key)
            for word in words:
                refuse_key_text(word)
        except InputError as error:
            return EXIT_USAGE, b"", [f"rl-gate: {error}"]
        command = [sys.executable, "-I", "-m", "rl_gate", *words]
        done = subprocess.run(command, env=environment, capture_output=True, pass_fds=descriptors)
    return done.returncode, done.stdout, done.stderr.decode(errors="backslashreplace").splitlines()


@contextmanager
def key_file() -> Iterator[tuple[str, list[int]]]:
    """A path for --sign, and the descriptors that it needs. A key's text goes through a pipe, and onto no disk."""
    if "-----BEGIN" not in given("sign"):
        yield given("sign"), []
        return
    reading, writing = os.pipe()
    # Every pipe holds this much with no reader, and no key that can sign is longer.
    os.write(writing, os.fsencode(given("sign"))[:4096])
    os.close(writing)
    try:
        yield f"/dev/fd/{reading}", [reading]
    finally:
        os.close(reading)


def arguments(reports: Path, key: str) -> list[str]:
    if bool(given("tape")) == bool(given("run")):
        raise InputError("give either the input `tape`, to judge files, or `run`, to ask a server.")
    if empty := [name for name in NEVER_EMPTY if not os.environ.get(_variable(name), "none").strip()]:
        raise InputError(f"the input `{empty[0]}` is empty. Check its expression, or give `none` to go without it.")
    for mode, names in ONLY_WITH.items():
        # To ignore `require` would pass a run that it was meant to block.
        if not given(mode) and (misplaced := [name for name in names if given(name)]):
            raise InputError(f"the input `{misplaced[0]}` only works with `{mode}`. Remove it.")
    flags = [f"--{name}={given(name)}" for name in (*NEVER_EMPTY, "objective", "wait") if given(name)]
    if given("run"):
        return ["status", "--json", *flags, *["--judge"] * is_true("judge"), "--", given("run")]
    if given("attestation") and not key:
        raise InputError(
            "the input `attestation` needs `sign`, which is empty. Check that this job can read the secret."
        )
    flags += [f"--sign={key}", f"--attestation={attestation_path(reports)}"] if key else []
    # Only `judge` has the samples, so it writes this report itself.
    flags += [f"--html={reports / 'report.html'}", "--html-samples"] if is_true("html-samples") else []
    flags += [f"--{name}={check}" for name in ("require", "skip") for check in given(name).replace(",", " ").split()]
    flags += more_flags()
    return ["judge", "--json", *flags, "--", *filter(None, map(str.strip, given("tape").splitlines()))]


def more_flags() -> list[str]:
    try:
        return shlex.split(given("args"))
    except ValueError as error:
        raise InputError(f"the input `args` cannot be split into words: {error}.") from None


def attestation_path(reports: Path) -> str:
    return given("attestation") or str(reports / "attestation.dsse.json")


def publish_verdict(answer: bytes, reports: Path) -> Verdict:
    verdict, notice = Verdict.model_validate_json(answer), None
    if given("run"):
        current = CurrentVerdict.model_validate_json(answer)
        # A server can hold a verdict that no longer counts, or a pass that is for another checkpoint.
        verdict, notice = current, current.reason if current.stale or current.passed else None
    (reports / "verdict.json").write_bytes(answer)
    for name, report in {
        "summary.md": markdown.render(verdict, notice=notice),
        "report.html": html.render(verdict, notice=notice),
        "junit.xml": junit.render(verdict, notice=notice),
    }.items():
        if not (reports / name).exists():
            (reports / name).write_text(report, encoding="utf-8")
    if notice:
        print_bytes(annotations.error(notice).encode())
    else:
        print_bytes(terminal.to_bytes(terminal.as_text(verdict)) + annotations.render(verdict).encode())
    return verdict


def promoted_digest(verdict: Verdict) -> str:
    offered = given("checkpoint")
    if given("tape"):
        return verdict.checkpoint.digest if verdict.checkpoint else ""
    # A server's verdict covers every checkpoint of its version, and may name another of them or none.
    if not offered or re.fullmatch(DIGEST_PATTERN, offered):
        return offered
    return next(each.digest or "" for each in verdict.evidence.inputs if each.role == "checkpoint")


def publish_no_verdict(messages: list[str], reports: Path) -> None:
    said = [message.removeprefix("rl-gate: ") for message in messages if message.strip()][-10:]
    summary = "\n\n".join(["## ❓ rl-gate: NO VERDICT", *map(markdown.text, said)])
    (reports / "summary.md").write_text(summary + "\n", encoding="utf-8")
    print_bytes(annotations.error(" ".join(said)).encode())


def given(name: str) -> str:
    value = os.environ.get(_variable(name), "").strip()
    return "" if name in NEVER_EMPTY and value == "none" else value


def _variable(name: str) -> str:
    return f"INPUT_{name.upper().replace('-', '_')}"


def is_true(name: str) -> bool:
    if given(name).lower() not in ("", "true", "false"):
        raise InputError(f"the input `{name}` must be true or false.")
    return given(name).lower() == "true"


def append(variable: str, text: str) -> None:
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        file.write(text)


if __name__ == "__main__":
    sys.exit(main())

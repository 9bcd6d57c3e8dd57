"""`rl-gate status`: ask a server whether a run may be promoted."""

import re
import time
from pathlib import Path

from pydantic import ValidationError

from rl_gate.assessment import assess_with
from rl_gate.checks.evidence.finished import finished
from rl_gate.checks.health.checkpoint_matches import checkpoint_matches, tensor_faults
from rl_gate.checks.outcome import Outcome
from rl_gate.ingest.weight_files import read_weights
from rl_gate.running import result_of
from rl_gate.served import DIGEST_PATTERN, CurrentVerdict
from rl_gate.verdict import EXIT_CODES
from rl_gate_tape.checkpoints import checkpoint_digest, checkpoint_files
from rl_gate_tape.client import Client, ServerError
from rl_gate_tape.errors import InputError

_READ_SECONDS, _JUDGE_SECONDS = 30.0, 900.0
# Each poll with --judge stores a verdict, so polls thin out.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0


def ask(client: Client, run: str, *, judge: bool, checkpoint: str | None, wait: float) -> CurrentVerdict:
    """`checkpoint` is a path or a digest. Raises `ServerError` if there is no verdict when the wait is over."""
    digest, faults = checkpoint, list[Outcome]()
    if checkpoint == "":
        raise InputError("--checkpoint is empty. Give the files that are to be promoted.")
    if checkpoint is not None and not re.fullmatch(DIGEST_PATTERN, checkpoint):
        digest, faults = _inspect(checkpoint)
    verdict = _wait_for_verdict(client, run, judge, digest, time.monotonic() + wait)
    level = verdict.check(checkpoint_matches.id).level
    if not faults or level == "off":
        return verdict
    # Unsound tensors block at any level: the server's answer stands for a promotion.
    combined = assess_with(verdict, result_of(checkpoint_matches, "required", faults))
    is_sound = combined.verdict == verdict.verdict
    reason = verdict.reason if is_sound else "The checkpoint's tensors are broken: see the checks."
    standing = {"promotable": verdict.promotable and is_sound, "reason": reason}
    return CurrentVerdict.model_validate(dict(verdict) | dict(combined) | standing)


def exit_code(verdict: CurrentVerdict, *, has_checkpoint: bool) -> int:
    if verdict.promotable:
        return EXIT_CODES["pass"]
    if verdict.stale:
        return EXIT_CODES["inconclusive"]
    # A pass on other files than those offered fails, as it does in `judge`.
    return EXIT_CODES[verdict.verdict if not verdict.passed else "fail" if has_checkpoint else "inconclusive"]


def _wait_for_verdict(client: Client, run: str, judge: bool, digest: str | None, deadline: float) -> CurrentVerdict:
    pause = _FIRST_PAUSE
    while True:
        is_last_try = time.monotonic() >= deadline
        try:
            verdict = _ask_once(client, run, judge, digest)
            if is_last_try or _is_final(verdict, judge):
                return verdict
        except ServerError as error:
            if is_last_try or (error.is_refusal and error.status != 404):
                raise
        time.sleep(max(0.0, min(pause, deadline - time.monotonic())))
        pause = min(1.5 * pause, _LONGEST_PAUSE)


def _ask_once(client: Client, run: str, judge: bool, digest: str | None) -> CurrentVerdict:
    named = {} if digest is None else {"checkpoint": digest}
    if judge:
        answer = client.request("POST", f"/v1/runs/{run}/verdicts", _JUDGE_SECONDS, json=named)
    else:
        answer = client.request("GET", f"/v1/runs/{run}/verdict", _READ_SECONDS, params=named)
    try:
        return CurrentVerdict.model_validate(answer)
    except ValidationError:
        raise client.not_rl_gate() from None


def _is_final(verdict: CurrentVerdict, judge: bool) -> bool:
    """A run that is still going can fail for now, on a round that is half written or a success yet to come."""
    if verdict.promotable:
        return True
    is_running = verdict.check(finished.id).status in ("inconclusive", "not_checked")
    return not (verdict.stale or is_running or (verdict.passed and not judge))


def _inspect(path: str) -> tuple[str, list[Outcome]]:
    """The files' digest, and what is wrong with their tensors, which no server sees."""
    digest = checkpoint_digest(checkpoint_files(Path(path)))
    return digest, list(tensor_faults(read_weights(path, digest)))

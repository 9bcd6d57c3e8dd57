"""`rl-gate status`: ask a server whether a run may be promoted."""

import re
import time
from pathlib import Path

import msgspec
from pydantic import ValidationError

from rl_gate.service.models import DIGEST_PATTERN, CurrentVerdict
from rl_gate.verdict import EXIT_CODES, CheckResult
from rl_gate_tape.checkpoints import checkpoint_digest, checkpoint_files
from rl_gate_tape.client import Client, ServerError
from rl_gate_tape.errors import InputError
from rl_gate_tape.events import Checkpoint

_READ_SECONDS, _JUDGE_SECONDS = 30.0, 900.0
# Each poll with --judge stores a verdict, so polls thin out.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_TENSOR_CHECK = "checkpoint-matches"


def ask(client: Client, run: str, *, judge: bool, checkpoint: str | None, wait: float) -> CurrentVerdict:
    """`checkpoint` is a path or a digest. Raises `ServerError` if there is no verdict when the wait is over."""
    digest, tensors = checkpoint, None
    if checkpoint == "":
        raise InputError("--checkpoint is empty. Give the files that are to be promoted.")
    if checkpoint is not None and not re.fullmatch(DIGEST_PATTERN, checkpoint):
        digest, tensors = _inspect(checkpoint)
    verdict = _wait_for_verdict(client, run, judge, digest, time.monotonic() + wait)
    if tensors is None or tensors.status not in ("fail", "warn") or verdict.check(_TENSOR_CHECK).level == "off":
        return verdict
    if tensors.status == "warn" and verdict.check(_TENSOR_CHECK).status in ("fail", "inconclusive"):
        return verdict
    changes: dict[str, object] = {"checks": [tensors if each.id == tensors.id else each for each in verdict.checks]}
    if tensors.status == "fail":
        changes |= {"verdict": "fail", "passed": False, "promotable": False, "reason": "The tensors are not sound."}
    return verdict.model_copy(update=changes)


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
    is_running = verdict.check("finished").status in ("inconclusive", "not_checked")
    return not (verdict.stale or is_running or (verdict.passed and not judge))


def _inspect(path: str) -> tuple[str, CheckResult]:
    """The files' digest, and the part of `checkpoint-matches` that needs their tensors, which no server sees."""
    from rl_gate.checks.running import run_check
    from rl_gate.evidence.run import build_evidence
    from rl_gate.evidence.sources import GrowingTape
    from rl_gate.evidence.weight_files import read_weights
    from rl_gate.evidence.weights import Offered
    from rl_gate.policy import Policy

    files = checkpoint_files(Path(path))
    # On a tape that records just these files, only their tensors can be at fault.
    tape = GrowingTape(path)
    tape.feed(msgspec.json.encode(Checkpoint(0, files)))
    evidence = build_evidence([tape.scanned()])
    evidence.checkpoint = Offered(checkpoint_digest(files), weights=read_weights(path))
    return evidence.checkpoint.digest, run_check(_TENSOR_CHECK, evidence, Policy())

"""`rl-gate status`: ask a server whether a run may be promoted."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic, sleep

import msgspec
from pydantic import ValidationError
from tenacity import Retrying, retry_if_exception, retry_if_not_result, stop_after_delay, wait_exponential

from rl_gate.checks.catalog import BY_ROLE
from rl_gate.checks.declaration import Role
from rl_gate.checks.tensors import are_broken, left_out_of_the_record, tensor_faults
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.weights import Offered
from rl_gate.ingest.building import build_evidence
from rl_gate.ingest.sources import GrowingTape
from rl_gate.judging.assessment import assess_with
from rl_gate.judging.single_checks import require_role, result_of_files
from rl_gate.policy.policy import Policy
from rl_gate.verdict import DIGEST_PATTERN, EXIT_CODES, CheckResult, CurrentVerdict, Input, Versions
from rl_gate.weights.earlier_rules import digest_under
from rl_gate.weights.reading import for_the_run, read_checkpoint
from rl_gate_tape.client import Client, ServerError
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import printable
from rl_gate_tape.weights.checkpoints import FILE_RULES, FIRST_RULES, no_weights

_READ_SECONDS, _JUDGE_SECONDS = 30.0, 900.0
# With --judge, each poll of a run that has grown stores a verdict, so polls thin out.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_BROKEN, _IF_CHANGED = {"Weights-Broken": "true"}, {"If-Changed": "true"}


class _NoCheckpointYet(ServerError):
    """Like a run that the server does not have yet, it is worth waiting for, and is never a pass."""


def ask(
    client: Client, run: str, *, judge: bool, checkpoint: str | None, wait: float, baseline: str | None = None
) -> CurrentVerdict:
    """`checkpoint` is a path or a digest. Raises `ServerError` if there is no verdict when the wait is over."""
    if checkpoint == "":
        raise InputError("--checkpoint is empty. Give the files that are to be promoted.")
    judge |= baseline is not None  # A stored verdict may have had another baseline, or none.
    headers = _IF_CHANGED if wait else {}
    ask_about = partial(_ask_once, client, run, judge, baseline)
    is_final = partial(_is_final, judge=judge)
    if checkpoint is None or re.fullmatch(DIGEST_PATTERN, checkpoint):
        return _wait_for_verdict(partial(ask_about, headers, checkpoint), is_final, wait)
    files = _Files(checkpoint, may_wait=bool(wait))

    def ask_about_digest(digest: str, left_out: Collection[str]) -> CurrentVerdict:
        # Or the server, which sees only a digest, would store a pass for everyone else to act on.
        is_broken = files.offered and files.offered.weights and are_broken(files.offered.weights, left_out)
        if is_broken and not judge:
            _report_broken(client, run, digest)
        return ask_about(headers | (_BROKEN if is_broken else {}), digest)

    verdict = _wait_for_verdict(
        lambda: _ask_about_files(ask_about_digest, checkpoint, files.read()),
        lambda answer: is_final(answer) and (answer.promotable or not files.may_be_on_their_way(answer)),
        wait,
    )
    assert files.offered is not None and files.offered.weights is not None
    # No server sees the tensors.
    faults = list(tensor_faults(files.offered.weights))
    if (digest := verdict.evidence.inputs[-1].digest or "") != files.offered.digest:
        faults += left_out_of_the_record(files.offered.beyond(verdict.checkpoint_rules.get(digest)))
    result = result_of_files(faults)
    if verdict.promotable and not result.blocks:
        result = _against_its_version(client, run, digest, files.offered) or result
    if result.status == "pass":
        return verdict
    # Unsound tensors block at any level: the server's answer stands for a promotion.
    combined = assess_with(verdict, result)
    is_sound = combined.verdict == verdict.verdict
    reason = verdict.reason if is_sound else "The checkpoint's files do not pass: see the checks."
    standing = {"promotable": verdict.promotable and is_sound, "reason": reason}
    return CurrentVerdict.model_validate(dict(verdict) | dict(combined) | standing)


class _Files:
    """A checkpoint that a trainer may yet write, or write again. It is hashed only when it has changed."""

    def __init__(self, path: str, *, may_wait: bool) -> None:
        self._path, self._may_wait = Path(path), may_wait
        self._given, self._stamps, self._has_changed = path, self._look(), False
        self.offered: Offered | None = None

    def read(self) -> Offered:
        if (stamps := self._look()) != self._stamps:
            self._stamps, self.offered, self._has_changed = stamps, None, True
        try:
            offered = self.offered or read_checkpoint(self._given, ())
            if not offered.files or offered.weights is None:
                raise no_weights(self._path)
        except InputError as error:
            if not self._may_wait or "://" in self._given:
                raise
            raise _NoCheckpointYet(f"the checkpoint did not appear in time: {error}") from None
        self.offered = offered
        return offered

    def may_be_on_their_way(self, answer: CurrentVerdict) -> bool:
        """Files that appeared during the wait can be half written, or ahead of their record on the server."""
        is_recorded = answer.checkpoint is not None and answer.checkpoint.policy_version is not None
        is_refused_anyway = not answer.passed and answer.checkpoint is None
        return self._has_changed and not (is_recorded or is_refused_anyway)

    def _look(self) -> list[tuple[Path, int, int]]:
        stamps = []
        for file in [self._path, *sorted(self._path.rglob("*"))] if self._may_wait else []:
            with suppress(OSError):
                stamps.append((file, file.stat().st_size, file.stat().st_mtime_ns))
        return stamps


def exit_code(verdict: CurrentVerdict, *, has_checkpoint: bool) -> int:
    if verdict.promotable:
        return EXIT_CODES["pass"]
    if verdict.stale:
        return EXIT_CODES["inconclusive"]
    # A pass on other files than those offered fails, as it does in `judge`.
    return EXIT_CODES[verdict.verdict if not verdict.passed else "fail" if has_checkpoint else "inconclusive"]


def _wait_for_verdict(
    ask_now: Callable[[], CurrentVerdict], is_final: Callable[[CurrentVerdict], bool], wait: float
) -> CurrentVerdict:
    def may_pass(error: BaseException) -> bool:
        return isinstance(error, ServerError) and (not error.is_refusal or error.status == 404)

    deadline, pauses = monotonic() + wait, wait_exponential(_FIRST_PAUSE, _LONGEST_PAUSE, exp_base=1.5)
    return Retrying(
        retry=retry_if_exception(may_pass) | retry_if_not_result(is_final),
        wait=lambda state: max(0.0, min(pauses(state), deadline - monotonic())),
        stop=stop_after_delay(wait),
        sleep=sleep,
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )(ask_now)


def _ask_about_files(
    ask_about: Callable[[str, Collection[str]], CurrentVerdict], path: str, offered: Offered
) -> CurrentVerdict:
    """A server knows digests only, and a record made under earlier rules has that of other files."""
    verdict, asked = ask_about(offered.digest, ()), {offered.digest}
    if _is_about(verdict, offered.digest):
        return _with_input(verdict, path, offered.digest)
    for rules in reversed(range(FIRST_RULES, FILE_RULES)):
        older = digest_under(rules, Path(path), offered.files or {})
        if older not in asked and verdict.checkpoint_rules.get(older, FIRST_RULES) <= rules:
            asked.add(older)
            second = ask_about(older, offered.beyond(rules))
            if _is_about(second, older) and second.checkpoint_rules.get(older, FIRST_RULES) <= rules:
                return _with_input(second, path, older)
    return _with_input(verdict, path, offered.digest)


def _against_its_version(client: Client, run: str, digest: str, offered: Offered) -> CheckResult | None:
    """What `judge` finds with both the tape and the files, as where the record has no hashes of its tensors."""
    answer = client.request("GET", f"/v1/runs/{run}/checkpoints/{digest}/versions", _JUDGE_SECONDS)
    try:
        versions = Versions.model_validate(answer)
    except ValidationError:
        raise client.not_rl_gate() from None
    if not versions.events:
        return None
    tape = GrowingTape(f"{client.server}/v1/runs/{run}/checkpoints/{digest}/versions")
    # The server has held the record to these already, with the version's other saves, which are not here.
    *published, record = versions.events
    held = dict.fromkeys(("hashes_by_size", "needs_statistics"))
    tape.feed(msgspec.json.Encoder().encode_lines([*(each | held for each in published), record]))
    evidence = build_evidence([tape.scanned()])
    judged = Candidate(evidence, for_the_run(offered, evidence))
    result = require_role(Role.CHECKPOINT, judged, Policy())
    if not result.blocks or result.status in versions.excused:
        return None
    if result.status == "fail":
        _report_broken(client, run, digest)
    return result


def _report_broken(client: Client, run: str, digest: str) -> None:
    try:
        _ask_once(client, run, True, None, _BROKEN | _IF_CHANGED, digest)
    except ServerError as error:
        if error.status != 403:  # A token that may only read changes nothing on the server.
            raise


def _is_about(verdict: CurrentVerdict, digest: str) -> bool:
    """Whether the answer to a question about this digest shows that the tape records it."""
    judged = verdict.checkpoint
    return verdict.promotable or (judged is not None and judged.digest == digest and judged.policy_version is not None)


def _with_input(verdict: CurrentVerdict, path: str, digest: str) -> CurrentVerdict:
    """The server's verdict may name another checkpoint of its version, or none."""
    inputs = [each for each in verdict.evidence.inputs if each.role != "checkpoint"]
    inputs.append(Input(role="checkpoint", path=printable(path), digest=digest))
    evidence = verdict.evidence.model_copy(update={"inputs": inputs})
    return verdict.model_copy(update={"evidence": evidence})


def _ask_once(
    client: Client, run: str, judge: bool, baseline: str | None, headers: dict[str, str], digest: str | None
) -> CurrentVerdict:
    named = {} if digest is None else {"checkpoint": digest}
    if judge:
        body = named if baseline is None else named | {"baseline": baseline}
        answer = client.request("POST", f"/v1/runs/{run}/verdicts", _JUDGE_SECONDS, json=body, headers=headers)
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
    is_running = verdict.check(BY_ROLE[Role.ENDING].id).status in ("inconclusive", "not_checked")
    return not (verdict.stale or is_running or ((verdict.passed or verdict.about_other_files) and not judge))

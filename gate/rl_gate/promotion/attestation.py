"""Sign a pass, for `judge` or a server. Nothing else is ever signed, as cosign says "Verified OK" of any result."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import orjson

from rl_gate.checks.catalog import BY_ROLE
from rl_gate.checks.declaration import Role
from rl_gate.evidence.candidate import Candidate
from rl_gate.promotion.envelope import Untrusted, seal
from rl_gate.promotion.keys import PrivateKey, load_private_key
from rl_gate.promotion.statement import PREDICATE_TYPE, SCHEMA, STATEMENT_TYPE, read_statement, stays_inside
from rl_gate.verdict import CheckResult, JudgedCheckpoint, Verdict, decide
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import quote
from rl_gate_tape.weights.checkpoints import checkpoint_digest

# The one check that ties a verdict to files.
_TIE = BY_ROLE[Role.CHECKPOINT].id


class NotSignable(InputError):
    """The verdict does not vouch for these files."""


def attest(
    verdict: Verdict,
    files: Mapping[str, str],
    key: PrivateKey,
    *,
    run: str | None = None,
    verdict_digest: str | None = None,
    tensors_inspected: bool = True,
) -> bytes:
    """A DSSE envelope. `files` are those of the `rl_checkpoint` that the verdict names: relative path to SHA-256.

    run: its name on a server, which stands for its `run_id` there.
    verdict_digest: the SHA-256 of the verdict as it is stored, if that is not `verdict.to_json()`.
    tensors_inspected: false where only the files' hashes were seen, as on a server. `verify` then inspects them.
    """
    checkpoint = _vouched_for(verdict, files)
    digest = "sha256:" + (verdict_digest or hashlib.sha256(verdict.to_json()).hexdigest()).removeprefix("sha256:")
    policy = verdict.policy
    signed = {
        "schema": SCHEMA,
        "verdict_digest": digest,
        "run": run or verdict.run_id,
        "judged_at": verdict.created_at,
        "judge_version": verdict.judge_version,
        "policy_version": checkpoint.policy_version,
        "checkpoint_digest": checkpoint.digest,
        "export_of": checkpoint.export_of,
        "export_evidence": checkpoint.export_evidence,
        "benchmarks": [score.model_dump() for score in verdict.benchmarks],
        "tensors_inspected": tensors_inspected,
        "profile": policy.profile,
        "policy": {"digest": policy.digest, "settings": policy.settings},
        "checks": [_in_brief(check) for check in verdict.checks],
        "waivers": [check.waiver.model_dump() for check in verdict.checks if check.waiver],
        "completeness": verdict.evidence.completeness,
        "evidence": [{"role": role, "digest": its_digest} for role, its_digest in _evidence(verdict)],
        "eval_only": verdict.evidence.eval_only,
        "claims": [check.claim for check in verdict.checks if check.claim],
        "not_established": verdict.not_established,
    }
    try:
        payload = orjson.dumps(_statement(verdict, files, signed))
        read_statement(payload)
    except (orjson.JSONEncodeError, Untrusted):
        raise NotSignable(
            "the checkpoint's record holds a name or a hash that cannot be signed. Record it again."
        ) from None
    return seal(payload, key)


def _statement(verdict: Verdict, files: Mapping[str, str], signed: dict[str, Any]) -> dict[str, Any]:
    """The in-toto part, which other tools read."""
    return {
        "_type": STATEMENT_TYPE,
        "subject": [{"name": name, "digest": {"sha256": sha256.lower()}} for name, sha256 in sorted(files.items())],
        "predicateType": PREDICATE_TYPE,
        "predicate": {
            "result": "PASSED",
            "configuration": [{"name": "policy", "digest": {"sha256": verdict.policy.digest.removeprefix("sha256:")}}],
            "passedTests": [check.id for check in verdict.checks if check.status == "pass"],
            "warnedTests": [check.id for check in verdict.checks if check.status == "warn"],
            "failedTests": [],
            "rlGate": signed,
        },
    }


def _vouched_for(verdict: Verdict, files: Mapping[str, str]) -> JudgedCheckpoint:
    if not verdict.passed or verdict.verdict != "pass" or decide(verdict.checks) != "pass":
        raise NotSignable("only a pass is signed, and this verdict is not one. Fix what it reports.")
    if verdict.evidence.completeness == "metrics":
        raise _unsigned(
            "a table or a log of averages does not say which files the run saved", "Record the run with an adapter"
        )
    tie = next((check for check in verdict.checks if check.id == _TIE), None)
    checkpoint = verdict.checkpoint
    if tie is None or checkpoint is None:
        raise _unsigned("it names no checkpoint", "Judge the run with the checkpoint that is to be signed")
    if tie.waiver:
        raise _unsigned(f"{_TIE} was waived", "Fix what that check finds")
    if tie.level in ("off", "warn"):
        lowered = "turned off" if tie.level == "off" else "lowered to a warning"
        raise _unsigned(f"{_TIE} was {lowered}", "Leave that check at its own level")
    # Where it is required, a warning is only ever a remark, such as that a kind of file was matched by hash alone.
    if checkpoint.policy_version is None or not (
        tie.status == "pass" or (tie.status, tie.level) == ("warn", "required")
    ):
        raise _unsigned(f"{_TIE} did not hold ({tie.summary})", "Leave that check required, and fix what it finds")
    is_waived = any(check.id == BY_ROLE[Role.EXPORT].id and check.waiver for check in verdict.checks)
    if checkpoint.export_of and not (checkpoint.export_evidence or is_waived):
        raise _unsigned(
            "nothing shows that the export is faithful", "Run `rl-gate export-of`, or give its --benchmarks"
        )
    if checkpoint_digest(files) != checkpoint.digest:
        raise _unsigned(f"it is about other files, {checkpoint.digest}", "Judge the run with this checkpoint")
    if outside := [name for name in files if not stays_inside(name)]:
        raise _unsigned(f"{quote(outside[0])} is not a path inside the checkpoint", "Record it with relative paths")
    return checkpoint


def _unsigned(cause: str, remedy: str) -> NotSignable:
    return NotSignable(f"the verdict is a pass, but it cannot be signed: {cause}. {remedy}.")


def _in_brief(check: CheckResult) -> dict[str, Any]:
    warning = {"warning": check.summary} if check.status == "warn" else {}
    return {"id": check.id, "level": check.level, "status": check.status, **warning}


def _evidence(verdict: Verdict) -> Iterator[tuple[str, str | None]]:
    """With no paths: an attestation travels further than a verdict does."""
    yield from (("run", source.digest) for source in verdict.evidence.sources)
    yield from ((each.role, each.digest) for each in verdict.evidence.inputs)
    if verdict.audit:
        yield "audit", verdict.audit.digest


def signing_key(path: str | None, checkpoint: str | None, attestation: str | None) -> "PrivateKey | None":
    """What is wrong with the flags is said before a long run is read."""
    if path is None and attestation is None:
        return None
    if path is None or attestation is None:
        raise InputError("--sign KEY and --attestation FILE go together. Give both.")
    if checkpoint is None:
        raise InputError("--sign vouches for a model's files. Give them with --checkpoint.")
    key = load_private_key(path)
    if Path(path).parent.resolve().is_relative_to(Path(checkpoint).resolve()):
        raise InputError(f"{path} lies in {checkpoint}, and would be shipped with the model. Keep it somewhere else.")
    return key


def signed_pass(verdict: Verdict, judged: Candidate, key: PrivateKey) -> bytes:
    record = judged.recorded_checkpoint
    return attest(verdict, record.event.files if record else {}, key)  # Without a record it refuses, and says why.

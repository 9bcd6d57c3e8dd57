"""Samples that do not say whether they succeeded."""

import numpy as np

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.findings import sample_finding, without_success
from rl_gate.checks.outcome import Kind, Outcomes, each, holds
from rl_gate.checks.settings import Settings
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.columns import NONE


@check(
    "success-present",
    family="signal",
    order=70,
    level="required",
    needs=Need.SAMPLES,
    question="Does every sample say whether it succeeded?",
    risk="Samples with no `success` flag would hide from the checks on success.",
    rule="Fails if `success` is null on some samples, unless their whole domain has none. It is inconclusive if it is "
    "null on all. This check and `any-success` do not apply to a run that declares `has_success: false`, or to a "
    "format with no such field.",
    remedy="Record `success` on every sample, or fill it in with `--success-threshold`.",
)
def success_present(judged: Candidate, _: Settings) -> Outcomes:
    if reason := without_success(judged):
        yield reason
        return
    samples = judged.scored.samples
    rows = np.flatnonzero(samples["success"] == NONE)
    if len(rows) and "domain" in samples:  # A domain that a reward model grades has no notion of success.
        domains = samples["domain"]
        rows = rows[np.isin(domains[rows], np.append(np.unique(domains[samples["success"] != NONE]), NONE))]
    remedy = "Record success on every sample, or fill it in with --success-threshold."
    yield from each(
        Kind.VIOLATION,
        f"success is null on {len(rows):,} of {samples.size:,} samples",
        rows,
        lambda row: sample_finding(judged, samples, row, "success is null", remedy),
        samples["position"][rows],
    )
    yield holds(
        "no sample lacks a success flag where its domain has one"
        if len(judged.domains) > 1
        else "every sample has a success flag"
    )

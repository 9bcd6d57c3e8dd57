"""A sealed tape's checksums."""

from rl_gate.checks.declaration import Need, Role, check
from rl_gate.checks.findings import flaws_found
from rl_gate.checks.outcome import Outcomes, holds, not_applicable
from rl_gate.checks.settings import EvidenceSettings, Settings
from rl_gate.evidence.candidate import Candidate


@check(
    "integrity",
    family="evidence",
    order=20,
    level="required",
    needs=Need.FILES | Need.ATTEMPTS,
    settings=EvidenceSettings,
    role=Role.SEALS,
    question="Is a sealed tape as it was written?",
    risk="A tape was cut or edited after it was written.",
    rule="Fails if a sealed tape's checksums are wrong or missing. It is inconclusive if lines follow the last "
    "checksum.",
    remedy="Restore the tape from a whole copy. If the run is still going, wait for its end.",
)
def integrity(judged: Candidate, _: Settings) -> Outcomes:
    if judged.run.seal_flaws:
        yield from flaws_found(judged, judged.run.seal_flaws)
    elif judged.run.sealed:
        yield holds("every byte is under the checksum chain")
    else:
        yield not_applicable("the source is not sealed", "Record the run with the Recorder or an adapter.")

"""A restart that loaded other weights than it claims."""

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.outcome import Kind, Outcomes, each, holds, no_data, not_applicable
from rl_gate.checks.settings import Settings
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.islands import same_weights
from rl_gate_tape.text import plural


@check(
    "resume-continuous",
    family="health",
    order=180,
    level="block",
    needs=Need.ATTEMPTS,
    question="Did a restart go on from the right weights?",
    rule="Fails if a restart's first publication repeats a version with another hash, unless it is a fresh start.",
)
def resume_continuous(judged: Candidate, _: Settings) -> Outcomes:
    limit = judged.version or 0
    restarts = [
        each
        for island in judged.run.islands.values()
        for each in island.resumes
        if judged.is_last or each.version < limit
    ]
    if not restarts:
        yield not_applicable("the run was never resumed", "Do not require this check.")
        return
    pairs = [restart.repeated for restart in restarts if restart.repeated]
    compared = [(new, old, same) for new, old in pairs if (same := same_weights(new.event, old.event)) is not None]
    if not compared:
        yield no_data("no restart repeats a published version", "Publish the loaded weights first, after a resume.")
        return
    broken = [new for new, _, same in compared if not same]
    yield from each(
        Kind.VIOLATION,
        f"{plural(len(broken), 'restart')} began from other weights",
        broken,
        lambda mark: judged.finding(
            f"{judged.run.name_island(mark.event.island_id)}version {mark.event.policy_version} is published again "
            "with another hash",
            "The resume loaded another checkpoint, or none. Resume again from the right one.",
            mark.position,
        ),
    )
    yield holds(f"{plural(len(compared), 'restart')} went on from the same weights")

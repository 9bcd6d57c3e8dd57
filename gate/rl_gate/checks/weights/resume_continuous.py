"""A restart that loaded other weights than it claims."""

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.outcome import Kind, Outcomes, each, holds, no_data, not_applicable
from rl_gate.checks.settings import Settings
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.exports import lineage
from rl_gate.evidence.islands import Island, Resume, same_weights
from rl_gate.evidence.weights import base_of
from rl_gate_tape.text import plural
from rl_gate_tape.weights.tensor_hashes import look_for


@check(
    "resume-continuous",
    family="health",
    order=180,
    level="block",
    needs=Need.ATTEMPTS,
    question="Did a restart go on from the right weights?",
    risk="A resume loaded the wrong checkpoint, or none.",
    rule="Fails if a restart publishes the version that it resumed from with another hash, or with another base "
    "model under a LoRA. A fresh start is exempt.",
    remedy="Resume again from the right checkpoint. If the tensors were only renamed or cast, waive the check.",
)
def resume_continuous(judged: Candidate, _: Settings) -> Outcomes:
    restarts = [
        each for island in judged.run.islands.values() for each in island.resumes if _bears_on(judged, island, each)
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
    bases = {island.id: base_of(island) for island in judged.run.islands.values()}
    yield from each(
        Kind.VIOLATION,
        "a restart began from another base model",
        [new for new, _ in pairs if look_for(new.event.frozen_hashes or (), bases[new.event.island_id]).replaced],
        lambda mark: judged.finding(
            f"{judged.run.name_island(mark.event.island_id)}version {mark.event.policy_version} is published again "
            "with other frozen weights",
            "Resume again, on the base model that the run began with.",
            mark.position,
        ),
    )
    yield from each(
        Kind.VIOLATION,
        f"{plural(len(broken), 'restart')} began from other weights",
        broken,
        lambda mark: judged.finding(
            f"{judged.run.name_island(mark.event.island_id)}version {mark.event.policy_version} is published again "
            "with another hash",
            "The resume loaded another checkpoint, or none. Resume again from the right one. If it only renamed the "
            "tensors, as torch.compile does, or cast them, waive the check.",
            mark.position,
        ),
    )
    yield holds(f"{plural(len(compared), 'restart')} went on from the same weights")


def _bears_on(judged: Candidate, island: Island, resume: Resume) -> bool:
    """A resume from the judged version itself does, if the checkpoint may hold what it loaded."""
    saved, limit = judged.recorded_checkpoint, judged.version or 0
    if judged.is_last or saved is None or resume.version < limit:
        return True
    saved = lineage(saved, judged.run.checkpoints)[-1]
    is_its_own = saved.event.island_id == island.id and resume.version == limit
    saved_by, resumed_by = (island.attempts.index(island.attempt_at(each.position)) for each in (saved, resume))
    return is_its_own and saved_by >= resumed_by

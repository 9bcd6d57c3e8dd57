"""A sampler that runs on other weights than the trainer has."""

from itertools import groupby

from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.outcome import Kind, Outcomes, holds, no_data, one
from rl_gate.checks.settings import Positive, Settings, Threshold
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import name_rounds


class SamplerInSyncSettings(Settings):
    max_gap: Threshold = Field(default=0.1, description="The largest healthy logprob_gap.")
    rounds: Positive = Field(default=3, description="How many rounds in a row count as drift.")


@check(
    "sampler-in-sync",
    family="health",
    order=200,
    level="warn",
    release="block",
    needs=Need.ROUNDS | Need.ATTEMPTS,
    settings=SamplerInSyncSettings,
    question="Did the sampler follow the trainer?",
    rule="Flags a `logprob_gap` that is too wide for several rounds in a row, and a run whose samples are all from "
    "one version while three or more later ones were published.",
)
def sampler_in_sync(judged: Candidate, settings: SamplerInSyncSettings) -> Outcomes:
    remedy = "The sampler's weights or numerics differ from the trainer's. Check the weight sync."
    has_data = False
    for island, each_round in groupby(judged.rounds, lambda record: record.island):
        rounds = [record for record in each_round if not record.eval]
        gaps = [(record, *record.readings["logprob_gap"]) for record in rounds if "logprob_gap" in record.readings]
        for too_wide, run in groupby(gaps, lambda gap: not gap[1] <= settings.max_gap):
            if len(streak := list(run)) >= settings.rounds and too_wide:
                span = streak[0][0].number, streak[-1][0].number
                message = (
                    f"{judged.run.name_island(island)}logprob_gap is above {settings.max_gap:g} "
                    f"in {name_rounds(*span)}, up to {max(gap[1] for gap in streak):.3g}"
                )
                yield one(Kind.VIOLATION, "the sampler drifted", judged.finding(message, remedy, streak[0][2], span))
        versions = {record.version for record in rounds if record.version is not None}
        published = [mark.event.policy_version for mark in judged.publications(island)]
        has_data |= bool(gaps or (versions and published))
        if len(versions) == 1 and len(later := [each for each in published if each > min(versions)]) >= 3:
            message = f"{judged.run.name_island(island)}every sample is from version {min(versions)} of {max(later)}"
            yield one(
                Kind.VIOLATION, "the sampler was never updated", judged.finding(message, remedy, rounds[0].position)
            )
    yield (
        holds("no drift of the sampler was found")
        if has_data
        else no_data("nothing shows the sampler's state", "Record logprob_gap.")
    )

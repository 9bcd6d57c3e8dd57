"""A checkpoint that was saved after unpublished rounds holds their training, whatever version it is labelled with."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from rl_gate.evidence.exports import source_digest
from rl_gate.evidence.marks import Mark
from rl_gate.evidence.table import Table
from rl_gate_tape.events import Checkpoint, Publication, RunStart


def relabel(samples: Table, marks: Sequence[Mark[Any]]) -> tuple[list[Mark[Any]], list[str]]:
    """The marks with each such checkpoint moved to the version after those rounds, and a note if there is one.

    The samples must be in the order of their lines.
    """
    # By island: the last version that its attempt published or resumed from, and where.
    published: dict[int, tuple[int | None, int]] = {}
    suspects, spans = [], []
    for number, (position, event, *_) in enumerate(marks):
        if isinstance(event, Publication):
            published[event.island_id] = event.policy_version, position
        elif isinstance(event, RunStart):
            published[event.island_id] = event.resumed_from, position
        elif isinstance(event, Checkpoint) and not (event.pinned or source_digest(event)):
            version, since = published.get(event.island_id, (None, 0))
            if version == event.policy_version:
                suspects.append(number)
                spans.append((since, position))
    result, notes = list(marks), []
    for number, (first, end) in zip(suspects, np.searchsorted(samples["position"], spans).tolist(), strict=True):
        mark, between = marks[number], samples.take(slice(first, end))
        versions = between["version"][(between["island"].astype(np.int64) == mark.event.island_id) & ~between["eval"]]
        if len(versions) and (version := int(versions.max()) + 1) > mark.event.policy_version:
            result[number] = mark._replace(event=msgspec.structs.replace(mark.event, policy_version=version))
            notes = [
                f"A checkpoint labelled version {mark.event.policy_version} counts as version {version}: it was "
                "recorded after rounds that followed the last publication."
            ]
    return result, notes

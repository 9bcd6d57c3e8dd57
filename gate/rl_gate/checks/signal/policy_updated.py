"""Weights that never moved, or are not finite."""

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.outcome import Kind, Outcomes, holds, no_data, one
from rl_gate.checks.reading import Steps
from rl_gate.checks.settings import Settings
from rl_gate.checks.tensors import changed_since, how_much, sound
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.islands import same_weights
from rl_gate.evidence.marks import Mark
from rl_gate_tape.events import Publication
from rl_gate_tape.weights.tensor_hashes import look_for

_PUBLISH = (
    "Publish the weights before training and after it, or give --adapter-before and --adapter-after. "
    "If neither is possible, --skip policy-updated, or on a server, turn it off in the policy."
)
_NOT_LEARNING = "Check the learning rate, that the parameters are trainable, and that the optimizer steps."


def _not_finite(judged: Candidate, island: int) -> Mark[Publication] | None:
    """The last word on whether the weights are finite, if it is no. A publication that does not say changes nothing."""
    last = next((mark for mark in reversed(judged.publications(island)) if mark.event.finite is not None), None)
    return None if last is None or last.event.finite else last


def _are_broken(judged: Candidate) -> bool:
    in_files = judged.after is not None and any(each.kind is Kind.VIOLATION for each in sound(judged.after))
    return in_files or any(_not_finite(judged, island) for island in judged.run.islands)


def _beyond_saving(judged: Candidate, settings: Settings) -> Steps:
    if _are_broken(judged):
        yield from policy_updated.run(judged, settings)


@check(
    "policy-updated",
    family="signal",
    order=110,
    level="required",
    needs=Need.ATTEMPTS | Need.WEIGHTS,
    live=_beyond_saving,
    gates_comparisons=_beyond_saving,
    finds_broken_weights=_are_broken,
    question="Did the weights change, and stay finite?",
    risk="The optimizer never stepped, or the weights turned to NaN.",
    rule="On every island, the first and last published weights must differ, and must end finite. The same holds for "
    "`--adapter-before` and `--adapter-after`. A change only in counters, running statistics, critics, target "
    "networks or optimizer state does not count. It is inconclusive if no version is newer than the last training "
    "sample, or if there are no two sets of weights to compare.",
    remedy="Check the learning rate, and that the parameters are trainable. For a source with no weights, give the "
    "two files or `--skip policy-updated`.",
)
def policy_updated(judged: Candidate, _: Settings) -> Outcomes:
    amount = ""
    if judged.before is not None and judged.after is not None:
        yield from sound(judged.before)
        yield from sound(judged.after)
        yield from changed_since(judged.before, judged.after)
        amount = f": {how_much(judged.after.change_since(judged.before))}"
    if any(island.publications for island in judged.run.islands.values()):
        newest: dict[int, int] = {}
        for record in judged.rounds:
            if record.version is not None and not record.eval:
                newest[record.island] = max(record.version, newest.get(record.island, record.version))
        for island in judged.run.islands.values():
            if judged.run.trained_rounds[island.id] or island.publications:
                yield from _publications_differ(judged, island.id, newest.get(island.id))
    elif not amount:
        yield no_data("nothing shows that the weights changed", _PUBLISH)
    yield holds(f"the weights changed{amount}")


def _publications_differ(judged: Candidate, island: int, newest: int | None) -> Outcomes:
    """`newest` is the last version that a training sample was drawn from."""
    name, published = judged.run.name_island(island), judged.publications(island)
    if broken := _not_finite(judged, island):
        message = f"{name}version {broken.event.policy_version} has weights that are not finite"
        remedy = "Look for the first NaN reward or gradient, and resume from a checkpoint before it."
        yield one(Kind.VIOLATION, message, judged.finding(message, remedy, broken.position))
        return
    hashed = [mark for mark in published if mark.event.weights_hash]
    first = next((mark for mark in hashed[:-1] if same_weights(mark.event, hashed[-1].event) is not None), None)
    if first is None:
        yield no_data(f"{name}fewer than two versions were published with hashes that can be compared", _PUBLISH)
        return
    last, version = hashed[-1], hashed[-1].event.policy_version
    if _went_back(first.event, hashed[-2].event, last.event):
        message = f"{name}version {version} has the weights of version {first.event.policy_version} again"
        remedy = "Something loaded the untrained weights. Promote a checkpoint from before that."
        yield one(Kind.VIOLATION, "the training was undone", judged.finding(message, remedy, last.position))
    elif same_weights(first.event, last.event):
        message = f"{name}versions {first.event.policy_version} and {version} have the same hash"
        yield one(Kind.VIOLATION, "the weights never changed", judged.finding(message, _NOT_LEARNING, last.position))
    elif since := _learned_nothing_since([mark.event for mark in hashed]):
        message = (
            f"{name}versions {since.policy_version} and {version} have the same learned tensors; "
            "only counters, running statistics, buffers, critics or target networks differ"
        )
        remedy = f"{_NOT_LEARNING} If those tensors are what you train, publish them alone, or a hash of your own."
        yield one(Kind.VIOLATION, "the learned weights never changed", judged.finding(message, remedy, last.position))
    elif newest is not None and version <= newest:
        message = f"{name}samples were drawn from version {newest}, and the last one published is {version}"
        finding = judged.finding(message, "Publish the weights after the last round too.", last.position)
        yield one(Kind.UNDECIDED, "the last round's update was never published", finding)


def _went_back(first: Publication, previous: Publication, last: Publication) -> bool:
    """Also through a file in a narrower type, which changes the hash of the whole."""

    def is_the_first(version: Publication) -> bool:
        found = look_for(version.tensor_hashes or (), first.tensor_hashes or ())
        return bool(same_weights(first, version) or (found.same and not found.replaced))

    return is_the_first(last) and not is_the_first(previous)


def _learned_nothing_since(published: list[Publication]) -> Publication | None:
    """The first version that has a hash of its learned tensors, if that is also the last version's."""
    first = next((each for each in published[:-1] if each.learned_hash), None)
    return first if first and first.learned_hash == published[-1].learned_hash else None

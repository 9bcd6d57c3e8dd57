"""A log as tape events, so that the one scan reads it and a server can store it."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from rl_gate_adapters.formats.averages import LOG, STEP
from rl_gate_adapters.formats.events import run_start, whole
from rl_gate_adapters.formats.importing import Located
from rl_gate_adapters.logs import keys
from rl_gate_adapters.logs.history import History
from rl_gate_adapters.logs.mapping import engines_with_reward, unused_scores
from rl_gate_adapters.logs.plans import Progress, has_reached, plan_in
from rl_gate_adapters.logs.reading import Point, Status, step_key
from rl_gate_tape.text import encodable, first_few, plural, quote, shorten

_MOST_PLACES = 200
_MOST_UNUSED, _LONGEST_LIST = 40, 250


def events_of(log: History, others: Sequence[History], silent: Sequence[History]) -> Iterator[Located]:
    """Further sources of the same run, and `silent` ones with no reward, may know more of how it ended."""
    file = log.streams[0].name
    facts = _facts(log)
    is_filtered = any(engine.is_filtered(facts) for engine in log.choice.engines)
    yield run_start(file, log.format, sampling="filtered" if is_filtered else None)
    status, notes = ending_of(log, others, silent) if log.rewards else (Status(), [])
    if log.rewards:
        yield Located(file, None, _description(log, status, notes, facts))
        yield from log.config.flaws if status.ending is None else ()
    yield from log.flaws
    steps: dict[int, Located] = {}

    def fields_at(point: Point) -> dict[str, Any]:
        if point.step not in steps:
            steps[point.step] = Located(
                point.row.file, point.row.line, {"event": STEP, "round": point.step, "means": {}}
            )
        return steps[point.step].fields

    # The reward goes first, so that a step's place is the reward's line.
    for name in sorted(log.series, key=lambda name: name != "reward"):
        series = encodable(name)
        for point in log.series[name]:
            fields_at(point)["means"][series] = point.value
    for domain, own in log.domains.items():
        label = encodable(domain)
        for name, points in own.items():
            for point in points:
                fields_at(point).setdefault("domains", {}).setdefault(label, {})[name] = point.value
    yield from (steps[step] for step in sorted(steps))
    if status.ending not in (None, "running"):
        yield Located(file, None, {"event": "rl_run_end", "status": status.ending})


def ending_of(log: History, others: Sequence[History], silent: Sequence[History]) -> tuple[Status, list[str]]:
    """With notes on where its plan is from. No plan excuses a crash."""
    status = _status(log, others)
    if status.ending is None and not any(each.fields.get("check") == "finished" for each in log.flaws):
        return _by_the_files_beside(log, [log, *others, *silent])
    return status, []


def _facts(log: History) -> keys.Facts:
    return log.facts(log.series)._replace(settings={**dict(log.config.settings), **log.status.settings})


def _description(log: History, status: Status, notes: list[str], facts: keys.Facts) -> dict[str, Any]:
    if log.restarts:
        count, last = plural(len(log.restarts), "time"), log.restarts[-1]
        notes.append(f"The step goes back {count}, last to {last:,}. That supersedes {plural(log.superseded, 'row')}.")
    if log.has_rows_to_average:
        notes.append("Some steps have several rows, which are averaged.")
    if unused := unused_scores(log.seen, log.choice):
        remedy = "To make one count for the run, give --metric eval=KEY or success=KEY."
        notes.append(f"Keys that look like a score, and can show no gain: {_listed(unused)}. {remedy}")
    sources = {name: str(each) for name, each in log.chosen.items()} | log.corrected
    return {
        "event": LOG,
        "keys": {encodable(name): shorten(source, 300) for name, source in sources.items() if name in log.series},
        "notes": notes,
        "restarts": sorted(set(log.restarts))[-_MOST_PLACES:],
        "gaps": log.gaps[:_MOST_PLACES],
        "stopped": log.stopped,
        # A console's rows may only have been counted, and then one step can be many.
        "every_step": log.stride == 1 and log.format != "console",
        "unfinished": status.ending == "running",
        "guessed_eval": "eval" in log.series and log.chosen["eval"].is_a_guess,
        "planned_steps": whole(status.planned_steps),
        "span": next(filter(None, (engine.span(facts) for engine in log.choice.engines)), None),
    }


def _listed(names: Sequence[str]) -> str:
    """As many as a note has room for."""
    quoted = [quote(each, 100) for each in names[:_MOST_UNUSED]]
    count = sum(length <= _LONGEST_LIST for length in accumulate(len(each) + 2 for each in quoted)) or 1
    return first_few(names, count, lambda name: quote(name, 100))


def _status(log: History, others: Sequence[History]) -> Status:
    own, last = _own_status(log), log.rewards[-1].step
    if own.ending is not None:
        return own
    for other in others:
        status, has_all = _own_status(other), len(other.rewards) == len(log.rewards)
        if status.ending is not None and has_all:
            return status
        if status.planned_steps and other.stride == log.stride:
            return _against_plan(last, log.stride, status.planned_steps)
    return own


def _own_status(log: History) -> Status:
    """A tracker's word that all went well proves nothing, so the trainer's own marks and its plan decide."""
    status, last = log.status, log.rewards[-1]
    if status.crash:
        return Status()
    if status.ending in ("failed", "interrupted") or (status.ending and not status.is_a_trackers):
        return status
    last_rows = log.rows[next(at for at in reversed(range(len(log.rows))) if log.rows[at] is last.row) :]
    if any(key in row.values for row in last_rows for key in keys.ENDS):
        return Status("completed")
    if planned := status.planned_steps or _planned_in_settings(log, log.facts(log.series)) or _planned_in_rows(log):
        return _against_plan(last.step, log.stride, planned)
    if (share := last.row.values.get(keys.SHARE_DONE)) is not None:
        return Status("completed" if share > 1 - 1.5 / len(log.rewards) else "running")
    if log.stride and log.furthest_step > last.step + log.stride:
        return Status("running")  # Its last attempt has not got as far as an earlier one.
    return Status("running" if status.ending == "running" else None)


def _by_the_files_beside(log: History, sources: Sequence[History]) -> tuple[Status, list[str]]:
    """For a log that says nothing of its end: a console's count that stops where it does, or the run's config."""
    last, counts_episodes = log.rewards[-1], (step_key(log.seen) or "").lower() == "episode"
    got = Progress.of([each.step for each in log.rewards], log.stride)
    got = got._replace(counts_episodes=counts_episodes, epoch=last.row.values.get(keys.EPOCH))
    counts = [(planned, done, each.name) for each in sources for planned, done in each.status.progress.items()]
    if ours := [(planned, done, name) for planned, done, name in counts if abs(done - last.step) <= got.stride]:
        planned, done, name = min(ours)
        if not has_reached(max(done, got.step), got.stride, planned):
            return Status("running", planned), [f"The plan is from {quote(name, 200)}."]
    tracked = log.status.settings
    settings = [*tracked.items(), *(each for each in log.config.settings if each[0] not in tracked)]
    if planned_steps := _planned_in_settings(log, _facts(log)):
        status, source = _against_plan(last.step, log.stride, planned_steps), "the settings"
    elif plan := plan_in(settings, got):
        status, source = Status("completed" if plan.is_met else "running", plan.steps), quote(plan.setting, 100)
    else:
        return Status(), []
    return status, [f"The plan is from {source} in {_listed(log.config.files) or 'the tracker'}."]


def _planned_in_settings(log: History, facts: keys.Facts) -> float | None:
    """As an engine whose reward the log has would read them."""
    engines = (engine for key in log.logged for engine in engines_with_reward(key)) if facts.settings else ()
    return next(filter(None, (engine.plan(facts) for engine in engines)), None)


def _planned_in_rows(log: History) -> int | None:
    """A column of that name is a plan only if it stays the same."""
    for key in keys.PLANNED_STEPS:
        values = {each.row.values.get(key) for each in log.rewards[-3:]}
        if len(values) == 1 and len(log.rewards) >= 3 and (planned := whole(values.pop())):
            return planned if planned >= log.rewards[-1].step else None
    return None


def _against_plan(last: int, stride: int | None, planned: float) -> Status:
    if not math.isfinite(planned):
        return Status("running")
    return Status("completed" if has_reached(last, stride, int(planned)) else "running", int(planned))

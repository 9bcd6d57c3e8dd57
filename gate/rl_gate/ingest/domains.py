"""Settle which domain each sample is of, and which task.

Datasets often number their tasks from 0, so an id that is a bare number names a task only within its domain.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from rl_gate.evidence.cohort import Cohort
from rl_gate.evidence.columns import NONE
from rl_gate.evidence.slices import NO_DOMAIN
from rl_gate.evidence.table import Array, Codebook, Table, narrow
from rl_gate_tape.privacy import task_label

# What comes before an id's own number or name: "gsm8k/" in "gsm8k/17", "HumanEval" in "HumanEval17".
_STEM = re.compile(r".*[\W_]|\D*(?=\d+$)")
_WORD = re.compile(r"[^\W_]+")
_FEWEST_TASKS, _MOST_STEMS = 10, 100


def with_domains_settled(samples: Table) -> Table:
    if "domain" not in samples:
        return samples
    if NO_DOMAIN in (names := samples.texts["domain"]):  # Reports call the samples that have none by this name.
        codes = samples["domain"]
        samples = samples.with_column("domain", np.where(codes == names.index(NO_DOMAIN), NONE, codes))
    if samples["domain"].min(initial=0) == NONE:
        cohort = Cohort(samples)
        samples = _filled_in(samples, cohort.per_sample(np.arange(len(cohort.group_starts))))
        samples = _filled_in(samples, tasks) if _ids_are_enough(samples, tasks := _in_its_split(samples)) else samples
        if (samples["domain"][~samples["eval"]] != NONE).any():
            samples = _named_by_id(samples, ~samples["eval"])
        samples = _named_by_id(samples, samples["eval"])
    if "task" not in samples or len(samples.texts["domain"]) < 2:
        return samples
    return _with_tasks_told_apart(_with_first_names(samples))


def _in_its_split(samples: Table, rows: Array | slice = slice(None)) -> Array:
    """A number for each task of each split. It is negative where a sample names no task."""
    places: Array = 2 * samples["task"][rows].astype(np.int64) + samples["eval"][rows]
    return places


def _ids_are_enough(samples: Table, tasks: Array) -> bool:
    """Not if one version met an id both with a domain and without: then two datasets number their tasks alike."""
    rows = np.flatnonzero(samples.changes("task", "domain", "eval", "version") & (tasks >= 0))
    keys, is_named = (tasks[rows] << 32) + samples["version"][rows], samples["domain"][rows] != NONE
    return not np.isin(keys[~is_named], keys[is_named]).any()


def _only_domain(places: Array, domains: Array) -> Array:
    """For each row, the one domain that is named at its place. NONE if there are none, or several."""
    is_named = (places >= 0) & (domains != NONE)
    last = np.full(int(places.max(initial=0)) + 3, NONE, domains.dtype)  # Negative places land in the two spare ones.
    last[places[is_named]] = domains[is_named]
    last[places[is_named & (last[places] != domains)]] = NONE
    only: Array = last[places]
    return only


def _filled_in(samples: Table, places: Array) -> Table:
    """A failed sample, or a whole launch, can lack the domain that the rest of its group or task names."""
    domains = samples["domain"]
    return samples.with_column("domain", np.where(domains == NONE, _only_domain(places, domains), domains))


def _named_by_id(samples: Table, split: Array) -> Table:
    """A task of a split that has no domain has the one of its id in the other split, or else that of the id's stem."""
    domains, tasks = samples["domain"], samples["task"]
    if not (unnamed := split & (domains == NONE) & (tasks != NONE)).any():
        return samples
    ids, names, book = samples.texts["task"], samples.texts["domain"], Codebook()
    book.codes(names)
    codes, places = np.unique(tasks[unnamed], return_inverse=True)
    stems = [_stem_of(ids[code]) for code in codes.tolist()]
    others = np.unique(tasks[split & ~unnamed & (tasks != NONE)]).tolist()
    counts, at_versions = Counter(stems), np.unique(np.stack((places, samples["version"][unnamed])), axis=1)
    versions = Counter(stem for stem, _ in {(stems[at], version) for at, version in at_versions.T.tolist()})

    def is_a_domain(stem: str) -> bool:
        """It must tell its tasks from the others, and one that a single version has may be that version's."""
        is_common = _FEWEST_TASKS <= counts[stem] < len(stems) + len(others) and versions[stem] > 1
        return bool(stem) and is_common and not any(ids[code].startswith(stem) for code in others)

    of_stem = {
        stem: book[name]
        for stem, _ in counts.most_common(_MOST_STEMS)
        if (name := _named_in(stem, names)) in names or is_a_domain(stem)
    }
    elsewhere = np.full(len(ids), NONE)
    elsewhere[tasks[unnamed]] = _only_domain(tasks.astype(np.int64), np.where(split, NONE, domains))[unnamed]
    found = [
        of_stem.get(stem, NONE) if elsewhere[code] == NONE or ids[code].isdigit() else elsewhere[code]
        for code, stem in zip(codes.tolist(), stems, strict=True)
    ]
    column = domains.astype(np.int32)
    column[unnamed] = np.array(found)[places]
    return Table(samples.size, {**samples.columns, "domain": narrow(column)}, {**samples.texts, "domain": book.texts})


def _stem_of(task: str) -> str:
    """Nothing of an id that may be the prompt itself, as a domain's name enters the verdict."""
    return found[0] if task_label(task) == task and (found := _STEM.match(task)) else ""


def _named_in(stem: str, domains: Sequence[str]) -> str:
    """The longest name of a domain that is a word of it, or else the stem itself, as "gsm8k/*"."""
    words = f" {' '.join(_WORD.findall(stem))} "
    named = [name for name in domains if (own := " ".join(_WORD.findall(name))) and f" {own} " in words]
    return max(named, key=len, default=f"{stem}*")


def _with_first_names(samples: Table) -> Table:
    """An eval task stays in the domain that it was first evaluated in, so that a new name hides no fall."""
    domains, tasks, ids = samples["domain"], samples["task"], samples.texts["task"]
    rows = np.flatnonzero(samples["eval"] & (domains != NONE) & (tasks != NONE))
    if not len(rows := rows[_only_domain(tasks[rows].astype(np.int64), domains[rows]) == NONE]):
        return samples
    rows = rows[np.lexsort((samples["version"][rows], tasks[rows]))]
    task, version, domain = (samples[name][rows] for name in ("task", "version", "domain"))
    # If one version met an id in two domains, two datasets name their tasks alike.
    if ((task[1:] == task[:-1]) & (version[1:] == version[:-1]) & (domain[1:] != domain[:-1])).any():
        return samples
    codes, first, places = np.unique(task, return_index=True, return_inverse=True)
    column = domains.copy()
    column[rows] = np.where(_are_numbers(ids, codes)[places], domain, domain[first][places])
    return samples.with_column("domain", column)


def _are_numbers(ids: Sequence[str], codes: Array) -> Array:
    return np.array([ids[code].isdigit() for code in codes.tolist()], bool)


def _with_tasks_told_apart(samples: Table) -> Table:
    """An id that two domains of one split use is a task of each, and so is a bare number in any two."""
    rows = np.flatnonzero(samples.changes("task", "domain", "eval"))
    tasks, domains = (samples[name][rows].astype(np.int64) for name in ("task", "domain"))
    ids, is_named = samples.texts["task"], (tasks != NONE) & (domains != NONE)
    shared = np.unique(tasks[is_named & (_only_domain(tasks, domains) == NONE)])
    in_one_split = tasks[is_named & (_only_domain(_in_its_split(samples, rows), domains) == NONE)]
    if not len(shared := shared[_are_numbers(ids, shared) | np.isin(shared, in_one_split)]):
        return samples
    is_shared = np.isin(tasks, shared) & is_named
    pairs, codes = np.unique((domains * len(ids) + tasks)[is_shared], return_inverse=True)
    tasks[is_shared] = len(ids) + codes
    column = np.repeat(narrow(tasks), np.diff(rows, append=samples.size))
    texts = [*ids, *(ids[code] for code in (pairs % len(ids)).tolist())]
    return Table(samples.size, {**samples.columns, "task": column}, {**samples.texts, "task": texts})

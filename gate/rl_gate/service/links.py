"""The addresses of the pages. All are relative, so that they also work under a proxy's prefix."""

from typing import NamedTuple
from urllib.parse import urlencode

from rl_gate.verdict import CheckResult

MAX_TEXT = 1000  # of a task or a search


def query(**parameters: object) -> str:
    given = {name: value for name, value in parameters.items() if value not in (None, "")}
    return f"?{urlencode(given, errors='replace')}" if given else ""


class RunLinks(NamedTuple):
    """From a run's own page."""

    run: str
    checkpoint: str | None = None  # that the verdict shown was asked about
    has_samples: bool = True

    def samples(self, **parameters: object) -> str:
        return f"{self.run}/samples{query(**parameters)}"

    def behind(self, check: CheckResult) -> list[tuple[str, str]]:
        """The words and address of each way to the samples behind a check's findings."""
        links = []
        if any(finding.samples for finding in check.findings):
            links.append(("Samples behind this", self.samples(check=check.id, checkpoint=self.checkpoint)))
        if self.has_samples and (rounds := [finding.rounds[0] for finding in check.findings if finding.rounds]):
            links.append((f"Samples of round {min(rounds):,}", self.samples(round=min(rounds))))
        return links

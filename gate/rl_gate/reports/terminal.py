"""The verdict for a terminal: the answer, then what failed, where and what to do, then the run's figures."""

from itertools import groupby

from rich.console import Console, RenderableType
from rich.text import Text

from rl_gate.reports.wording import figures, headline, needing_attention
from rl_gate.verdict import CheckResult, Verdict

STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold magenta", "warn": "bold yellow"}

_FINDINGS_SHOWN = 4
_INDENT = " " * 6


def console(*, stderr: bool = False) -> Console:
    """One that reads no markup out of text, and leaves wrapping to the terminal so that logs can be searched."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def to_bytes(renderable: RenderableType) -> bytes:
    """As standard output should get it: in colour at a terminal. rich itself would exit 1 on a closed pipe."""
    screen = console()
    with screen.capture() as captured:
        screen.print(renderable)
    return captured.get().encode(screen.encoding, "backslashreplace")


def as_text(verdict: Verdict) -> Text:
    name = verdict.run_id or next((source.path for source in verdict.evidence.sources), "the run")
    lines = [
        Text.assemble(
            (verdict.verdict.upper(), STYLES[verdict.verdict]), "  ", (name, "bold"), f": {headline(verdict)}"
        )
    ]
    for check in needing_attention(verdict):
        lines += [Text(), *check_lines(check)]
    statuses = [check.status for check in verdict.checks]
    rows = figures(verdict)
    rows += [
        (check.id, check.summary)
        for check in verdict.checks
        if check.id in ("improved", "baseline") and check.status == "pass"
    ]
    unchecked = f"{statuses.count('not_checked')} not checked (--json says why)"
    rows.append(("checks", f"{statuses.count('pass')} passed, {unchecked}"))
    rows += [("turned off", ", ".join(verdict.policy.turned_off))] if verdict.policy.turned_off else []
    rows += [("note", note) for note in verdict.evidence.notes]
    lines += [Text(), *(Text.assemble((f"{label:<12}", "dim"), value) for label, value in rows)]
    return Text("\n").join(lines)


def check_lines(check: CheckResult) -> list[Text]:
    lines = [
        Text.assemble((check.status.upper(), STYLES[check.status]), "  ", (check.id, "bold"), "   ", check.summary)
    ]
    shown = check.findings[:_FINDINGS_SHOWN]
    for remedy, findings in groupby(shown, lambda finding: finding.remedy):
        for finding in findings:
            if finding.place or finding.message != check.summary:
                # No line starts with a tape's text, which CI systems could take for a command.
                lines.append(
                    Text.assemble(
                        _INDENT,
                        "at " if finding.place else "",
                        (finding.place, "cyan"),
                        "  " if finding.place else "",
                        finding.message,
                    )
                )
        lines.append(Text(_INDENT + "-> " + remedy, "italic"))
    if check.findings_total > len(shown):
        lines.append(Text(f"{_INDENT}and {check.findings_total - len(shown):,} more", "dim"))
    return lines

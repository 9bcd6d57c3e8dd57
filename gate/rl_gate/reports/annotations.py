"""Findings as GitHub Actions workflow commands, which the runner turns into annotations."""

from itertools import zip_longest

from rl_gate.reports.wording import clip, needing_attention
from rl_gate.verdict import CheckResult, Finding, Verdict

# GitHub shows this many errors, and as many warnings, for a step.
_MAX_OF_A_KIND = 10
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\n": "%0A"})
_PROPERTY_ESCAPES = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def render(verdict: Verdict) -> str:
    lines = []
    for command, statuses in (("error", ("fail", "inconclusive")), ("warning", ("warn",))):
        checks = [check for check in needing_attention(verdict) if check.status in statuses]
        by_check = [
            [_line(command, check, each) for each in check.findings] or [_line(command, check)] for check in checks
        ]
        # In turns, so that one check's findings do not crowd out another check.
        lines += [line for turn in zip_longest(*by_check) for line in turn if line][:_MAX_OF_A_KIND]
    return "".join(lines)


def error(message: str) -> str:
    """For a step that is blocked by something other than a check."""
    return f"::error title=rl-gate::{clip(message).translate(_MESSAGE_ESCAPES)}\n"


def _line(command: str, check: CheckResult, finding: Finding | None = None) -> str:
    properties = {"title": f"rl-gate {check.id} ({check.status})"}
    texts = [check.summary]
    if finding is not None:
        texts += [finding.message, finding.remedy]
        properties |= {"file": finding.file} if finding.file else {}
        properties |= {"line": str(finding.line)} if finding.file and finding.line else {}
    listed = ",".join(f"{name}={clip(value).translate(_PROPERTY_ESCAPES)}" for name, value in properties.items())
    message = "\n".join(map(clip, dict.fromkeys(texts)))
    return f"::{command} {listed}::{message.translate(_MESSAGE_ESCAPES)}\n"

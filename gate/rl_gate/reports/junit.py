"""The verdict as JUnit XML, with a test case for each check."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rl_gate.reports.wording import by_remedy, clip, run_name
from rl_gate.verdict import CheckResult, Verdict

# An inconclusive check blocks promotion, and CI systems show a skipped test as harmless.
_ELEMENTS = {"fail": "failure", "inconclusive": "error"}


def render(verdict: Verdict, *, notice: str | None = None) -> str:
    """`notice` says why the verdict is stale or not promotable. It is one more case, so that not all are green."""
    checks = list(verdict.checks)
    if notice is not None:
        checks.insert(0, CheckResult(id="promotable", status="inconclusive", level="required", summary=notice))
    statuses = [check.status for check in checks]
    counts = {
        "tests": str(len(statuses)),
        "failures": str(statuses.count("fail")),
        "errors": str(statuses.count("inconclusive")),
    }
    root = Element("testsuites", counts, name="rl-gate")
    # The run is in the name because CI systems merge the test cases of a job by name.
    name = f"rl-gate.{run_name(verdict)}"
    suite = SubElement(root, "testsuite", counts, name=name, skipped=str(statuses.count("not_checked")), time="0")
    suite.set("timestamp", clip(verdict.created_at).removesuffix("+00:00"))
    properties = SubElement(suite, "properties")
    for key, value in _properties(verdict).items():
        SubElement(properties, "property", name=key, value=clip(value))
    for check in checks:
        case = SubElement(suite, "testcase", classname=name, name=clip(check.id), time="0")
        if check.status == "not_checked":
            SubElement(case, "skipped", message=clip(check.summary))
        elif check.status in _ELEMENTS:
            SubElement(case, _ELEMENTS[check.status], message=clip(check.summary)).text = _details(check)
        else:
            # In a test's output, GitLab and Jenkins take this for the path of a file to publish.
            SubElement(case, "system-out").text = _details(check).replace("[[ATTACHMENT|", r"[\x5bATTACHMENT|")
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _properties(verdict: Verdict) -> dict[str, str]:
    checkpoint = {} if verdict.checkpoint is None else {"checkpoint": verdict.checkpoint.digest}
    return {"verdict": verdict.verdict, "policy": verdict.policy.digest, **checkpoint}


def _details(check: CheckResult) -> str:
    """With the summary again, as GitLab shows only this text."""
    lines = [f"{check.status.upper()}: {clip(check.summary)}"]
    for findings, remedy in by_remedy(check, check.findings):
        lines += ["- " + ": ".join(clip(text) for text in (each.place, each.message) if text) for each in findings]
        lines.append(f"-> {clip(remedy)}")
    if check.findings_total > len(check.findings):
        lines.append(f"and {check.findings_total - len(check.findings):,} more")
    return "\n".join(lines)

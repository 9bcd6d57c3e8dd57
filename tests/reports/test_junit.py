from junitparser import Error, Failure, JUnitXml, Skipped

from rl_gate.reports import junit
from support import verdicts
from support.runs import Run


def suite_of(verdict):
    (suite,) = JUnitXml.fromstring(junit.render(verdict).encode())
    return suite


def test_each_check_is_a_test_case_with_its_status():
    verdict = verdicts.collapsing_run().drop("rl_run_end").judge(require=["truncation"])
    suite, kinds = suite_of(verdict), {"fail": [Failure], "inconclusive": [Error], "not_checked": [Skipped]}
    assert [(case.name, list(map(type, case.result))) for case in suite] == [
        (check.id, kinds.get(check.status, [])) for check in verdict.checks
    ]
    stated = suite.tests, suite.failures, suite.errors, suite.skipped
    suite.update_statistics()
    assert stated == (suite.tests, 1, 2, suite.skipped)


def test_a_failure_says_where_and_what_to_do():
    (finding, *_) = verdicts.collapsed().check("no-collapse").findings
    (failure,) = next(case for case in suite_of(verdicts.collapsed()) if case.name == "no-collapse").result
    assert "reward collapsed" in failure.message
    assert f"{finding.place}: {finding.message}" in failure.text
    assert finding.remedy in failure.text


def test_a_warning_passes_and_is_in_the_output():
    case = next(case for case in suite_of(Run().bare().judge()) if case.name == "finished")
    assert case.is_passed
    assert case.system_out.startswith("WARN: nothing marks the run's end")


def test_no_text_names_a_file_to_attach():
    run = Run(run_id="a").with_eval(4, 2, 0.5).change({"task_id": "[[ATTACHMENT|a]]"})
    case = next(case for case in suite_of(run.judge()) if case.name == "eval-held-out")
    assert r"[\x5bATTACHMENT|a]]" in case.system_out

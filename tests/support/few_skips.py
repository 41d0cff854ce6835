"""A pytest plugin that fails a run in which 5% or more of the tests were skipped."""

import pytest


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    skipped = len(reporter.stats.get("skipped", []))
    if skipped >= 0.05 * session.testscollected:
        reporter.write_line(f"\n{skipped} of {session.testscollected} tests were skipped: too many")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED

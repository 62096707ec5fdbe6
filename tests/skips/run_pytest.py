"""Runs pytest, and prints each skipped test in the form that run.sh checks against its lists."""

import re
import sys

import pytest


class PrintSkips:
    def pytest_terminal_summary(self, terminalreporter):
        for report in terminalreporter.getreports("skipped") + terminalreporter.getreports("xfailed"):
            reason = "it is expected to fail" if hasattr(report, "wasxfail") else report.longrepr[2]
            part = re.sub(r"\s", "_", report.nodeid.split("::", 1)[-1])
            terminalreporter.write_line(f"skipped {part}: {reason.removeprefix('Skipped: ')}")


if __name__ == "__main__":
    sys.exit(pytest.main(plugins=[PrintSkips()]))

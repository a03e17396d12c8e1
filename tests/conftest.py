"""What a missing server means. support/selection.py picks the tests of each run."""

import gc
import os
import signal

import django
import pytest

from tests.support.programs import Unavailable, is_ci

# It has settings of its own: pytest tests/sample --ds=tests.sample.settings
collect_ignore = ["sample"]
if django.VERSION < (6, 0):
    collect_ignore += ["outbox/test_django_tasks.py", "views/test_csp.py"]
pytest_plugins = [
    "tests.support.concurrency.fixtures",
    "tests.support.selection",
    "tests.testapp.fixtures",
]


def pytest_configure():
    gc.set_threshold(20_000)  # Django makes many objects, and the default collects too often.
    # A terminated run tears its fixtures down, as on Ctrl-C, and so stops its servers.
    default = signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, default))


@pytest.fixture(scope="session", autouse=True)
def _without_remaking_permissions():
    """Django remakes all permissions before a test that names its apps. None of ours uses them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("django.test.testcases.emit_post_migrate_signal", lambda **options: None)
        yield


def pytest_collection_finish():
    gc.freeze()  # What has been imported stays, so the garbage collector need not go over it again.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(Unavailable):
        path, line, _ = item.location
        report.outcome = "skipped"
        report.longrepr = (path, line + 1, str(call.excinfo.value))
    # A skipif mark is for what an old version of a library lacks, and CI tests those on purpose.
    is_expected = any(mark.args[0] for mark in item.iter_markers("skipif"))
    return report if is_expected else refuse_skip_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return refuse_skip_in_ci((yield))


def refuse_skip_in_ci(report):
    if report.skipped and is_ci() and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"CI allows no skips. {report.longrepr[2]}"
    return report

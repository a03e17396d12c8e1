"""Run every test on PostgreSQL, or else on SQLite, and the database layer on the other servers.

Each job gets a throwaway server. With CI=true, a job that lacks its server is a failure.
What follows -- goes to pytest.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import pytest

from tests.support.matrix import SERVERS, VARIANTS, jobs
from tests.support.programs import Unavailable, is_ci

ROOT = Path(__file__).resolve().parent.parent


class Report(NamedTuple):
    counts: Counter
    output: str = ""
    not_run: tuple[str, ...] = ()


class Runner:
    def __init__(self, arguments, is_all):
        self.arguments = ["--all", *arguments] if is_all else arguments
        self.is_narrowed = bool(arguments)
        self.children = []
        self.is_interrupted = False

    def interrupt(self, number, frame):
        """Have pytest tear down, so that no server is left behind."""
        self.is_interrupted = True
        for child in self.children:
            child.send_signal(signal.SIGINT)

    def run(self, job):
        started = time.monotonic()
        try:
            with job.setup.server() as server:
                report = self.pytest(job, f"{server.url}?{job.setup.query}".rstrip("?"))
        except Unavailable as error:
            report = Report(Counter(failed=int(is_ci())), not_run=(f"any test: {error}",))
        except (RuntimeError, TimeoutError) as error:  # The server did not start.
            report = Report(Counter(failed=1), str(error))
        return f"{job.setup.name}: {job.label}", report, time.monotonic() - started

    def pytest(self, job, url):
        if self.is_interrupted:
            return Report(Counter())
        # A directory of its own: the jobs share no temporary files, and leave none.
        with tempfile.TemporaryDirectory(prefix="pytest-") as directory:
            results, log = Path(directory, "results.xml"), Path(directory, "log")
            options = ["-q", f"--junitxml={results}", f"--basetemp={Path(directory, 'tmp')}"]
            options += [*job.setup.arguments, *job.arguments, *self.arguments]
            with log.open("wb") as output:
                child = subprocess.Popen(
                    [sys.executable, "-m", "pytest", *options],
                    cwd=ROOT,
                    env=os.environ | {"DATABASE_URL": url},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            self.children.append(child)
            status = child.wait()
            counts, skips = read_results(results)
            # The caller's own selection may well leave a job with nothing to do.
            is_excused = status == pytest.ExitCode.NO_TESTS_COLLECTED and self.is_narrowed
            if status and not is_excused:
                counts["failed"] = counts["failed"] or 1
            return Report(counts, log.read_text(errors="replace"), skips)


def read_results(path):
    counts, reasons = Counter(), Counter()
    for case in ElementTree.parse(path).iter("testcase") if path.exists() else ():
        if case.find("failure") is not None or case.find("error") is not None:
            counts["failed"] += 1
        elif (skip := case.find("skipped")) is not None:
            counts["skipped"] += 1
            reasons[skip.get("message")] += 1
        else:
            counts["passed"] += 1
    return counts, tuple(f"{count} test(s): {reason}" for reason, count in reasons.items())


def summary(counts):
    return ", ".join(f"{counts[word]} {word}" for word in ("passed", "failed", "skipped"))


def parse(argv):
    """The options, the jobs that they choose, and the arguments for pytest."""
    names = ", ".join(setup.name for setup in SERVERS + VARIANTS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setups", nargs="*", metavar="SETUP", help=f"only these of: {names}")
    parser.add_argument(
        "--all",
        action="store_true",
        help="also the slow tests, more on the other servers, and each driver and isolation level",
    )
    # More than two cores, because a job spends part of its time waiting for locks and servers.
    parser.add_argument("--jobs", type=int, default=3, help="jobs at a time (default: 3)")
    parser.add_argument("--verbose", action="store_true", help="show passing jobs' output too")
    split = argv.index("--") if "--" in argv else len(argv)
    options = parser.parse_args(argv[:split])
    chosen = [
        job for job in jobs(options.all) if job.setup.name in options.setups or not options.setups
    ]
    if unknown := set(options.setups) - {job.setup.name for job in chosen}:
        parser.error(f"{min(unknown)} needs --all, or is not one of: {names}")
    return options, chosen, argv[split + 1 :]


def main(argv):
    options, chosen, arguments = parse(argv)
    runner = Runner(arguments, options.all)
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, runner.interrupt)
    total, notes = Counter(), []
    print(f"{len(chosen)} job(s), {options.jobs} at a time.", flush=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        for future in as_completed([pool.submit(runner.run, job) for job in chosen]):
            if runner.is_interrupted:
                pool.shutdown(cancel_futures=True)
                return "Interrupted."
            name, report, seconds = future.result()
            if report.counts["failed"]:
                notes.append(f"FAILED: {name}")
            if report.counts["failed"] or options.verbose:
                print(report.output)
            print(f"{name:<42}{seconds:>5.0f} s   {summary(report.counts)}", flush=True)
            total += report.counts
            notes += [f"NOT RUN: {name}, {reason}" for reason in report.not_run]
    print("", *sorted(notes), summary(total), sep="\n")
    return 1 if total["failed"] or not total["passed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

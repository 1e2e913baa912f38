"""Runs a workload on several frameworks in turn, each time in a new process."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.comparison.environments import BASELINE, OURS, PEERS, QUIET, installed, python_of
from benchmarks.shared import scripted_server

WORKER = Path(__file__).with_name("worker.py")
PEER_SECONDS = 10  # a peer that has taken this long on a workload is not started again


@dataclass
class Samples:
    """What one framework did on one workload."""

    reports: list[dict] = field(default_factory=list)  # the figures of each process
    failure: str = ""
    seconds: float = 0.0

    def values(self, figure):
        return [] if self.failure else [report[figure] for report in self.reports if figure in report]

    def median(self, figure):
        values = self.values(figure)
        return statistics.median(values) if values else None


def measure(names, workload, repeats, limit):
    """Samples by name. Rounds go back and forth, so that a change in the machine's load falls on all alike."""
    if workload == "install":
        return {name: Samples([installed(name)]) for name in names}
    found = {name: Samples() for name in names}
    for repeat in range(repeats):
        for name in reversed(names) if repeat % 2 else names:
            samples = found[name]
            if samples.failure or (name in PEERS and samples.seconds >= PEER_SECONDS):
                continue
            print(f"{workload} {name} {repeat + 1}", file=sys.stderr)
            began = time.monotonic()
            report = run_once(name, workload, limit)
            samples.seconds += time.monotonic() - began
            samples.failure = report.get("failed", "")
            samples.reports.append(report)
    return found


def run_once(name, workload, limit):
    """A server, a worker and a home folder for this measurement alone."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, scripted_server.running() as port:
        variables = {"HOME": home, "TMPDIR": home, "LANG": "C.UTF-8", "BENCH_STARTED": str(time.time())}
        variables |= {"OPENAI_API_KEY": "dummy", "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1", **QUIET}
        driver = OURS if name == BASELINE else name
        command = [python_of(name), WORKER, driver, workload, str(port)]
        try:
            worker = subprocess.run(command, env=variables, cwd=home, capture_output=True, text=True, timeout=limit)
        except subprocess.TimeoutExpired:
            return {"failed": f"unfinished after {limit:g} s"}
        if worker.returncode:
            return {"failed": f"exit code {worker.returncode}: {worker.stderr[-200:]!r}"}
        report = json.loads(Path(home, "report.json").read_text())
        if "failed" in report:
            return report
        stats = scripted_server.post(port, "/stats")
        if stats["requests"] < report.get("requests", 1):
            return {"failed": f"made {stats['requests']} requests of {report['requests']}"}
        return report | {"prompt": stats["prompt_characters"]}

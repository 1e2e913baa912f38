"""Install the peers, run them and Invocant on the same scripted work, and print the comparison as Markdown.

python benchmarks/peers.py [--python python3.12] [--only invocant jaz] [--rows warm tool] [--baseline CHECKOUT]

It needs Linux and uv. The method is in docs/benchmarks.md.
"""

import argparse
import os
import platform
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # as if it were run with -m
from benchmarks.comparison import tables
from benchmarks.comparison.environments import BASELINE, OURS, PEERS, environment_of, install, python_of
from benchmarks.comparison.measuring import measure
from benchmarks.comparison.rows import ROWS

EVERYONE = ["floor", *PEERS, OURS]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", default="python3.12", help="for new environments; jaz-lang needs 3.12")
    parser.add_argument("--only", nargs="+", choices=EVERYONE, default=EVERYONE)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT", help="another Invocant, as one more column")
    parser.add_argument("--repeats", type=int, default=5, help="processes for each figure")
    parser.add_argument("--limit", type=float, default=60, help="seconds before a measurement is given up")
    parser.add_argument("--targets", action="store_true", help="end with a table of Invocant's targets")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more")
    if arguments.baseline and not (arguments.baseline / "src" / "invocant").is_dir():
        parser.error(f"--baseline takes the top folder of a checkout of Invocant, which {arguments.baseline} is not")
    if arguments.baseline and OURS not in arguments.only:
        parser.error(f"--baseline is compared with {OURS}, so add that to --only")
    return arguments


def measure_rows(names, arguments):
    """Rows that read different figures from one workload share its processes."""
    by_workload = {}
    results = {}
    rows = [ROWS[key] for key in arguments.rows]
    for row in rows:
        if row.workload not in by_workload:
            sharing = [other for other in rows if other.workload == row.workload]
            wanted = [name for name in names if any(name not in other.without for other in sharing)]
            by_workload[row.workload] = measure(wanted, row.workload, arguments.repeats, arguments.limit)
        results[row] = {name: by_workload[row.workload][name] for name in names if name not in row.without}
    return results


def print_confined_floor(arguments):
    (samples,) = measure(["confined"], "warm", arguments.repeats, arguments.limit).values()
    subject = "- The floor, with a new confined process for each warm call,"
    if samples.failure:
        print(f"{subject} failed: {samples.failure}.")
    else:
        wall, cpu = (tables.show(samples.median(figure), figure) for figure in ("wall", "cpu"))
        print(f"{subject} takes {wall} and {cpu} of CPU time.")


def main():
    arguments = parse_arguments()
    names = [name for name in EVERYONE if name in arguments.only]
    for environment in sorted(set(map(environment_of, names))):
        install(environment, arguments.python)
    if arguments.baseline:
        install(BASELINE, arguments.python, arguments.baseline.resolve())
        names.insert(names.index(OURS), BASELINE)
    load = os.getloadavg()[0]
    results = measure_rows(names, arguments)

    version = subprocess.check_output([python_of(names[-1]), "--version"], text=True).strip()
    print(f"{version}, Linux on {platform.machine()}, {os.cpu_count()} cores, load {load:.1f} at the start.\n")
    tables.print_figures(names, results)
    tables.print_cpu_times(names, results)
    if "floor" in names and "warm" in arguments.rows:
        print_confined_floor(arguments)
    tables.print_failures(results)
    if arguments.targets:
        print()
        tables.print_targets(results)


if __name__ == "__main__":
    main()

"""The results as Markdown. `results` holds, for each row, the samples of each framework that it applies to."""

from benchmarks.comparison.environments import BASELINE, OURS, PEERS


def show(value, figure):
    if figure not in ("wall", "cpu"):
        return f"{value:,.0f}"
    scale, unit = (1, "s") if value >= 0.9995 else (1e3, "ms") if value >= 0.9995e-3 else (1e6, "µs")
    return f"{value * scale:.3g} {unit}" if value >= 1e-6 else "< 1 µs"


def label(name):
    return PEERS.get(name, name.title()).replace("[openai]", "").replace("==", " ")


def print_figures(names, results):
    lines = [[row.title, *_cells(names, found, row.figure)] for row, found in results.items()]
    _print_table(["Workload", *_headings(names)], lines)


def print_targets(results):
    lines = [[row.title, *_target(row, found)] for row, found in results.items() if row.most or row.share]
    _print_table(["Workload", "Target", ""], lines)


def print_cpu_times(names, results):
    timed = [row for row in results if row.figure == "wall" and row.workload != "rested"]
    if timed:
        lines = [[row.title, *_cells(names, results[row], "cpu")] for row in timed]
        _print_table(["CPU time, all processes", *_headings(names)], lines)


def print_failures(results):
    for row, found in results.items():
        for name, samples in found.items():
            if samples.failure:
                print(f"- {label(name)} failed at “{row.title}”: {samples.failure}.")


def _print_table(header, lines):
    for cells in header, ["---"] * len(header), *lines:
        print(f"| {' | '.join(cells)} |")
    print()


def _headings(names):
    headings = [label(name) for name in names]
    if BASELINE in names:
        headings.append("Ratio to baseline (range of rounds)")
    if PEERS.keys() & names:
        headings.append("Ratio to best peer")
    return headings


def _medians(found, figure):
    return {name: samples.median(figure) for name, samples in found.items() if samples.values(figure)}


def _best_peer(medians):
    return min((name for name in medians if name in PEERS), key=medians.get, default=None)


def _cells(names, found, figure):
    """A cell under each of `_headings`."""
    medians = _medians(found, figure)
    best = _best_peer(medians)
    cells = []
    for name in names:
        if name in medians:
            text = show(medians[name], figure)
            cells.append(f"**{text}**" if name == best else text)
        else:
            cells.append("failed" if name in found and found[name].failure else "")
    if BASELINE in names:
        cells.append(_ratio_to_baseline(found[OURS], found[BASELINE], figure))
    if PEERS.keys() & names:
        cells.append(_ratio_to_peer(medians.get(OURS), medians.get(best)))
    return cells


def _ratio_to_baseline(ours, baseline, figure):
    if not (ours.median(figure) and baseline.median(figure)):
        return ""
    ratio = ours.median(figure) / baseline.median(figure)
    pairs = zip(ours.values(figure), baseline.values(figure), strict=True)
    rounds = [new / old for new, old in pairs if old]
    if min(rounds) == max(rounds):
        return f"{ratio:.2f}"
    return f"{ratio:.2f} ({min(rounds):.2f} to {max(rounds):.2f})"


def _ratio_to_peer(ours, peer):
    if not ours or peer is None:
        return ""
    ratio = f"{ours / peer:.2f}" if ours < 100 * peer else "> 100"
    return f"{ratio} (lost)" if ours > peer else ratio


def _target(row, found):
    """The target and the verdict."""
    medians = _medians(found, row.figure)
    if row.most:
        target = f"≤ {show(row.most, row.figure)}"
        bound = row.most
    else:
        target = f"≤ {row.share} of {row.rival or 'best'}"
        bound = row.share * medians.get(row.rival or _best_peer(medians), 0)
    if not bound or OURS not in found:
        return target, ""
    met = medians.get(OURS) and medians[OURS] <= bound
    return target, "met" if met else "**missed**"

"""The table of methods by awkward processes.

`python -m benchmarks.awkward [FAMILY or METHOD ...] [--runs N] [--processes NAME ...]`
"""

import argparse
import sys

from benchmarks.awkward import MOST_DECLINED, PROCESSES, families, pooled, tallies
from benchmarks.harness import print_table, print_target


def cell(tally):
    """The coverage of the results that were given, and in brackets the share declined."""
    if tally is None:
        return ""
    given = tally.covered + tally.missed
    coverage = f"{tally.covered / given:.2f}" if given else "–"
    return coverage + (f" ({tally.declined / sum(tally):.2f})" if tally.declined else "")


def report(family, methods, processes, runs):
    """Print one family's table and targets, and return whether it met them."""
    found = {method: tallies(method, runs or method.runs, processes) for method in methods}
    rows = [
        {"process": process.name} | {each.name: cell(found[each].get(process)) for each in methods}
        for process in processes
    ]
    print_table(f"{family}: coverage (share declined)", rows)
    wrong = [
        f"{method.name} on {process.name}"
        for method in methods
        for process, tally in found[method].items()
        if tally.misses_too_often(method.miss_rate)
    ]
    print_target("no misses at over twice the stated rate", ", ".join(wrong) or "none", not wrong)
    plain = [pooled(t for p, t in found[method].items() if p.is_plain) for method in methods]
    most = max(tally.declined / max(sum(tally), 1) for tally in plain)
    print_target("at most 10% of plain records are declined", f"{most:.1%}", most <= MOST_DECLINED)
    return not wrong and most <= MOST_DECLINED


def main():
    known, by_name = families(), {process.name: process for process in PROCESSES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"{', '.join(known)}, or methods; by default all")
    parser.add_argument("--runs", type=int, help="by default each method's own")
    parser.add_argument("--processes", nargs="+", choices=list(by_name), default=list(by_name))
    options = parser.parse_args()
    names = set(options.names or known)
    if unknown := names - {*known, *(each.name for methods in known.values() for each in methods)}:
        parser.error(f"no family or method is named {unknown.pop()}")
    processes, met = [by_name[name] for name in options.processes], []
    for family, methods in known.items():
        if chosen := [each for each in methods if {family, each.name} & names]:
            met.append(report(family, chosen, processes, options.runs))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()

"""Run the benchmarks, each in a process of its own, so that none inherits compiled code."""

import argparse
import os
import subprocess
import sys

from .harness import baseline, launcher

SIMULATED = (
    *(
        "online",
        "ridge",
        "large",
        "nystrom",
        "traced",
        "small",
        "iterative",
        "scaling",
        "peaks",
        "simulation",
    ),
    *("control", "gradients", "tuning", "study", "tightness", "gpu"),
    *("dynamics", "finite_chains", "inference", "awkward", "competitions"),
)
# These time the baseline themselves. Any other is run a second time, on the baseline.
COMPARING = ("large", "traced", "small")
ON_REAL_DATA = ("identification", "lorenz", "forecasts")


def main():
    known = SIMULATED + ON_REAL_DATA
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument(
        "--data", metavar="FOLDER", help=f"real series, for {', '.join(ON_REAL_DATA)}"
    )
    parser.add_argument("--baseline", metavar="FOLDER", help="a checkout of jaxmk to compare with")
    options = parser.parse_args()
    if options.baseline:
        os.environ["JAXMK_BASELINE"] = os.path.abspath(options.baseline)
    for name in options.names:
        if name not in known or (name in ON_REAL_DATA and not options.data):
            parser.error(
                f"{name} needs --data" if name in known else f"no benchmark is named {name}"
            )
    failures = 0
    for name in options.names or (known if options.data else SIMULATED):
        arguments = [options.data] if name in ON_REAL_DATA else []
        call = f"runpy.run_module('benchmarks.{name}', run_name='__main__')"
        for library in [None, baseline()] if baseline() and name not in COMPARING else [None]:
            print(f"\n# {name}{', on the baseline' if library else ''}", flush=True)
            failures += subprocess.call([*launcher(call, library), *arguments]) != 0
    sys.exit(failures)


if __name__ == "__main__":
    main()

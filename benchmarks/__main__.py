"""Run the benchmarks, each in a process of its own, so that none inherits compiled code."""

import argparse
import subprocess
import sys

SIMULATED = (
    *("online", "ridge", "iterative", "scaling", "peaks", "simulation"),
    *("gradients", "tuning", "study", "tightness"),
)
ON_REAL_DATA = ("lorenz", "forecasts")


def main():
    known = SIMULATED + ON_REAL_DATA
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument(
        "--data", metavar="FOLDER", help=f"real series, for {' and '.join(ON_REAL_DATA)}"
    )
    options = parser.parse_args()
    for name in options.names:
        if name not in known or (name in ON_REAL_DATA and not options.data):
            parser.error(
                f"{name} needs --data" if name in known else f"no benchmark is named {name}"
            )
    failures = 0
    for name in options.names or (known if options.data else SIMULATED):
        print(f"\n# {name}", flush=True)
        arguments = [options.data] if name in ON_REAL_DATA else []
        failures += subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *arguments]) != 0
    sys.exit(failures)


if __name__ == "__main__":
    main()

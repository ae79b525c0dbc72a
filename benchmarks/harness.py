"""Timing and printing that the benchmarks share."""

import json
import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from typing import Any

import jax
from rich import box
from rich.console import Console
from rich.table import Table


@dataclass(frozen=True)
class Timing:
    """Seconds for the first call, which compiles, and for the fastest later one."""

    first: float
    warm: float
    result: Any


def time_once(call):
    # BLAS threads spin for a moment after their work, which would slow whoever comes next.
    time.sleep(0.15)
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def race(contenders, repeats=3):
    """Time named calls in turns, so that a slow spell of the machine falls on all of them."""
    first = {name: time_once(call) for name, call in contenders.items()}
    rounds = [
        {name: time_once(call)[0] for name, call in contenders.items()} for _ in range(repeats)
    ]
    return {
        name: Timing(seconds, min(times[name] for times in rounds), result)
        for name, (seconds, result) in first.items()
    }


def scratch_bytes(function, *arguments):
    """The temporary memory that the compiler plans for a jitted call."""
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def peak_gigabytes():
    """The most memory that this whole process has held so far."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def launcher(call, library=None):
    """The command that evaluates `call` in a new process, on the jaxmk in the folder `library`."""
    choose = f"sys.path.insert(0, {library!r}); import jaxmk; del sys.path[0]; " if library else ""
    return [sys.executable, "-c", f"import json, runpy, sys; {choose}{call}"]


def apart(module, function, *arguments, library=None):
    """A function's result from a process of its own, for its first call and its peak memory."""
    call = f"print(json.dumps(runpy.run_module({module!r})[{function.__name__!r}](*{arguments!r})))"
    output = subprocess.run(launcher(call, library), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(output.stdout.splitlines()[-1])


def baseline():
    """The folder of another version of jaxmk, from `--baseline`, or None."""
    return os.environ.get("JAXMK_BASELINE")


def print_table(title, rows):
    """Print dictionaries with the same keys as a Markdown table."""
    table = Table(*rows[0], box=box.MARKDOWN)
    for row in rows:
        table.add_row(*(f"{v:.3g}" if isinstance(v, float) else str(v) for v in row.values()))
    console = Console(width=200, markup=False, highlight=False)
    console.print(f"\n## {title}")
    console.print(table)


def print_target(claim, measured, met):
    print(f"{'met' if met else 'MISSED'}: {claim}; measured {measured}")

"""`jaxmk study`: true errors against sample size, over many seeds."""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .terminal import print_table, say, stages

if TYPE_CHECKING:
    from ..studies import Results

_MOST_CPU_DEVICES = 1024
_MOST_DEFAULT_DEVICES = 32
_MOST_ROWS = 60


def _launch_option(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Devices and hosts", show_default=False)


def study(
    config: Annotated[
        Path | None, typer.Argument(help="A TOML file. Without one, a small example runs.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(help="The number of seeds.")] = None,
    out: Annotated[Path, typer.Option(help="The output folder.")] = Path("jaxmk-study"),
    cpu_devices: Annotated[
        int | None, _launch_option("Without a GPU, the seeds to run at once. Default: one a core.")
    ] = None,
    coordinator: Annotated[str | None, _launch_option("HOST:PORT of host 0.")] = None,
    num_hosts: Annotated[int | None, _launch_option("The number of processes.")] = None,
    host_index: Annotated[int | None, _launch_option("This process's number, from 0.")] = None,
) -> None:
    """Compare learners on chains whose truth is known. After a kill, the same command resumes."""
    from .. import studies
    from ..studies import preparing_together

    _split_cpu(cpu_devices)
    if coordinator is not None and num_hosts is not None and host_index is not None:
        studies.join_hosts(coordinator, num_hosts, host_index)
    elif (coordinator, num_hosts, host_index) != (None, None, None):
        raise ValueError("--coordinator, --num-hosts and --host-index go together: give all three.")
    with stages("Preparing", quiet=bool(host_index)) as progress:
        with preparing_together():
            design = studies.read_config(config, seeds=seeds)

        def advance(done: int, total: int) -> None:
            progress.show("Finished runs:" if done < total else "Reporting on", done, total)

        results = studies.run(design, out, progress=advance)
    if results is not None:
        _print(results, out)


def _split_cpu(num_devices: int | None) -> None:
    """JAX runs a loop on one core of a device, so each core becomes a device of its own."""
    import jax

    from .._core import limited_count

    if num_devices is not None:
        limited_count(num_devices, "--cpu-devices", _MOST_CPU_DEVICES)
    else:
        in_flags = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
        if in_flags or jax.config.values["jax_num_cpu_devices"] > 0:
            return
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        num_devices = min(cores or 1, _MOST_DEFAULT_DEVICES)
    # Called from a program that has used JAX already, the command keeps that program's devices.
    with contextlib.suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", num_devices)


def _print(results: "Results", out: Path) -> None:
    from ..studies import FIGURE, REPORT, RESULTS, number

    summary = results.summary
    say(f"True excess risk over {results.record['configuration']['seeds']:,} seeds")
    if len(summary) > _MOST_ROWS:
        summary = summary[summary["num_samples"] == summary["num_samples"].max()]
    for (chain, scheme), rows in summary.groupby(["chain", "sampling"], sort=False):
        estimated = " (the truth is an estimate)" if chain in results.record["estimated"] else ""
        cells = [
            (
                row["learner"],
                f"{row['num_samples']:,}",
                number(row["mean"]) + (f" ({row['failed']} failed)" if row["failed"] else ""),
                f"{number(row['lower'])} to {number(row['upper'])}",
                f"{number(row['bound'])} {row['bound_name']}",
            )
            for row in rows.to_dict("records")
        ]
        say("", f"{chain}, {scheme}{estimated}")
        print_table(["learner", "samples", "mean", "10% to 90%", "bound"], cells)
    largest = results.summary["num_samples"].max()
    guarantees = [
        (*row[:3], number(row.path_error), f"{number(row.value)} {row.bound}")
        for row in results.from_data.itertuples(index=False)
        if row.num_samples == largest
    ]
    if guarantees:
        say(f"From the data alone, at {largest:,} samples (medians)")
        print_table(["chain", "sampling", "learner", "error", "bound"], guarantees)
    rates = [
        (*row[:3], number(row.fitted, ".2f"), number(row.theoretical, ".2f"))
        for row in results.rates.itertuples(index=False)
    ]
    say("Log-log slopes")
    print_table(["chain", "sampling", "learner", "fitted", "theory"], rates)
    say(f"Wrote {RESULTS}, {FIGURE} and {REPORT} in {out}")

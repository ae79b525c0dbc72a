"""The files that commands write: checked before the work, and replaced whole after it."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CHART_SUFFIXES = (".png", ".svg", ".pdf")


def check_outputs(inputs: Iterable[Path], chart: Path | None, csv: Path | None = None) -> None:
    """Refuse a --chart or a --csv that cannot be written, or would replace a file in use."""
    if chart is not None and chart.suffix.lower() not in _CHART_SUFFIXES:
        raise ValueError(f"--chart must end in {', '.join(_CHART_SUFFIXES)}, but is {chart}.")
    taken = [file.resolve() for file in inputs]
    for flag, path in (("--csv", csv), ("--chart", chart)):
        if path is None:
            continue
        if path.resolve() in taken:
            raise ValueError(f"{flag} {path} would overwrite a file in use. Choose another name.")
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise ValueError(f"{flag} {path} must name a file in a folder that exists.")
        taken.append(path.resolve())


def save_chart(path: Path, figure: "Figure") -> None:
    """Write the figure in the format that the path's suffix names."""
    from .._core import atomic_write

    with atomic_write(path) as target:
        figure.savefig(target, format=path.suffix[1:].lower(), dpi=150)

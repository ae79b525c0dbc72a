"""The list of commands, and how their errors and warnings reach the terminal."""

import contextlib
import gc
import io
import os
import platform
import re
import sys
import warnings
from collections.abc import Sequence

import platformdirs
import typer

from .._core import printable
from .chain import chain
from .dynamics import dynamics
from .forecast import forecast
from .identify import identify
from .study import study

_OWN_PROCESS = "own process"
_OUT_OF_MEMORY = "RESOURCE_EXHAUSTED|Out of memory"

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def _start(context: typer.Context) -> None:
    """Learn from Markov chain samples with kernels."""
    # Here and in the commands, JAX is imported late, so that --help need not wait for it.
    import jax

    context.with_resource(jax.enable_x64(True))
    if context.obj == _OWN_PROCESS:
        _keep_compiled_code()
        # Imports and tracing make many lasting objects, which the collector would keep scanning.
        gc.freeze()
        gc.set_threshold(50_000)


app.command()(identify)
app.command()(study)
app.command()(chain)
app.command()(dynamics)
app.command()(forecast)


def _report(kind: str, message: object) -> None:
    print(f"{kind}: {printable(' '.join(str(message).split()))}", file=sys.stderr)


def _keep_compiled_code() -> None:
    """Use JAX's persistent cache, unless the user has set one up or has no folder for it."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError):
            # Code is compiled for one processor, and a cluster's machines share a home folder.
            folder = platformdirs.user_cache_dir(
                "jaxmk", version=platform.node(), ensure_exists=True
            )
            if os.access(folder, os.W_OK):
                jax.config.update("jax_compilation_cache_dir", folder)
                jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command in float64. Bad input ends it with one line on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _report("warning", message)
        try:
            app(arguments, prog_name="jaxmk", obj=_OWN_PROCESS if arguments is None else None)
        except (ValueError, OSError) as error:
            _report("error", error)
            sys.exit(1)
        except (MemoryError, RuntimeError) as error:
            # JAX's error has no class of its own: only its text tells the cause.
            if isinstance(error, RuntimeError) and not re.search(_OUT_OF_MEMORY, str(error)):
                raise
            _report("error", "There is not enough memory for this. Try a smaller size.")
            sys.exit(1)

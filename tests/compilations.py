"""Counting what JAX compiles."""

from contextlib import contextmanager

import jax

_seen = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, duration, **details: _seen.append(event)
)


@contextmanager
def counting_compilations():
    """Yields a function that gives the number of compilations since the block began."""
    start = len(_seen)
    yield lambda: _seen[start:].count("/jax/core/compile/backend_compile_duration")

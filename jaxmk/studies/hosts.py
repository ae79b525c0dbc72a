"""Running one study on several hosts.

Seeds never talk to each other, so hosts need no collective operations. The first host hands out
chunks and saves the results, which travel through the coordination service of `jax.distributed`.
"""

import ipaddress
import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import jax

# JAX has no public access to the service's key-value store. Its public collectives would make all
# hosts wait for the slowest at each chunk, and could not pass on an error.
from jax._src.distributed import global_state

from .._core import count, limited_count
from .design import MAX_HOSTS

_PATIENCE_MS = 24 * 24 * 3600 * 1000  # a host that dies is noticed by its missing heartbeats
_runs = itertools.count()


def join_hosts(coordinator: str, num_hosts: int, host_index: int) -> None:
    """Connect this process to the others of a study. Call it before any other use of JAX.

    Nothing is detected from the environment. Given an IP address or localhost, host 0 listens on
    that alone. Given a name, it listens on all its addresses, as JAX does by default.

    Args:
        coordinator: `HOST:PORT` of host 0, the same for all.
        num_hosts: The number of processes.
        host_index: This one's number, from 0.
    """
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise ValueError(f"The coordinator must be HOST:PORT, but is {coordinator!r}.")
    num_hosts = limited_count(num_hosts, "The number of hosts", MAX_HOSTS)
    if count(host_index, "The host index", at_least=0) >= num_hosts:
        raise ValueError(f"The host index must be below {num_hosts}, but is {host_index}.")
    jax.config.update("jax_cpu_collectives_implementation", None)
    # That service takes SIGTERM as a notice to save and go on. Finished chunks are saved already,
    # so the signal should end the process.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        num_hosts,
        host_index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if _is_address(host) else None,
    )


def _is_address(host: str) -> bool:
    """A machine may resolve its own name to loopback, where no other could reach it."""
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host == "localhost"
    return True


class Hosts:
    """The processes of one run, and messages between them. A failure is passed on as an error."""

    def __init__(self) -> None:
        self.index, self.count = jax.process_index(), jax.process_count()
        self._prefix = f"jaxmk/{next(_runs)}"

    def send(self, topic: str, message: bytes) -> None:
        self._put(topic, b"+" + message)

    def send_failure(self, topic: str, error: BaseException) -> None:
        self._put(topic, f"-Host {self.index} stopped: {error or type(error).__name__}".encode())

    def _put(self, topic: str, data: bytes) -> None:
        if global_state.client is not None and self.count > 1:
            global_state.client.key_value_set_bytes(f"{self._prefix}/{topic}", data)

    def receive(self, topic: str) -> bytes:
        assert global_state.client is not None
        key = f"{self._prefix}/{topic}"
        data = global_state.client.blocking_key_value_get_bytes(key, _PATIENCE_MS)
        if data.startswith(b"-"):
            raise ValueError(data[1:].decode())
        return data[1:]


@contextmanager
def preparing_together() -> Iterator[None]:
    """Pass on a failure that comes before the run, for which the others would wait in vain."""
    try:
        yield
    except Exception as error:
        if jax.distributed.is_initialized():
            hosts = Hosts()
            hosts.send_failure(f"chunk {hosts.index}" if hosts.index else "plan", error)
        raise

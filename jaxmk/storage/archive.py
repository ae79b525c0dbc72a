"""The file: a NumPy `.npz` archive that holds a JSON manifest and the arrays that it names."""

import json
import os
from typing import Any

import numpy as np

from .._core.files import atomic_write
from .._core.storable import Storable
from .._core.tracing import is_traced
from .trees import Decoder, encode

FORMAT_VERSION = 1
_MANIFEST = "jaxmk_manifest"


def save(file: str | os.PathLike[str], model: Storable) -> None:
    """Write a model, a learner or a forecaster to one file. A crash leaves an older file whole.

    A user's function is not stored, though the arrays of a callable pytree are: see `load`.

    Examples:
        >>> import tempfile
        >>> model = mk.KernelRLS(mk.kernels.Gaussian()).fit([0.0, 1.0], [1.0, 2.0])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     mk.save(f"{folder}/model.jaxmk", model)
        ...     int(mk.load(f"{folder}/model.jaxmk").update([2.0], [3.0]).num_samples)
        3
    """
    if not isinstance(model, Storable) or not isinstance(file, str | os.PathLike):
        raise ValueError(
            "save takes a path and then one of jaxmk's models, learners or forecasters, but got "
            f"{type(file).__name__} and {type(model).__name__}."
        )
    if is_traced(model):
        raise ValueError("A traced model has no values to save: call save outside jit and grad.")
    arrays: dict[str, Any] = {}
    manifest = json.dumps({"format": FORMAT_VERSION, "contents": encode(model, arrays)})
    arrays[_MANIFEST] = np.frombuffer(manifest.encode(), np.uint8)
    with atomic_write(file) as stream:
        np.savez(stream, **arrays)


def load(file: str | os.PathLike[str], *, like: Storable | None = None) -> Any:
    """Read what `save` wrote. No code in the file is run.

    Args:
        file: The path.
        like: Needed if the learner holds a user's function, such as a kernel function or an optax
            schedule: a learner built the same way, from which the functions are taken.
    """
    with open(file, "rb") as stream:
        try:
            with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                manifest = json.loads(archive[_MANIFEST].tobytes())
                arrays = dict(archive)
            version, contents = int(manifest["format"]), manifest["contents"]
        except MemoryError:
            raise
        except Exception:  # zipfile and NumPy meet damage with a dozen kinds of error
            raise ValueError(
                f"{file} was not written by mk.save, or has been cut short or damaged since."
            ) from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{file} has format {version}, but this jaxmk reads up to format {FORMAT_VERSION}. "
            "Upgrade jaxmk."
        )
    try:
        return Decoder(arrays, str(file)).decode_root(contents, like)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{file} is damaged: its manifest has a fault at {error}.") from None

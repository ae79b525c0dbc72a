"""Saving models to one file, without pickle.

The file is a NumPy `.npz` archive that holds a JSON manifest and the arrays that it names.
"""

import json
import math
import os
import zipfile
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .._core import atomic_write, require_concrete
from .format_1 import Format1Decoder, translate
from .manifest import Arrays, Damage, Decoder, encode, own_fields
from .schema import kind_of

__all__ = ["load", "save"]

FORMAT_VERSION = 3
_MANIFEST = "jaxmk_manifest"


def save(file: str | os.PathLike[str], model: object) -> None:
    """Write a model, a learner or a forecaster to one file. A crash leaves an older file whole.

    A user's functions and classes are not stored, though the numbers in them are: see `load`.

    Examples:
        >>> import tempfile
        >>> model = mk.KernelRLS(mk.kernels.Gaussian()).fit([0.0, 1.0], [1.0, 2.0])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     mk.save(f"{folder}/model.jaxmk", model)
        ...     int(mk.load(f"{folder}/model.jaxmk").update([2.0], [3.0]).num_samples)
        3
    """
    is_own = own_fields(model) is not None and isinstance(model, eqx.Module)
    is_model = hasattr(model, "predict") and not jax.tree_util.all_leaves([model])
    if not (kind_of(model) or is_own or is_model) or not isinstance(file, str | os.PathLike):
        raise ValueError(
            "save takes a path and then a model, a learner or a forecaster, but got "
            f"{type(file).__name__} and {type(model).__name__}."
        )
    require_concrete("save", model)
    arrays: Arrays = {}
    manifest = json.dumps({"format": FORMAT_VERSION, "contents": encode(model, arrays)})
    arrays[_MANIFEST] = np.frombuffer(manifest.encode(), np.uint8)
    with atomic_write(file) as stream:
        np.savez(stream, **arrays)  # type: ignore[arg-type]


def load(file: str | os.PathLike[str], *, like: object = None) -> Any:
    """Read what `save` wrote. No code in the file is run.

    Args:
        file: The path.
        like: Needed if the object holds a user's function or class, such as a kernel function or an
            optax schedule: a learner or a model built the same way, from which those are taken.
    """
    with open(file, "rb") as stream:
        try:
            with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                assert archive.zip is not None
                _require_honest_headers(archive.zip)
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
        contents = translate(contents, arrays) if version == 1 else contents
        decoder = Format1Decoder if version == 1 else Decoder
        return decoder(arrays, str(file), like).decode(contents, like, "model")
    except Damage as error:
        raise ValueError(f"{file} is damaged: {error}.") from None
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{file} is damaged: its manifest has a fault at {error}.") from None


def _require_honest_headers(archive: zipfile.ZipFile) -> None:
    """NumPy allocates what an array's header declares before it reads any of it."""
    for entry in archive.infolist():
        with archive.open(entry) as stream:
            np.lib.format.read_magic(stream)
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        if math.prod(shape) * dtype.itemsize > entry.file_size:
            raise Damage(entry.filename)

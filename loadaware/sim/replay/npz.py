"""Reads arrays from an .npz file that anyone may have made, and allocates nothing that has not been checked."""

import io
import math
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Final

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from loadaware.base.errors import ConfigError

MAX_BYTES: Final = 2**31
# NumPy writes only these. zipfile unpacks the others with no bound on memory.
_METHODS: Final = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_LONGEST_HEADER: Final = 2**14
_LONGEST_REASON: Final = 200

CheckHeader = Callable[[str, np.dtype[Any], tuple[int, ...]], None]


def read_arrays(path: Path, names: Iterable[str], check: CheckHeader) -> dict[str, NDArray[Any]]:
    """Those of the named arrays that the file has. `check` sees every type and shape before any data is read."""
    arrays, what = {}, "not an .npz file"
    try:
        with zipfile.ZipFile(path) as archive:
            found = {member.filename: member for member in archive.infolist()}
            members = {name: found[f"{name}.npy"] for name in names if f"{name}.npy" in found}
            size = 0
            for name, member in members.items():
                what = f"cannot read {name}"
                if member.compress_type not in _METHODS:
                    raise ValueError("it is compressed in a way that NumPy does not write")
                with archive.open(member) as file:
                    header = io.BytesIO(file.read(_LONGEST_HEADER))
                is_first = npy.read_magic(header) == (1, 0)
                shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(header)
                check(name, dtype, shape)
                size += math.prod(shape) * dtype.itemsize
            if size > MAX_BYTES:
                raise ConfigError(f"unpacks to more than the limit of {MAX_BYTES // 2**20:,} MiB")
            for name, member in members.items():
                what = f"cannot read {name}"
                with archive.open(member) as file:
                    arrays[name] = npy.read_array(file, allow_pickle=False)
    except ConfigError:
        raise
    # A header is a Python literal, and zipfile has errors of its own, so damage can raise nearly anything.
    except Exception as error:
        reason = error.strerror if isinstance(error, OSError) else None
        raise ConfigError(reason or f"{what}: {' '.join(str(error).split())[:_LONGEST_REASON]}") from None
    return arrays

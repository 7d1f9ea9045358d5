"""Reads weights files: a .npz with `weights` and an optional `bias`, or a .npy. Pickles are rejected."""

import os
from collections.abc import Mapping

import numpy as np

from ..errors import Error, MatrixError, summarize_error
from ..ir.arrays import to_float32_array
from ..ir.dtypes import NDArray
from ..utils.warning_capture import suppress_warnings

_MAX_FILE_BYTES = 1 << 30
_SAVE_HINT = "save it with numpy.savez(path, weights=..., bias=...)"


def read_weights(path: str) -> tuple[NDArray, NDArray | None]:
    """Returns the weights and the bias as float32. The bias is None if the file has none."""
    try:
        with suppress_warnings():  # NumPy warns about headers written by Python 2
            arrays = _load_arrays(path)
    except Error as error:
        raise MatrixError(f"{path}: {error}") from None
    except Exception as error:  # zipfile and NumPy raise many exception types for corrupt files
        if isinstance(error, OSError) and error.filename:
            raise MatrixError(
                f"{path}: cannot read the weights file ({summarize_error(error)}); check the path"
            ) from None
        raise MatrixError(
            f"{path}: corrupt, or not a .npz or .npy file of numeric arrays; {_SAVE_HINT}"
        ) from None
    return arrays["weights"], arrays.get("bias")


def _load_arrays(path: str) -> dict[str, NDArray]:
    if os.path.exists(path) and not os.path.isfile(path):  # opening a FIFO could block indefinitely
        raise MatrixError(f"not a regular file; {_SAVE_HINT}")
    with open(path, "rb") as file:
        _check_size(os.fstat(file.fileno()).st_size)
        contents = np.load(file, allow_pickle=False)
        if isinstance(contents, np.ndarray):
            return _convert_arrays({"weights": contents})
        _check_size(sum(member.file_size for member in contents.zip.infolist()))
        if "weights" not in contents or not {"weights", "bias"}.issuperset(contents):
            array_names = ", ".join(map(repr, contents.files[:5])) or "no arrays"
            raise MatrixError(
                f"expected the array 'weights' and optionally 'bias', got {array_names}; {_SAVE_HINT}"
            )
        return _convert_arrays(contents)


def _check_size(byte_count: int) -> None:
    if byte_count > _MAX_FILE_BYTES:
        raise MatrixError(f"size of {byte_count:,} bytes exceeds the limit of 1 GB; split the filters")


def _convert_arrays(arrays: Mapping[str, NDArray]) -> dict[str, NDArray]:
    """Converts `arrays` to float32 and rejects non-finite values."""
    float_arrays = {name: to_float32_array(array) for name, array in arrays.items()}
    for name, array in float_arrays.items():
        if not np.isfinite(array).all():
            raise MatrixError(f"{name!r} contains NaN or infinity; replace them with finite values")
    return float_arrays

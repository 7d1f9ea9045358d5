"""PNG row filtering, by `CodecContext.png_row_filter` or in NumPy.

The NumPy version produces the same bytes as `kernels/png_filter.cl`, which describes the algorithm.
"""

from functools import partial

import numpy as np

from ....ir.dtypes import NDArray
from ....utils.integers import ceil_div, round_up, split_range
from ....utils.thread_pool import map_ordered
from ...context import CodecContext

_NONE, _SUB, _UP, _PAETH = 0, 1, 2, 4
_FILTER_TYPES = np.array([_NONE, _SUB, _UP, _PAETH])
# The equivalent filter types when the previous row is zero. They do not read that row.
_FIRST_ROW_FILTER_TYPES = {_NONE: _NONE, _SUB: _SUB, _UP: _NONE, _PAETH: _SUB}
_GROUP_ROWS = 8  # must equal GROUP_ROWS in the kernel
_BYTES_PER_TASK = 1 << 18


def filter_rows(pixels: NDArray, context: CodecContext) -> NDArray:
    """Returns the filtered rows of u8 or u16 `pixels`, as uint8 of shape (height, 1 + row bytes)."""
    input_bytes = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).view(np.uint8)
    height, width, bytes_per_pixel = input_bytes.shape
    output = np.empty((height, 1 + width * bytes_per_pixel), np.uint8)
    if context.png_row_filter(input_bytes, output):
        return output
    rows_per_task = round_up(ceil_div(_BYTES_PER_TASK, width * bytes_per_pixel), _GROUP_ROWS)
    row_ranges = split_range(height, rows_per_task)
    list(map_ordered(partial(_filter_row_range, input_bytes, output), row_ranges, context.thread_count))
    output[0, 0] = _FIRST_ROW_FILTER_TYPES[output[0, 0]]
    return output


def _filter_row_range(input_bytes: NDArray, output: NDArray, rows: slice) -> None:
    height = rows.stop - rows.start
    padded = np.zeros((height + 1, input_bytes.shape[1] + 1, input_bytes.shape[2]), np.int16)
    padded[0, 1:] = input_bytes[rows.start - 1] if rows.start else 0
    padded[1:, 1:] = input_bytes[rows]
    current, left, up, up_left = padded[1:, 1:], padded[1:, :-1], padded[:-1, 1:], padded[:-1, :-1]
    left_distance, up_distance = abs(up - up_left), abs(left - up_left)
    up_left_distance = abs(left + up - 2 * up_left)
    nearest_above = np.where(up_distance <= up_left_distance, up, up_left)
    paeth = np.where(left_distance <= np.minimum(up_distance, up_left_distance), left, nearest_above)
    residuals = np.array([current, current - left, current - up, current - paeth]).astype(np.int8)
    residuals = residuals.reshape(len(_FILTER_TYPES), height, -1)
    last_rows = [group.stop - 1 for group in split_range(height, _GROUP_ROWS)]
    residual_sums = abs(residuals[:, last_rows]).view(np.uint8).sum(axis=2, dtype=np.uint32)
    best_indices = residual_sums.argmin(axis=0).repeat(_GROUP_ROWS)[:height]
    output[rows, 0] = _FILTER_TYPES[best_indices]
    output[rows, 1:] = residuals[best_indices, np.arange(height)]

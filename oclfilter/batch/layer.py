"""Applies a convolution layer to image and tensor files, and writes .npy or TIFF.

Outputs are `LazyRows`: the layer runs strip by strip, or image by image, as the writer reads them.
"""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, BinaryIO

import numpy as np

from ..errors import UsageError
from ..formats import io
from ..formats.codecs import npy
from ..formats.context import CodecContext
from ..formats.convert import convert_samples
from ..formats.frame import COLOR_CHANNEL_COUNTS, ColorModel, Frame, SourceEncoding
from ..formats.options import FILE_OPTION_NAMES, parse_file_options
from ..formats.registry import FORMAT_BY_SUFFIX, Format, get_input_name, get_output_name
from ..formats.strips import map_rows
from ..ir.arrays import to_float32_array
from ..ir.dtypes import F32, U8, U16, NDArray
from ..ir.lazy_rows import ImageData, LazyRows
from ..ir.options import Options
from ..nn import Conv
from ..nn.geometry import Dimensions
from ..nn.weights import read_weights
from ..utils.integers import split_range
from ..utils.run_logging import log_first_strip_only
from .executors import allocate_resources, run_in_threads
from .model import BatchConfig, Job
from .planning import plan_jobs
from .report import start_batch
from .request import StrPath, parse_batch_request
from .worker import StageTimer, Worker, translate_filter_errors

_MAX_TIFF_CHANNELS = 65535
_LUMA_WEIGHTS = np.array([[0.299], [0.587], [0.114]], np.float32)  # BT.601, as in Pillow and OpenCV
# Strips of equal height share one kernel build, and taller strips reread fewer halo rows.
_STRIP_ROWS = 48
_MAX_STRIP_BYTES = 64 << 20
# A pseudo-format without alpha, for which `convert_samples` flattens alpha onto --background.
_LAYER_INPUT_FORMAT = Format(
    "the layer",
    "",
    (),
    ("u8", "u16"),
    alpha_support="none",
    supports_extra_channels=True,
    is_numeric_data=True,
)


def run_layer_on_files(
    inputs: StrPath | Iterable[StrPath],
    output: StrPath,
    weights_path: str,
    conv_options: Mapping[str, Any],
    *,
    layout: str | None,
    color: str | None,
    format: str | None,
    device: str | None,
    **options: Any,
) -> list[Job]:
    """Returns the written jobs. `conv_options` go to `Conv`; `options` are the file and batch options."""
    file_options = parse_file_options({name: options.pop(name, None) for name in FILE_OPTION_NAMES})
    request = parse_batch_request(inputs, output, **options)
    weights_and_bias = read_weights(weights_path)
    conv_by_layout = {
        name: Conv(*weights_and_bias, **conv_options, layout=name, device=device)
        for name in {layout or "nchw", "nhwc"}  # images always use nhwc
    }
    plan = plan_jobs(
        request.input_paths,
        request.output_path,
        files_from=request.files_from,
        recursive=request.recursive,
        format_suffix=format,
        default_suffix="npy",
    )
    _check_outputs(plan.jobs, weights_path, filter_count=len(weights_and_bias[0]))
    with start_batch(request, plan) as run:
        if run.pending_jobs:
            config = BatchConfig((), Options(), device, file_options, plan.has_output_directory)
            config = allocate_resources(config, request.worker_count, len(run.pending_jobs))
            worker = _LayerWorker(config, conv_by_layout, layout, color)
            run.collect_results(
                run_in_threads(worker, run.pending_jobs, request.worker_count, run.byte_progress)
            )
        return run.finalize()


def _check_outputs(jobs: list[Job], weights_path: str, filter_count: int) -> None:
    format_names = {FORMAT_BY_SUFFIX[str(job.output_suffix)].name for job in jobs}
    if not format_names <= {"NPY", "TIFF"}:
        output_name = get_output_name(jobs[0].output_path)
        raise UsageError(f"{output_name}: a layer outputs one float channel per filter; write .npy or .tif")
    if "TIFF" in format_names and filter_count > _MAX_TIFF_CHANNELS:
        raise UsageError(
            f"{weights_path}: TIFF supports at most {_MAX_TIFF_CHANNELS} channels, got {filter_count}; "
            "write .npy"
        )
    for job in jobs:
        output_exists = not job.is_output_stream and os.path.exists(job.output_path)
        if output_exists and os.path.samefile(job.output_path, weights_path):
            raise UsageError(
                f"the output for {job.input_path} would overwrite the weights file {weights_path}; "
                "use another output path"
            )


class _LayerWorker(Worker):
    def __init__(
        self, config: BatchConfig, conv_by_layout: Mapping[str, Conv], layout: str | None, color: str | None
    ) -> None:
        super().__init__(config, conv_by_layout["nhwc"].device)
        self._layout, self._is_layout_explicit, self._color = layout or "nchw", bool(layout), color
        self._image_conv, self._tensor_conv = conv_by_layout["nhwc"], conv_by_layout[self._layout]
        self._tensor_ndim = len(self._image_conv.weights_shape)

    def process_file(self, job: Job, context: CodecContext, begin_output: Callable[[int], None]) -> None:
        output_format, timer = FORMAT_BY_SUFFIX[str(job.output_suffix)], StageTimer()
        is_npy_output = output_format.name == "NPY"
        with io.open_input(job.input_path) as file:
            layer_input = self._read_input(file, job.input_path, context)
            with translate_filter_errors(get_input_name(job.input_path)):
                shape, parts = self._apply_layer(layer_input, is_npy_output, context)
            begin_output(sum(part.nbytes for part in parts))
            if is_npy_output:
                io.write_array(shape, parts, job.output_path, job.can_overwrite, context)
            else:
                pages = [Frame(part, "gray") for part in parts]
                io.write_frames(pages, job.output_path, output_format, job.can_overwrite, context)
        timer.log_write(get_output_name(job.output_path), output_format)

    def _read_input(self, file: BinaryIO, path: str, context: CodecContext) -> LazyRows | list[Frame]:
        """Returns a tensor that is lazy along its batch axis, or the frames of an image."""
        input_name = get_input_name(path)
        with io.translate_read_errors(input_name):
            if array := npy.open_tensor(file, self._expand_shape):
                array = io.wrap_read_errors(array, input_name)
                if self._tensor_ndim == 4 and len(array.shape) == 3:
                    return _convert_array_to_frames(array, context)
                return _select_batch_items(array, context)
        return io.read_frames(file, path, context)

    def _expand_shape(self, shape: Dimensions) -> Dimensions:
        """Adds the axes that a .npy input omits.

        For a 2-D layer without --layout, an array of 2 or 3 axes is an image: (height, width, channels).
        A tensor may omit its batch axis, or both its batch axis and its channel axis.
        """
        if self._tensor_ndim == 4 and len(shape) in (2, 3) and not self._is_layout_explicit:
            return (*shape, 1)[:3]
        if len(shape) == self._tensor_ndim - 2:
            shape = (1, *shape) if self._layout == "nchw" else (*shape, 1)
        return (1, *shape) if len(shape) == self._tensor_ndim - 1 else shape

    def _apply_layer(
        self, layer_input: LazyRows | list[Frame], is_npy_output: bool, context: CodecContext
    ) -> tuple[Dimensions, list[LazyRows]]:
        """Returns the output shape, and the consecutive parts of the .npy array or the pages of the TIFF."""
        if isinstance(layer_input, LazyRows):
            if self._color:
                raise UsageError(
                    f"--color applies only to images, got a tensor of shape {layer_input.shape}; omit --color"
                )
            output = _convolve_tensor(self._tensor_conv, layer_input)
            return output.shape, [output] if is_npy_output else _split_into_pages(output, self._layout)
        outputs = [_convolve_frame(self._image_conv, frame, self._color, context) for frame in layer_input]
        if is_npy_output and (self._is_layout_explicit or len(outputs) > 1):
            return _stack_outputs(outputs, self._layout)
        return outputs[0].shape, outputs


def _convert_array_to_frames(array: LazyRows, context: CodecContext) -> list[Frame]:
    height, width, channel_count = array.shape
    bytes_per_pixel = 4 * channel_count
    if not context.should_stream(height * width, bytes_per_pixel):
        context.check_size(width, height, 1, bytes_per_pixel)
    color_model: ColorModel = "RGB" if channel_count == 3 else "gray"
    frame = Frame(map_rows(array, to_float32_array), color_model, source_encoding=SourceEncoding("NPY"))
    return context.select_frames([frame])


def _select_batch_items(tensor: LazyRows, context: CodecContext) -> LazyRows:
    """Applies --max-pixels to the size of one batch item, and --frame to the batch axis."""
    value_count = math.prod(tensor.shape[1:])
    context.check_pixel_count(value_count, f"{value_count} values per batch item")
    if context.options.frame is None:
        return tensor
    (index,) = context.select_frames(range(len(tensor)))
    return replace(tensor, shape=(1, *tensor.shape[1:]), read=lambda _: tensor[index : index + 1])


def _convolve_frame(conv: Conv, frame: Frame, color: str | None, context: CodecContext) -> LazyRows:
    """Returns an output of shape (height, width, filters). The layout of `conv` must be nhwc."""
    filter_count, channels_per_group, *kernel_shape = conv.weights_shape
    if len(kernel_shape) != 2:
        raise UsageError(
            f"image of shape {frame.samples.shape} does not match weights of shape {conv.weights_shape}; "
            "expected (filters, channels, height, width)"
        )
    channel_count = channels_per_group * conv.groups
    samples = _convert_channels(frame, channel_count, color, context)
    if samples.shape[2] != channel_count and (hint := _suggest_channel_fix(frame, channel_count, color)):
        raise UsageError(
            f"image of shape {samples.shape} does not match weights of shape {conv.weights_shape}, "
            f"which expect {channel_count} {'channels' if channel_count > 1 else 'channel'}; {hint}"
        )
    layer = conv.get_layer((1, *samples.shape), "the image")
    height, width = layer.output_shape[1:3]
    min_strip_rows = max(1, min(_STRIP_ROWS, height, _MAX_STRIP_BYTES // (4 * width * filter_count)))

    def compute_rows(rows: slice) -> NDArray:
        start = max(0, min(rows.start, rows.stop - min_strip_rows))  # extends a short strip upward
        input_rows, strip_layer = layer.slice_output(slice(start, rows.stop))
        strip: NDArray = conv.run_layer(strip_layer, to_float32_array(samples[input_rows])[np.newaxis])[0]
        return strip[rows.start - start :]

    shape = height, width, filter_count
    return LazyRows(shape, F32.ctype.dtype, log_first_strip_only(compute_rows), min_strip_rows)


def _convert_channels(
    frame: Frame, channel_count: int, color: str | None, context: CodecContext
) -> ImageData:
    """Applies --color. Alpha is kept only if the weights have a channel for it.

    Otherwise alpha is flattened, not dropped, so that the color of transparent pixels has no effect.
    """
    should_flatten = color or (frame.alpha and frame.samples.shape[2] == channel_count + 1)
    if should_flatten and frame.sample_type in (U8, U16):
        frame = frame.map_pixels(partial(convert_samples, format=_LAYER_INPUT_FORMAT, context=context))
    if frame.samples.shape[2] != COLOR_CHANNEL_COUNTS[frame.color_model]:
        return frame.samples
    # Converts strip by strip, because float32 takes four times the memory of u8.
    lazy_rows = LazyRows(frame.samples.shape, frame.samples.dtype, frame.samples.__getitem__)
    if (frame.color_model, color) == ("RGB", "gray"):
        return map_rows(lazy_rows, lambda pixels: to_float32_array(pixels) @ _LUMA_WEIGHTS)
    if (frame.color_model, color) == ("gray", "rgb"):
        return map_rows(lazy_rows, lambda pixels: pixels.repeat(3, axis=2))
    return frame.samples


def _suggest_channel_fix(frame: Frame, channel_count: int, color: str | None) -> str | None:
    """Returns a hint for a `frame` that does not have `channel_count` channels, if there is one."""
    if frame.source_encoding.format_name == "NPY" and len(frame.samples) == channel_count:
        return "if the array is (channels, height, width), add --layout nchw"
    for candidate in ("gray", "rgb"):
        if _convert_channels(frame, channel_count, candidate, CodecContext()).shape[2] == channel_count:
            return f"add --color {candidate}"
    if color and channel_count in (1, 3):
        return f"--color cannot convert {frame.pixel_description}, so save the image with that channel count"
    return None


def _convolve_tensor(conv: Conv, tensor: ImageData) -> LazyRows:
    """Returns an output that is lazy along its batch axis."""
    layer = conv.get_layer(tensor.shape, "the tensor")

    def compute_items(items: slice) -> NDArray:
        sublayer = layer._replace(batch_size=items.stop - items.start)
        output: NDArray = conv.run_layer(sublayer, to_float32_array(tensor[items]))
        return output

    return LazyRows(layer.output_shape, F32.ctype.dtype, log_first_strip_only(compute_items))


def _stack_outputs(outputs: list[LazyRows], layout: str) -> tuple[Dimensions, list[LazyRows]]:
    """Stacks the outputs of several frames, and returns the tensor's shape and its consecutive parts.

    The transposition to nchw needs the entire output of a frame in memory.
    """
    if len({output.shape for output in outputs}) > 1:
        raise UsageError(
            "pages differ in size and cannot form a tensor; write .tif, or select one with --frame N"
        )
    height, width, filter_count = outputs[0].shape
    if layout == "nhwc":
        return (len(outputs), height, width, filter_count), outputs

    def compute_items(items: slice) -> NDArray:
        tensor = np.empty((items.stop - items.start, filter_count, height, width), np.float32)
        for hwc_view, output in zip(np.moveaxis(tensor, 1, -1), outputs[items], strict=True):
            for rows in split_range(height, output.min_strip_rows):
                hwc_view[rows] = output[rows]
        return tensor

    shape = len(outputs), filter_count, height, width
    return shape, [LazyRows(shape, F32.ctype.dtype, compute_items)]


def _split_into_pages(tensor: LazyRows, layout: str) -> list[LazyRows]:
    """Returns one (height, width, filters) TIFF page per batch item."""
    if len(tensor.shape) != 4:
        raise UsageError(f"TIFF cannot store an output of shape {tensor.shape}; write .npy")
    axis_order = (1, 2, 0) if layout == "nchw" else (0, 1, 2)

    @lru_cache(maxsize=1)
    def compute_page(index: int) -> NDArray:
        page: NDArray = tensor[index : index + 1][0].transpose(axis_order)
        return page

    def read_rows(index: int, rows: slice) -> NDArray:
        return compute_page(index)[rows]

    shape = tuple(tensor.shape[1 + axis] for axis in axis_order)
    return [LazyRows(shape, tensor.dtype, partial(read_rows, index)) for index in range(len(tensor))]

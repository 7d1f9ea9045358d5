"""Filters arrays and Pillow images from Python."""

from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .errors import UsageError
from .execution.pipeline import Pipeline
from .filters.parsing import parse_filter
from .filters.registry import list_filter_names
from .interop.numpy_arrays import filter_numpy_array
from .ir.arrays import is_instance_of_loaded
from .ir.dtypes import NDArray
from .utils.system import resolve_device_request

if TYPE_CHECKING:
    from PIL.Image import Image
    from pyopencl.array import Array as DeviceArray


class Filter:
    """A filter with its options, for any number of images. It is thread-safe and picklable.

    `filter` is a name, nested lists, an array, a dict as in a matrix file, a path to one, or a list of steps.
    The options are those of the command line: the filter's own parameters, `border`, `border_value`,
    `rounding`, `depth`, `range`, `scale`, `offset`, `absolute`, `alpha` and `device`.
    """

    def __init__(self, filter: object, *, device: object = None, **options: object) -> None:
        if isinstance(filter, Filter):
            raise UsageError("filter: expected a name or a matrix, got a Filter; call the Filter on an image")
        self._pipeline = Pipeline(*parse_filter(filter, options), device)

    def __call__[AnyImage: (NDArray, "DeviceArray", "Image")](
        self, image: AnyImage, out: AnyImage | None = None
    ) -> AnyImage:
        """Filters a Pillow image as a file is filtered, or an array with no channel treated as alpha.

        An array is a NumPy, pyopencl or Dask array of shape (height, width[, channels]). `out` receives its
        result, and may be `image`.
        """
        return cast(AnyImage, _select_adapter(image)(self._pipeline, image, out))

    def with_alpha[AnyArray: (NDArray, "DeviceArray")](
        self, image: AnyArray, premultiplied: bool = False, out: AnyArray | None = None
    ) -> AnyArray:
        """Filters an array whose last channel is alpha, as a file with alpha is filtered."""
        if is_instance_of_loaded(image, "PIL.Image", "Image"):
            raise UsageError("image: a Pillow image's mode determines its alpha; call the Filter directly")
        shape = getattr(image, "shape", ())
        if len(shape) == 2 or shape[2:] == (1,):
            raise UsageError(f"image: expected color and alpha channels, got shape {shape}")
        alpha = "premultiplied" if premultiplied else "straight"
        return cast(AnyArray, _select_adapter(image)(self._pipeline, image, out, alpha))


def _select_adapter(image: object) -> Callable[..., Any]:
    """Returns the function that filters this type of image. The NumPy adapter rejects unknown types."""
    if isinstance(image, np.ndarray):
        return filter_numpy_array
    if is_instance_of_loaded(image, "pyopencl.array", "Array"):
        return _load_adapter("pyopencl_arrays", "filter_device_array")
    if is_instance_of_loaded(image, "dask.array", "Array"):
        return _load_adapter("dask_arrays", "filter_dask_array")
    if is_instance_of_loaded(image, "PIL.Image", "Image"):
        return _load_adapter("pillow_images", "filter_pillow_image")
    return filter_numpy_array


@cache
def _load_adapter(module_name: str, function_name: str) -> Callable[..., Any]:
    adapter: Callable[..., Any] = getattr(
        import_module(f".interop.{module_name}", __package__), function_name
    )
    return adapter


_get_cached_filter = lru_cache(maxsize=64, typed=True)(Filter)
_IMMUTABLE_TYPES = {str, int, float, bool}


def apply[AnyImage: (NDArray, "DeviceArray", "Image")](
    image: AnyImage, filter: object, *, out: AnyImage | None = None, **options: object
) -> AnyImage:
    """Filters one array or Pillow image: `Filter(filter, **options)(image, out)`."""
    if isinstance(image, str) and not isinstance(filter, str):
        raise UsageError("the image is the first argument, as in apply(image, 'blur')")
    # Creating a Filter takes as long as running it on a thumbnail. A name, unlike a file, cannot change.
    is_named = isinstance(filter, str) and filter.partition(":")[0] in list_filter_names()
    if is_named and _IMMUTABLE_TYPES.issuperset(map(type, options.values())):
        options["device"] = resolve_device_request(options.get("device"))
        return _get_cached_filter(filter, **options)(image, out)
    return Filter(filter, **options)(image, out)

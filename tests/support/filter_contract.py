"""The checks that every filter must pass. A filter's test class derives from `FilterContract`."""

import dask.array
import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import oclfilter
from oclfilter.execution import compilation
from oclfilter.execution.pipeline import Pipeline
from oclfilter.execution.tiling import Tile, read_graph_tile
from oclfilter.filters.parsing import parse_filter
from support.oracle import BORDERS, DTYPES, MAX_VALUES, make_random_image


def make_textured_image(shape, depth="u8"):
    """Returns low-contrast noise on two plateaus, with a few samples at the limits of the type."""
    random = np.random.default_rng(1)
    plateaus = np.where(np.arange(shape[1]) < shape[1] // 2, 0.3, 0.7).reshape(1, -1, *[1] * (len(shape) - 2))
    values = (plateaus + random.normal(0, 0.05, shape)) * MAX_VALUES[depth]
    outliers = make_random_image(shape, depth)
    return np.where(random.random(shape) < 0.03, outliers, values).astype(DTYPES[depth])


def get_border_options(border):
    return {"border": border, "border_value": 90} if border == "constant" else {"border": border}


class FilterContract:
    """A subclass sets `step` and `tolerance`, and implements `compute_oracle`."""

    step: str  # the filter and its parameters, with a window of more than one pixel
    tolerance: int  # in output levels, for an integer output; 0 for an exact filter

    def compute_oracle(self, image, border="replicate", border_value=0):
        """Returns the unrounded output for an image of shape (height, width, channels), and its dtype."""
        raise NotImplementedError

    def assert_matches_oracle(self, actual, image, **border_options):
        expected, expected_dtype = self.compute_oracle(np.atleast_3d(image), **border_options)
        actual = np.atleast_3d(actual)
        assert (actual.shape, actual.dtype) == (expected.shape, expected_dtype)
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
        else:
            assert np.abs(actual - expected).max() <= self.tolerance

    def apply_step(self, image, **options):
        return oclfilter.apply(image, self.step, **options)

    @pytest.mark.parametrize("channel_count", [1, 3])
    @pytest.mark.parametrize("depth", DTYPES)
    def test_every_depth_matches_oracle(self, any_device, depth, channel_count):
        image = make_textured_image((37, 53, channel_count), depth)
        self.assert_matches_oracle(self.apply_step(image, device=any_device), image)

    @pytest.mark.parametrize("border", BORDERS)
    def test_every_border_matches_oracle(self, any_device, border):
        options = get_border_options(border)
        # The first spans several kernel tiles along each axis. The others are smaller than the window.
        for shape in [(70, 1100, 3), *([] if border == "crop" else [(1, 1, 3), (2, 40, 3), (40, 2, 3)])]:
            image = make_textured_image(shape)
            self.assert_matches_oracle(self.apply_step(image, device=any_device, **options), image, **options)

    @pytest.mark.parametrize("border", BORDERS)
    def test_tiled_output_equals_whole_output(self, device, border):
        """Fails if the filter's halo is too small."""
        options, image = get_border_options(border), make_textured_image((61, 67, 3))
        expected = self.apply_step(image, device=device, **options)
        graph = Pipeline(*parse_filter(self.step, options), device).get_graph(image.dtype, 3, None)
        height, width = expected.shape[:2]
        for rows in (slice(0, 9), slice(20, 31), slice(height - 7, height)):
            for columns in (slice(0, 5), slice(25, 26), slice(width - 11, width)):
                tile_input, region = read_graph_tile(graph, image, Tile(rows, columns))
                actual = self.apply_step(tile_input, device=device, **options)[region]
                np.testing.assert_array_equal(actual, expected[rows, columns])

    @pytest.mark.parametrize("border", BORDERS)
    def test_small_device_buffers_give_same_output(self, kernel_device, monkeypatch, border):
        options, image = get_border_options(border), make_textured_image((300, 700, 3))
        expected = self.apply_step(image, device=kernel_device, **options)
        for device_type in ("cpu", "gpu"):  # a GPU runs whole graphs on tiles, and a CPU single nodes
            with monkeypatch.context() as patch:
                patch.setattr(kernel_device, "max_buffer_bytes", 200_000)
                patch.setattr(kernel_device, "type", device_type)
                actual = self.apply_step(image, device=kernel_device, **options)
            np.testing.assert_array_equal(actual, expected)

    @pytest.mark.parametrize("border", BORDERS)
    def test_dask_array_equals_numpy_array(self, border):
        options, image = get_border_options(border), make_textured_image((61, 67, 3))
        expected = self.apply_step(image, **options)
        actual = self.apply_step(dask.array.from_array(image, (20, 25, 1)), **options)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_array_equal(actual.compute(), expected)

    @pytest.mark.parametrize("border", BORDERS)
    def test_pyopencl_slice_equals_numpy_array(self, kernel_device, border):
        options, image = get_border_options(border), make_textured_image((61, 67, 3))
        device_image = pyopencl.array.to_device(cl.CommandQueue(kernel_device.context), image)
        actual = self.apply_step(device_image[3:, 5:-2], device=kernel_device, **options)
        expected = self.apply_step(image[3:, 5:-2], device=kernel_device, **options)
        np.testing.assert_array_equal(actual.get(), expected)

    @pytest.mark.parametrize("border", BORDERS)
    def test_out_may_overlap_the_input(self, kernel_device, border):
        options, image = get_border_options(border), make_textured_image((70, 1100))
        expected = self.apply_step(image, device=kernel_device, **options)
        region = np.s_[: expected.shape[0], : expected.shape[1]]
        device_image = pyopencl.array.to_device(cl.CommandQueue(kernel_device.context), image)
        for array in (device_image, image):
            self.apply_step(array, out=array[region], device=kernel_device, **options)
        np.testing.assert_array_equal(device_image.get()[region], expected)
        np.testing.assert_array_equal(image[region], expected)

    def test_tall_narrow_image_matches_oracle(self, device):
        """The executor transposes such an image only if every operation allows that."""
        image = make_textured_image((2100, 2, 3))
        self.assert_matches_oracle(self.apply_step(image, device=device), image)

    def test_chain_equals_separate_steps(self, device):
        image = make_textured_image((37, 53, 3))
        expected = image
        for step in (steps := ["sharpen", self.step, "median"]):
            expected = oclfilter.apply(expected, step, device=device)
        np.testing.assert_array_equal(oclfilter.apply(image, steps, device=device), expected)

    @pytest.mark.parametrize("is_premultiplied", [False, True])
    def test_opaque_alpha_does_not_change_colors(self, any_device, is_premultiplied):
        image = make_textured_image((37, 53, 3))
        if is_premultiplied:  # its colors are computed in floating point; these have an exact luma
            image = np.repeat(image[..., :1], 3, axis=2)
        rgba = np.dstack([image, np.full(image.shape[:2], 255, np.uint8)])
        filter = oclfilter.Filter(self.step, device=any_device, border="constant", border_value=90)
        actual = filter.with_alpha(rgba, is_premultiplied)
        np.testing.assert_array_equal(actual[..., :-1], np.atleast_3d(filter(image)))
        assert (actual[..., -1] == 255).all()

    def test_hidden_colors_do_not_affect_visible_pixels(self, any_device):
        image = make_textured_image((37, 53, 4))
        image[10:20, 15:40, 3] = 0
        altered = image.copy()
        altered[10:20, 15:40, :3] ^= 0xFF
        filter = oclfilter.Filter(self.step, device=any_device)
        output, altered_output = filter.with_alpha(image), filter.with_alpha(altered)
        is_visible = output[..., -1] > 0
        assert is_visible.any()
        np.testing.assert_array_equal(altered_output[is_visible], output[is_visible])

    @pytest.mark.parametrize("schedule_seed", range(3))
    def test_random_schedule_matches_oracle(self, kernel_device, monkeypatch, schedule_seed):
        random = np.random.default_rng(schedule_seed)

        def select_random_variant(device, variants):
            space = variants[0].schedule_space
            return variants[0].with_schedule({name: int(random.choice(space[name])) for name in space})

        monkeypatch.setattr(compilation, "select_tuned_variant", select_random_variant)
        compilation.clear_compiled_variants()
        try:
            image = make_textured_image((*random.integers(1, 300, 2), 3))
            self.assert_matches_oracle(self.apply_step(image, device=kernel_device), image)
        finally:
            compilation.clear_compiled_variants()

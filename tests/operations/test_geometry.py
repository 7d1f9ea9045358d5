"""Border modes, extreme image and matrix sizes, and tile boundaries."""

import numpy as np
import pytest
from scipy import ndimage

import oclfilter
from oclfilter.filters.registry import load_preset
from support.oracle import BORDERS, assert_matches_oracle, make_random_image


def load_preset_matrix(name):
    (node,) = load_preset(name).nodes
    return node.operation.matrix.dense


@pytest.mark.parametrize(
    ("border", "scipy_mode"),
    [
        ("replicate", "nearest"),
        ("constant", "constant"),
        ("reflect", "reflect"),
        ("reflect101", "mirror"),
        ("wrap", "wrap"),
    ],
)
def test_border_modes_and_even_size_anchor_match_scipy(device, border, scipy_mode):
    image, matrix = make_random_image((11, 45)), np.arange(-9, 15).reshape(4, 6)
    actual = oclfilter.apply(image, matrix, scale=1, depth="f32", border=border, device=device)
    np.testing.assert_array_equal(actual, ndimage.correlate(image.astype(np.int64), matrix, mode=scipy_mode))


@pytest.mark.parametrize("preset", ["gaussian7", "smooth-more"])
def test_every_width_below_50_matches_oracle(any_device, preset):
    """The smallest images are smaller than the matrix radius."""
    matrix = load_preset_matrix(preset)
    for width in range(1, 50):
        image = make_random_image((1 + width % 8, width, 3), seed=width)
        border = BORDERS[width % 6]
        actual = oclfilter.apply(image, preset, border=border, device=any_device)
        assert_matches_oracle(actual, image, matrix, border=border)


@pytest.mark.parametrize("preset", ["gaussian7", "smooth-more"])
@pytest.mark.parametrize("shape", [(3, 30011, 3), (20011, 2, 3), (5011, 11, 3), (301, 403, 3)])
def test_multi_tile_image_matches_oracle(any_device, preset, shape):
    image = make_random_image(shape)
    actual = oclfilter.apply(image, preset, border="wrap", device=any_device)
    assert_matches_oracle(actual, image, load_preset_matrix(preset), border="wrap")


def test_float_output_larger_than_cpu_cache_matches_oracle(device):
    """An output of more than 2^24 samples is written with non-temporal stores."""
    image = np.tile(make_random_image((7, 1001, 3), "f32"), (801, 1, 1))
    actual = oclfilter.apply(image, "gaussian3", border="wrap", device=device)
    assert_matches_oracle(actual[:7], image[:7], load_preset_matrix("gaussian3"), border="wrap")
    assert (actual.reshape(801, -1) == actual[:7].ravel()).all()


def test_image_with_211_channels_matches_oracle(any_device):
    image, matrix = make_random_image((5, 9, 211), "u16"), [[1, 2, 3], [4, 5, 7]]
    assert_matches_oracle(oclfilter.apply(image, matrix, device=any_device), image, matrix)


@pytest.mark.parametrize("depth", ["u8", "f32"])
def test_dense_matrix_of_maximum_size_matches_oracle(device, depth):
    image = make_random_image((20, 37), depth)
    matrix = np.random.default_rng(0).integers(-50, 100, (101, 101))
    actual = oclfilter.apply(image, matrix, border="reflect", device=device)
    assert_matches_oracle(actual, image, matrix, border="reflect")


@pytest.mark.parametrize("depth", ["u16", "f32"])
def test_separable_matrix_of_maximum_size_matches_numpy(device, depth):
    image = np.abs(make_random_image((7, 37), depth))
    row, column = np.random.default_rng(0).integers(1, 100, (2, 2001))
    actual = oclfilter.apply(image, {"row": row, "column": column}, border="wrap", device=device)
    sums = image.astype(float)
    for axis, weights in enumerate((column, row)):
        sums = sum(weight * np.roll(sums, 1000 - index, axis) for index, weight in enumerate(weights))
    means = sums / (row.sum() * column.sum())
    np.testing.assert_allclose(actual, means if depth == "f32" else np.floor(means + 0.5), rtol=1e-5)


@pytest.mark.parametrize("shape", [(1, 301), (301, 1), (1, 91), (91, 1)])
def test_long_one_dimensional_matrix_matches_oracle(any_device, shape):
    image, matrix = make_random_image((30, 50, 2)), np.random.default_rng(0).integers(-3, 9, shape)
    options = {"border": "constant", "border_value": 200}
    actual = oclfilter.apply(image, matrix, device=any_device, **options)
    assert_matches_oracle(actual, image, matrix, **options)


def test_cpu_kernels_access_no_memory_outside_their_arrays(spawn_cli):
    """Each array is adjacent to a PROT_NONE guard page, first at its end and then at its start."""
    code = """
import ctypes, mmap, numpy, oclfilter

def allocate_guarded_array(shape, dtype, is_end_guarded):
    page_size = mmap.PAGESIZE
    memory = numpy.frombuffer(mmap.mmap(-1, 6 * page_size), "u1")
    for guard_offset in (0, 5 * page_size):
        guard_address = ctypes.c_void_p(memory.ctypes.data + guard_offset)
        assert ctypes.CDLL(None).mprotect(guard_address, page_size, 0) == 0
    accessible, size = memory[page_size : 5 * page_size].view(dtype), numpy.prod(shape)
    return (accessible[-size:] if is_end_guarded else accessible[:size]).reshape(shape)

for name, dtype in (("blur", "u1"), ("sharpen", "u1"), ("blur", "f4")):
    for width in range(1, 70):
        for is_end_guarded in (True, False):
            image, out = (allocate_guarded_array((3, width, 3), dtype, is_end_guarded) for _ in range(2))
            image[...] = width
            assert (oclfilter.apply(image, name, out=out, device="cpu") == width).all()

            base = allocate_guarded_array((3, width + 2, 3), dtype, is_end_guarded)
            strided_view = base[:, 2:] if is_end_guarded else base[:, :-2]
            strided_view[...] = width
            assert (oclfilter.apply(strided_view, name, device="cpu") == width).all()

            gray_alpha = allocate_guarded_array((3, width, 2), dtype, is_end_guarded)
            gray_alpha[...] = width
            assert (oclfilter.Filter(name, device="cpu").with_alpha(gray_alpha) == width).all()
"""
    assert spawn_cli(code=code) == (0, "", [])


def test_crop_border_rejects_an_image_smaller_than_the_window():
    assert oclfilter.apply(make_random_image((5, 5)), "blur", border="crop").shape == (1, 1)
    with pytest.raises(oclfilter.UsageError, match="leaves nothing of a 9x4 image"):
        oclfilter.apply(make_random_image((4, 9)), "blur", border="crop")


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("shape", [(2100, 6, 3), (2100, 7)])
def test_transposed_execution_matches_untransposed_execution(device, shape, border):
    """The executor transposes a narrow image of 2100 rows, but not its first 1000 rows."""
    steps = [{"matrix": [[1, 2], [3, -4], [5, 6]]}, {"row": [1, 5, 2], "column": [3, 1, 1, 2]}, "median"]
    image, image_filter = make_random_image(shape), oclfilter.Filter(steps, border=border, device=device)
    actual = image_filter(image)
    np.testing.assert_array_equal(actual, oclfilter.apply(image, steps, border=border, device="reference"))
    np.testing.assert_array_equal(actual[10:900], image_filter(image[:1000])[10:900])


@pytest.mark.parametrize("name", ["sobel", "log", "unsharp:sigma=1x3", "blur:sigma=0.5x4", "box:size=3x40"])
def test_transposed_execution_of_builtin_filter_matches_reference(device, name):
    image_filter = oclfilter.Filter(name, device=device)
    reference_filter = oclfilter.Filter(name, device="reference")
    rgb, rgba = make_random_image((2100, 6, 3)), make_random_image((2100, 6, 4))
    assert np.abs(image_filter(rgb).astype(int) - reference_filter(rgb)).max() <= 1
    assert np.abs(image_filter.with_alpha(rgba).astype(int) - reference_filter.with_alpha(rgba)).max() <= 1

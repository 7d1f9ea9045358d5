"""The preset matrices, compared with their textbook definitions and with Pillow."""

import numpy as np
import pytest
from PIL import Image, ImageFilter

import oclfilter
from oclfilter.filters.registry import list_preset_names
from support.oracle import assert_matches_oracle, make_random_image

BINOMIAL_WEIGHTS = {
    3: [1, 2, 1],
    5: [1, 4, 6, 4, 1],
    7: [1, 6, 15, 20, 15, 6, 1],
    9: [1, 8, 28, 56, 70, 56, 28, 8, 1],
}
X_GRADIENT_MATRICES = {
    "sobel": np.outer(BINOMIAL_WEIGHTS[3], [-1, 0, 1]),
    "sobel5": np.outer(BINOMIAL_WEIGHTS[5], [-1, -2, 0, 2, 1]),
    "sobel7": np.outer(BINOMIAL_WEIGHTS[7], [-1, -4, -5, 0, 5, 4, 1]),
    "scharr": np.outer([3, 10, 3], [-1, 0, 1]),
    "prewitt": np.outer([1, 1, 1], [-1, 0, 1]),
}
SIGNED_MATRICES = {
    "laplacian": [[0, 1, 0], [1, -4, 1], [0, 1, 0]],
    **{f"{name}-x": matrix for name, matrix in X_GRADIENT_MATRICES.items()},
    **{f"{name}-y": matrix.T for name, matrix in X_GRADIENT_MATRICES.items()},
}
EXPECTED_MATRICES = {
    "identity": [[1]],
    "blur": np.outer(BINOMIAL_WEIGHTS[5], BINOMIAL_WEIGHTS[5]),
    **{f"gaussian{size}": np.outer(weights, weights) for size, weights in BINOMIAL_WEIGHTS.items()},
    "box3": np.ones((3, 3), int),
    "sharpen": [[0, -1, 0], [-1, 5, -1], [0, -1, 0]],
    "edge": [[-1, -1, -1], [-1, 8, -1], [-1, -1, -1]],
    **SIGNED_MATRICES,
}
PILLOW_PRESET_NAMES = ("emboss", "contour", "detail", "edge-enhance", "smooth", "smooth-more")


def test_documented_presets_exist():
    assert {*EXPECTED_MATRICES, *PILLOW_PRESET_NAMES} <= set(list_preset_names())


@pytest.mark.parametrize("name", EXPECTED_MATRICES)
def test_preset_matches_its_definition(device, name):
    # The contrast decreases from left to right, so that not every output saturates.
    image = make_random_image((20, 45, 3)) // np.arange(1, 46, dtype=np.uint8)[:, None]
    actual = oclfilter.apply(image, name, device=device)
    offset = 128 if name in SIGNED_MATRICES else 0
    assert_matches_oracle(actual, image, EXPECTED_MATRICES[name], offset=offset)


@pytest.mark.parametrize("name", PILLOW_PRESET_NAMES)
def test_preset_matches_pillow(device, name):
    image = make_random_image((20, 45, 3))
    expected = Image.fromarray(image).filter(getattr(ImageFilter, name.upper().replace("-", "_")))
    differences = oclfilter.apply(image, name, border="undefined", device=device) - np.asarray(expected, int)
    # For these two presets, Pillow's float32 arithmetic rounds some exact ties down.
    assert set(differences.flat) <= ({0, 1} if name in ("detail", "smooth-more") else {0})

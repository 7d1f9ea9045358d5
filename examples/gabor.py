"""Writes gabor.npz: 16 single-channel 15x15 Gabor filters, for 2 wavelengths, 4 angles and 2 phases."""

from itertools import product
from pathlib import Path

import numpy as np


def make_gabor_filter(wavelength, angle_degrees, carrier):
    """Returns weights with zero sum and unit L2 norm. `carrier` is np.cos or np.sin.

    At 0 degrees the filter responds to vertical lines. Angles increase counterclockwise.
    """
    y, x = np.mgrid[-7:8, -7:8]
    angle = np.radians(angle_degrees)
    envelope = np.exp(-(x**2 + y**2) / (2 * (0.4 * wavelength) ** 2))
    weights = envelope * carrier(2 * np.pi * (x * np.cos(angle) - y * np.sin(angle)) / wavelength)
    weights -= envelope * weights.sum() / envelope.sum()
    return weights / np.linalg.norm(weights)


def make_filter_bank():
    """Returns float32 weights of shape (filters, channels, height, width) = (16, 1, 15, 15)."""
    combinations = product((4, 7), (0, 45, 90, 135), (np.cos, np.sin))
    return np.float32([make_gabor_filter(*parameters) for parameters in combinations])[:, np.newaxis]


if __name__ == "__main__":
    np.savez(Path(__file__).with_name("gabor.npz"), weights=make_filter_bank())

"""Renders the sample images: `python sample_images/draw.py`. They are under the project's license."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

OUTPUT_DIRECTORY = Path(__file__).parent

# Center, radius, albedo and reflectivity.
SPHERES = (
    ((0.1, 1.0, 0.6), 1.0, (0.85, 0.88, 0.92), 0.8),
    ((-1.85, 0.7, -0.3), 0.7, (0.85, 0.07, 0.05), 0.08),
    ((1.8, 0.6, -0.5), 0.6, (0.04, 0.3, 0.8), 0.08),
    ((-0.6, 0.32, -1.6), 0.32, (0.95, 0.62, 0.05), 0.15),
    ((0.75, 0.24, -1.9), 0.24, (0.08, 0.6, 0.25), 0.08),
)
SUN_DIRECTION = np.array([-0.55, 0.7, -0.45])
SUN_COLOR = (1.0, 0.92, 0.8)
CAMERA_POSITION = np.array([0.0, 1.8, -6.3])


def normalize_vectors(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def dot(a, b):
    return (a * b).sum(axis=-1, keepdims=True)


def intersect_scene(origins, directions):
    """Returns each ray's distance to the nearest surface, and its index: 0 for the floor, then SPHERES."""
    distances = [-origins[..., 1:2] / np.minimum(directions[..., 1:2], -1e-12)]
    for center, radius, _, _ in SPHERES:
        projection = dot(center - origins, directions)
        discriminant = projection**2 - dot(center - origins, center - origins) + radius**2
        distance = projection - np.sqrt(np.abs(discriminant))
        distances.append(np.where((discriminant > 0) & (distance > 1e-4), distance, np.inf))
    return np.min(distances, axis=0), np.argmin(distances, axis=0)


def compute_sky_color(directions):
    elevation = directions[..., 1:2].clip(0, 1) ** 0.45
    return (1 - elevation) * np.array([1.0, 0.78, 0.58]) + elevation * np.array([0.1, 0.32, 0.85])


def trace_rays(origins, directions, sun_direction, bounce_count=3):
    """Returns the linear RGB radiance of each ray."""
    distance, surface_index = intersect_scene(origins, directions)
    points = origins + directions * np.minimum(distance, 1e4)
    checker_parity = np.floor(points[..., ::2] * 1.1).sum(axis=-1, keepdims=True) % 2
    albedo = np.where(checker_parity, (0.8, 0.76, 0.68), (0.09, 0.11, 0.15))
    normals, reflectivity = np.array([0.0, 1.0, 0.0]), 0.12
    for index, (center, _, sphere_albedo, sphere_reflectivity) in enumerate(SPHERES, 1):
        is_hit = surface_index == index
        normals = np.where(is_hit, normalize_vectors(points - center), normals)
        albedo = np.where(is_hit, sphere_albedo, albedo)
        reflectivity = np.where(is_hit, sphere_reflectivity, reflectivity)
    points = points + 1e-3 * normals  # prevents self-intersection
    is_lit = intersect_scene(points, sun_direction)[0] > 1e3
    reflected_directions = directions - 2 * dot(directions, normals) * normals
    ambient = 0.3 * compute_sky_color(normals) + 0.08
    diffuse = 0.9 * is_lit * dot(normals, sun_direction).clip(0) * SUN_COLOR
    radiance = albedo * (ambient + diffuse)
    if bounce_count:
        reflection = trace_rays(points, reflected_directions, sun_direction, bounce_count - 1)
        radiance = (1 - reflectivity) * radiance + reflectivity * reflection
    specular = is_lit * (surface_index > 0) * dot(reflected_directions, sun_direction).clip(0) ** 90
    fog = 1 - np.exp(-((np.minimum(distance, 1e4) / 32) ** 2))
    return (1 - fog) * (radiance + specular) + fog * compute_sky_color(directions)


def render_scene(width=640, height=400, samples_per_pixel=32):
    """Ray-traces spheres on a checkerboard. Samples are jittered over the pixel and over the sun's disk."""
    rng = np.random.default_rng(0)
    rows, columns = np.mgrid[:height, :width]
    radiance_sum = 0
    for _ in range(samples_per_pixel):
        jitter_x, jitter_y = rng.random(2)
        x, y = (columns + jitter_x - width / 2) / width, (height / 2 - rows - jitter_y) / width
        directions = normalize_vectors(np.dstack([x, y - 0.17, np.full_like(x, 1.05)]))
        sun_direction = normalize_vectors(SUN_DIRECTION + rng.normal(0, 0.05, 3))
        radiance_sum += trace_rays(CAMERA_POSITION, directions, sun_direction)
    gamma_encoded = (radiance_sum / samples_per_pixel).clip(0, 1) ** (1 / 2.2)
    return Image.fromarray(np.rint(255 * gamma_encoded).astype(np.uint8))


def render_test_chart(size=384):
    """Draws a zone plate, a Siemens star, color bars, a gray ramp, line pairs and text."""
    half_size = size // 2
    y, x = np.mgrid[:half_size, :half_size] - (half_size - 1) / 2
    image = Image.new("RGB", (size, size), "white")
    zone_plate = np.cos(np.pi * (x**2 + y**2) / (1.5 * half_size))
    siemens_star = (np.sin(18 * np.arctan2(y, x)) * np.hypot(x, y) / 9).clip(-1, 1)
    for left, pattern in ((0, zone_plate), (half_size, siemens_star)):
        image.paste(Image.fromarray(np.rint(127.5 + 127.5 * pattern).astype(np.uint8)), (left, 0))
    draw = ImageDraw.Draw(image)
    for index, color in enumerate(("white", "yellow", "cyan", "lime", "magenta", "red", "blue", "black")):
        draw.rectangle((index * size // 8, half_size, (index + 1) * size // 8, half_size + 47), color)
    for column in range(size):
        draw.line((column, half_size + 48, column, half_size + 79), (column * 255 // (size - 1),) * 3)
        if column < half_size and column // (1 + column // 32) % 2:
            draw.line((column, half_size + 88, column, size - 9), "black")
    for top, font_size in ((84, 36), (128, 24), (160, 12)):
        draw.text((half_size + 16, half_size + top), "oclfilter", "black", ImageFont.load_default(font_size))
    return image


def render_sprite(size=96):
    """Draws a gold star. Transparent pixels are magenta, so a filter that ignores alpha shows a fringe."""
    y, x = (np.mgrid[:size, :size] - (size - 1) / 2) / size
    angle = np.abs((np.arctan2(x, -y) + np.pi / 5) % (2 * np.pi / 5) - np.pi / 5)
    signed_distance = 0.17 - np.hypot(x, y) * np.cos(angle - 1.18)  # positive inside the star
    alpha = (signed_distance * size + 0.5).clip(0, 1)[..., None]
    is_light_facet = np.sin(5 * np.arctan2(x, -y))[..., None] > 0
    color = np.where(alpha > 0, np.where(is_light_facet, (255, 214, 64), (236, 150, 20)), (255, 0, 255))
    return Image.fromarray(np.rint(np.dstack([color, 255 * alpha])).astype(np.uint8))


def render_terrain(size=192):
    """Generates a 16-bit height map from noise with a power-law spectrum."""
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(size), np.fft.fftfreq(size))) + 2 / size
    noise = np.random.default_rng(3).normal(size=(size, size))
    heights = np.fft.ifft2(np.fft.fft2(noise) / frequency**2.1).real
    return Image.fromarray(np.rint(65535 * (heights - heights.min()) / np.ptp(heights)).astype(np.uint16))


RENDERERS = {
    "scene.png": render_scene,
    "chart.png": render_test_chart,
    "sprite.png": render_sprite,
    "terrain16.png": render_terrain,
}

if __name__ == "__main__":
    for file_name, render_image in RENDERERS.items():
        render_image().save(OUTPUT_DIRECTORY / file_name, optimize=True)

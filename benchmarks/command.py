"""The `command` suites: the command line, timed from start to exit against other image tools."""

import compileall
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import oclfilter
from oclfilter.utils.integers import ceil_div

from . import formats, peer_script
from .inputs import make_random_mosaic, make_screenshot, write_image_directory, write_large_tiff
from .matrix_cases import check_matrix_output, iter_matrix_cases
from .processes import (
    OCLFILTER,
    PYTHON,
    compare_commands,
    measure_interrupt_latency,
    measure_peak_megabytes,
    sample_memory_usage,
    time_command,
)
from .suite import (
    Measurement,
    Suite,
    TargetResult,
    evaluate_max_time,
    evaluate_min_speedup,
    evaluate_no_slowdowns,
)

CPU_COUNT = len(os.sched_getaffinity(0))
IMPORT_BASELINE = {"imports": f"{PYTHON} -c 'import click, numpy, pyopencl, PIL.Image'"}
_CASES_BY_NAME = {case.name: case for case in iter_matrix_cases()}
BLUR_CASE, DENSE_CASE = _CASES_BY_NAME["Gaussian 5"], _CASES_BY_NAME["dense 5x5"]
JPEG_QUALITY = 85
VIPS_BLUR_MASK = "5 1 16 0\n1 4 6 4 1\n"  # width, height, scale and offset, then the weights

# pip compiles the bytecode at installation, but not for an editable install.
compileall.compile_dir(Path(oclfilter.__file__).parent, quiet=1)


def select_installed_peers(peers):
    """Takes (required program or module, name, command) tuples, and returns the commands by name."""
    missing = {required for required, _, _ in peers if not (shutil.which(required) or find_spec(required))}
    if missing:
        print(f"skipping peers that are not installed: {', '.join(sorted(missing))}", file=sys.stderr)
    return {name: command for required, name, command in peers if required not in missing}


def make_peer_blur_commands(input_path, suffix):
    """Each peer writes PNG at its fastest setting, and JPEG like the input: at JPEG_QUALITY with 4:2:0."""
    Path("row.mat").write_text(VIPS_BLUR_MASK)
    is_directory, is_jpeg = os.path.isdir(input_path), suffix == "jpg"
    output_path = "out" if is_directory else f"out/{input_path}"
    vips_options = f"[Q={JPEG_QUALITY}]" if is_jpeg else "[compression=1]"
    quality = f"-quality {JPEG_QUALITY} -sampling-factor 2x2" if is_jpeg else "-quality 11"
    weights = ",".join(str(weight / 256) for weight in BLUR_CASE.matrix.ravel())
    row = "0.0625,0.25,0.375,0.25,0.0625"
    passes = f"-morphology Convolve '5x1:{row};1x5:{row}'"
    if is_directory:
        xargs = f"cd {input_path}; ls | OMP_NUM_THREADS=1 VIPS_CONCURRENCY=1 xargs -P {CPU_COUNT}"
        batched_xargs = f"{xargs} -n {ceil_div(len(os.listdir(input_path)), CPU_COUNT)}"
        vips = f"{xargs} -I F vips convsep F '../out/F{vips_options}' ../row.mat --precision integer"
        graphicsmagick = f"{batched_xargs} gm mogrify -output-directory ../out -convolve {weights} {quality}"
        imagemagick = f"{batched_xargs} mogrify -path ../out {passes} {quality}"
    else:
        vips = f"vips convsep {input_path} '{output_path}{vips_options}' row.mat --precision integer"
        graphicsmagick = f"gm convert {input_path} -convolve {weights} {quality} {output_path}"
        imagemagick = f"mogrify -path out {passes} {quality} {input_path}"
    script = f"{PYTHON} {shlex.quote(peer_script.__file__)}"
    arguments = f"{input_path} {output_path} {JPEG_QUALITY}" if is_jpeg else f"{input_path} {output_path}"
    return select_installed_peers(
        [
            ("cv2", "OpenCV", f"{script} opencv {arguments}"),
            ("vips", "vips", vips),
            ("gm", "GraphicsMagick", graphicsmagick),
            ("mogrify", "ImageMagick", imagemagick),
            ("pyvips", "(pyvips)", f"{script} pyvips {arguments}"),
        ]
    )


def measure_blur(name, input_path, suffix="png", peer_commands=None):
    peer_commands = peer_commands or make_peer_blur_commands(input_path, suffix)
    check_output = partial(_check_blur_output, name, Path(input_path), suffix)
    return compare_commands(name, f"{OCLFILTER} blur {input_path} out", peer_commands, check_output)


def _check_blur_output(name, input_path, suffix):
    """Checks the file names, and the pixels of the last file. For PNG, returns a note on its size."""
    input_paths = sorted(input_path.iterdir()) if input_path.is_dir() else [input_path]
    if sorted(os.listdir("out")) != [path.name for path in input_paths]:
        raise SystemExit(f"{name}: the output file names differ from the input file names")
    output_path = Path("out", input_paths[-1].name)
    image, output = (np.asarray(Image.open(path)) for path in (input_paths[-1], output_path))
    if suffix == "jpg":
        error = np.abs(oclfilter.apply(image, "blur") - output.astype(int)).mean()
        if error > 3:
            raise SystemExit(f"{name}: mean absolute error is {error}, tolerance is 3")
        return None
    check_matrix_output(BLUR_CASE, image, output)
    Image.fromarray(output).save(pillow_png := io.BytesIO(), "PNG")
    return f"{output_path.stat().st_size / pillow_png.tell():.2f}x Pillow's size"


def measure_single_png(size):
    for width, height in [size] if size else [(3847, 2161), (6007, 4001)]:
        for name, make_image in (("photo", make_random_mosaic), ("screenshot", make_screenshot)):
            Image.fromarray(make_image(width, height)).save("in.png")
            yield measure_blur(f"{width}x{height} {name}", "in.png")


def evaluate_png_targets(measurements):
    size_ratio = max(float(entry.notes.partition("x")[0]) for entry in measurements)
    return [
        evaluate_min_speedup(measurements, 2),
        TargetResult(f"at most {size_ratio}x Pillow's size (target 1.2x)", size_ratio <= 1.2),
    ]


def measure_png_directory(size):
    (width, height), files_per_cpu = size or (1931, 1087), 50
    write_image_directory(Path("pngs"), [(width, height)] * files_per_cpu, "png", CPU_COUNT)
    yield measure_blur(f"{files_per_cpu * CPU_COUNT} PNGs of {width}x{height}", "pngs")


def measure_jpeg_directories(size):
    for (width, height), files_per_cpu in [(size, 50)] if size else [((1931, 1087), 150), ((4031, 3023), 30)]:
        directory, sizes = str(width), [(width, height)] * files_per_cpu
        write_image_directory(Path(directory), sizes, "jpg", CPU_COUNT, quality=JPEG_QUALITY)
        yield measure_blur(f"{files_per_cpu * CPU_COUNT} JPEGs of {width}x{height}", directory, "jpg")


def measure_thumbnails(size):
    sizes = np.random.default_rng(0).integers(32, size or (257, 257), (10_000, 2)).tolist()
    for suffix, save_options in (("png", {}), ("jpg", {"quality": JPEG_QUALITY})):
        write_image_directory(Path(suffix), sizes, suffix, **save_options)
        yield measure_blur(f"10,000 thumbnails, .{suffix}", suffix, suffix)


def measure_video_pipe(size):
    (width, height), frame_count = size or (1920, 1080), 120
    panorama = make_random_mosaic(width + frame_count, height)
    frames = [panorama[:, left : left + width] for left in range(frame_count)]
    Path("in.raw").write_bytes(b"".join(frame.tobytes() for frame in frames))
    matrix_json = json.dumps({"matrix": DENSE_CASE.matrix.tolist(), "scale": DENSE_CASE.scale})
    command = f"cat in.raw | {OCLFILTER} custom - - --matrix '{matrix_json}' --raw {width}x{height}:rgb24"
    weights = " ".join(map(str, DENSE_CASE.matrix.ravel()))
    planes = ":".join(f"{plane}m={weights}:{plane}rdiv=1/{DENSE_CASE.scale}" for plane in range(3))
    raw_format = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height}"
    ffmpeg = f"cat in.raw | ffmpeg -v error {raw_format} -i - -vf 'convolution={planes}' {raw_format} - | cat"

    def check_last_frame():
        data = subprocess.check_output(f"{command} | tail -c {width * height * 3}", shell=True)
        check_matrix_output(DENSE_CASE, frames[-1], np.frombuffer(data, np.uint8).reshape(height, width, 3))

    name = f"{frame_count} frames of {width}x{height}"
    peer_commands = select_installed_peers([("ffmpeg", "ffmpeg", ffmpeg)])
    yield compare_commands(name, f"{command} | cat", peer_commands, check_last_frame)


def measure_large_tiffs(size):
    Path("row.mat").write_text(VIPS_BLUR_MASK)
    command = f"{OCLFILTER} blur in.tif out/in.tif -f"
    vips = "vips convsep in.tif 'out/in.tif[bigtiff]' row.mat --precision integer"
    peer_commands = select_installed_peers([("vips", "vips", vips)])

    def check_output():
        image, output = (tifffile.memmap(path, mode="r") for path in ("in.tif", "out/in.tif"))
        check_matrix_output(BLUR_CASE, image, output)
        return f"{measure_peak_megabytes(command):.0f} MB of memory"

    for width, height in [size] if size else [(12649, 9487), (40001, 30001)]:
        write_large_tiff("in.tif", width, height)
        yield compare_commands(f"{width}x{height} TIFF", command, peer_commands, check_output)


def evaluate_tiff_targets(measurements):
    peak_megabytes = max(int(entry.notes.split()[0]) for entry in measurements)
    return [
        evaluate_min_speedup(measurements[-1:], 1.5),
        TargetResult(f"at most {peak_megabytes} MB (target 500)", peak_megabytes < 500),
    ]


def measure_startup(size):
    Image.fromarray(make_random_mosaic(*size or (601, 401))).save("small.png")
    yield measure_blur("small PNG", "small.png", peer_commands=IMPORT_BASELINE)
    for arguments in ("--help", "list"):
        yield compare_commands(f"`{arguments}`", f"{OCLFILTER} {arguments}", IMPORT_BASELINE)
    Image.fromarray(make_random_mosaic(6007, 4001)).save("large.jpg", quality=JPEG_QUALITY)
    yield measure_blur("one 6007x4001 JPEG", "large.jpg", "jpg")
    warm = measure_blur("small PNG, against peers", "small.png")
    yield warm
    cold_command = f"XDG_CACHE_HOME=$PWD/out POCL_CACHE_DIR=$PWD/out/pocl {OCLFILTER} blur small.png out"
    yield warm._replace(
        input_name="small PNG, cold cache", time_ms=time_command(cold_command), notes="one run"
    )


def evaluate_startup_targets(measurements):
    """The first three measurements are relative to IMPORT_BASELINE."""
    results = []
    for measurement, max_ratio in zip(measurements, (1.25, 0.5, 0.5), strict=False):
        ratio = 1 / measurement.speedup
        description = f"{measurement.name} takes {ratio:.2f}x the imports (target {max_ratio}x)"
        results.append(TargetResult(description, ratio <= max_ratio))
    return results


def measure_long_batch(size):
    """The image sizes are fixed, whatever the command line's `size`."""
    sizes = np.random.default_rng(0).integers(4, 33, (1000, 2)).tolist()
    write_image_directory(Path("tiny"), sizes, "png", link_count=100)
    time_ms, megabytes = sample_memory_usage(f"exec {OCLFILTER} blur tiny out")
    notes = f"{megabytes[len(megabytes) // 10]:.0f} MB after a tenth of the run, {max(megabytes):.0f} MB peak"
    yield Measurement("100,000 tiny files", "", time_ms, notes=notes)
    Path("large").mkdir()
    Image.fromarray(make_random_mosaic(6007, 4001)).save("large/0.tif")
    for index in range(1, 4):
        os.link("large/0.tif", f"large/{index}.tif")
    arguments_by_name = {"tiny files": "tiny tiny-out", "24 MP to WebP": "large large-out --format webp"}
    for name, arguments in arguments_by_name.items():
        latency_ms = measure_interrupt_latency(f"exec {OCLFILTER} blur {arguments}")
        yield Measurement(f"Ctrl-C, {name}", "", latency_ms, notes="to exit")


def evaluate_long_batch_targets(measurements):
    initial_megabytes, peak_megabytes = map(int, re.findall(r"\d+", measurements[0].notes))
    growth = peak_megabytes - initial_megabytes
    return [
        TargetResult(f"memory grows by {growth} MB (target 10)", growth < 10),
        evaluate_max_time(measurements[1:], 1000),
    ]


def make_file_suite(title, measure, evaluate_targets):
    """Returns a suite that runs in a temporary working directory, and shows times in seconds."""

    def measure_in_temporary_directory(size):
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            yield from measure(size)

    def format_cell(measurement):
        speedup = f"**{measurement.speedup:.2f}x**: " if measurement.peer_ms else ""
        return f"{speedup}{measurement.time_ms / 1e3:.2f} s; {measurement.notes}"

    return Suite(title, measure_in_temporary_directory, evaluate_targets, format_cell)


def make_per_case_evaluator(min_speedup):
    return lambda measurements: [evaluate_min_speedup([entry], min_speedup) for entry in measurements]


SUITES = {
    "png": make_file_suite("One PNG", measure_single_png, evaluate_png_targets),
    "pngs": make_file_suite("A directory of PNGs", measure_png_directory, make_per_case_evaluator(2)),
    "jpegs": make_file_suite("A directory of JPEGs", measure_jpeg_directories, make_per_case_evaluator(1.2)),
    "thumbnails": make_file_suite("Thumbnails", measure_thumbnails, make_per_case_evaluator(1.2)),
    "pipe": make_file_suite(
        "Video frames through a pipe, dense 5x5", measure_video_pipe, make_per_case_evaluator(2)
    ),
    "tiff": make_file_suite("TIFF to TIFF", measure_large_tiffs, evaluate_tiff_targets),
    "start": make_file_suite("Startup", measure_startup, evaluate_startup_targets),
    "formats": make_file_suite("One file per format", formats.measure_command, evaluate_no_slowdowns),
    "process": make_file_suite(
        "One file per format, through `process`", formats.measure_process_function, evaluate_no_slowdowns
    ),
    "growth": make_file_suite(
        "Ten times the pixels", formats.measure_scaling, formats.evaluate_scaling_targets
    ),
    "long": make_file_suite("A long batch", measure_long_batch, evaluate_long_batch_targets),
}

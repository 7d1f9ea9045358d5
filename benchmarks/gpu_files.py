"""Benchmarks a TIFF on a machine with an NVIDIA GPU: `process` and the command, against CuPy and OpenCV."""

import os
import shlex
from functools import partial
from pathlib import Path

import tifffile

import oclfilter

from . import gpu_script
from .command import make_file_suite
from .edge_cases import check_against_reference
from .inputs import make_random_mosaic
from .processes import OCLFILTER, PYTHON, compare_commands
from .suite import Measurement, evaluate_no_slowdowns
from .timing import measure_median_times

STEPS = ("blur:sigma=2", "blur:sigma=20", "median:size=9")


def _overwrite_output(filter_file):
    Path("out/in.tif").unlink(missing_ok=True)
    filter_file("in.tif", "out/in.tif")


def _check_output(step, image):
    check_against_reference(step, {}, image, tifffile.imread("out/in.tif"))


def measure_files(size):
    os.environ.pop("CUDA_CACHE_DISABLE", None)  # the command loads cached kernels, as the peers do
    image = make_random_mosaic(*size or (6007, 4001))
    tifffile.imwrite("in.tif", image)
    script, peers = f"{PYTHON} {shlex.quote(gpu_script.__file__)}", gpu_script.FILTER_FUNCTIONS
    for step in STEPS:
        check_output = partial(_check_output, step, image)
        peer_commands = {name: f"{script} {name} {step} in.tif out/in.tif" for name in peers}
        for device in ("auto", "gpu"):
            command = f"{OCLFILTER} chain in.tif out --step {step} --device {device}"
            name = f"{step}, command on `{device}`"
            yield compare_commands(name, command, peer_commands, check_output, round_count=3)

            # oclfilter runs last, so that its file is the one that is checked.
            functions = [
                *(partial(function, step) for function in peers.values()),
                partial(oclfilter.process, filter=step, device=device),
            ]
            calls = [partial(_overwrite_output, function) for function in functions]
            *peer_times, time_ms = measure_median_times(calls, round_count=3)
            check_output()
            peer_ms, peer_name = min(zip(peer_times, peers, strict=True))
            name, notes = f"{step}, `process` on `{device}`", f"{peer_name} {peer_ms / 1e3:.2f} s"
            yield Measurement(name, "", time_ms, peer_ms, peer_name, notes=notes)


SUITES = {"files": make_file_suite("A 24 MP TIFF", measure_files, evaluate_no_slowdowns)}

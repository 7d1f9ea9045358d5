"""Benchmarks oclfilter against its fastest peers, verifies the outputs, and prints the speedups."""

import argparse
import os
import sys
from importlib import import_module
from importlib.util import find_spec

from oclfilter.runtime.discovery import find_device

MISSING_ONNXRUNTIME_MESSAGE = (
    "the cpu:layers suites need onnxruntime, which has no build for Python 3.15; "
    "run them on 3.14, as docs/performance.md shows"
)


def format_measurement(measurement):
    line = f"{measurement.name}: {measurement.time_ms:.3f} ms"
    if measurement.copy_ms:
        line += f", copy {measurement.copy_ms:.3f}"
    if measurement.peer_ms:
        line += f", {measurement.peer_name} {measurement.peer_ms:.3f}: {measurement.speedup:.2f}x"
    return line


def print_table(suite, measurements):
    """Prints a Markdown table with one row per input and one column per filter."""
    cells = {(entry.input_name, entry.filter_name): suite.format_cell(entry) for entry in measurements}
    columns = dict.fromkeys(filter_name for _, filter_name in cells)
    print(f"\n### {suite.title}\n\n| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for row in dict.fromkeys(input_name for input_name, _ in cells):
        print(f"| {row} | {' | '.join(cells.get((row, column), '') for column in columns)} |")


def run_suite(suite, size):
    """Logs each measurement to stderr and prints the table to stdout. Returns whether all targets are met."""
    measurements = []
    for measurement in suite.measure(size):
        print(format_measurement(measurement), file=sys.stderr, flush=True)
        measurements.append(measurement)
    print_table(suite, measurements)
    results = suite.evaluate_targets(measurements)
    print()
    for description, is_met in results:
        print(f"- {'met' if is_met else 'MISSED'}: {description}")
    return all(is_met for _, is_met in results)


def parse_size(text):
    return tuple(map(int, text.split("x")))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites",
        nargs="*",
        help="a group (cpu, command, gpu) or one suite, such as cpu:u8; "
        "default: all groups, including gpu only if CuPy is installed",
    )
    parser.add_argument("--size", type=parse_size, metavar="WIDTHxHEIGHT", help="override the image size")
    arguments = parser.parse_args()
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # otherwise the build suites would time NVIDIA's kernel cache
    default_groups = ["cpu", "command", "gpu"] if find_spec("cupy") else ["cpu", "command"]
    results = []
    for selector in arguments.suites or default_groups:
        group, _, suite_name = selector.partition(":")
        suites = import_module(f".{group}", __package__).SUITES
        if group == "cpu" and not find_spec("onnxruntime"):
            if suite_name.startswith("layers"):
                parser.error(MISSING_ONNXRUNTIME_MESSAGE)
            if not suite_name:
                print(MISSING_ONNXRUNTIME_MESSAGE, file=sys.stderr)
        print(f"\n## {find_device('gpu' if group == 'gpu' else 'cpu').name}")
        selected_suites = [suites[suite_name]] if suite_name else suites.values()
        results += [run_suite(suite, arguments.size) for suite in selected_suites]
    raise SystemExit(0 if all(results) else "at least one performance target was missed")


main()

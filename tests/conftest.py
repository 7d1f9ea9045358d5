"""Command-line options and fixtures for all tests."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from oclfilter.cli.main import run_command
from oclfilter.execution import tuning_cache
from support.devices import GPU_DEVICE_NAMES, KERNEL_DEVICE_NAMES, get_test_device
from support.oracle import make_random_image

pytest_plugins = ["support.fallback_guard"]

# These test modules are collected only if their command-line option is set.
REQUIRED_OPTION_BY_MODULE = {"test_corpus.py": "corpus", "test_bounds.py": "oclgrind"}

os.environ.pop("OCLFILTER_DEVICE", None)


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, default=24, help="number of random cases per test and device")
    parser.addoption("--corpus", type=Path, help="directory that contains pngsuite/ and ordinary/")
    parser.addoption("--oclgrind", type=Path, help="path of liboclgrind-rt-icd.so")


def pytest_generate_tests(metafunc):
    """Parametrizes `seed` from --cases, and `pngsuite_file` and `ordinary_file` from --corpus."""
    if "seed" in metafunc.fixturenames:
        case_count = metafunc.config.getoption("cases")
        is_slow = metafunc.definition.get_closest_marker("slow")
        metafunc.parametrize("seed", range(case_count // 3 if is_slow else case_count))
    for subdirectory in ("pngsuite", "ordinary"):
        if f"{subdirectory}_file" in metafunc.fixturenames:
            paths = sorted(metafunc.config.getoption("corpus").absolute().joinpath(subdirectory).iterdir())
            metafunc.parametrize(f"{subdirectory}_file", paths, ids=lambda path: path.name)


def pytest_ignore_collect(collection_path, config):
    option = REQUIRED_OPTION_BY_MODULE.get(collection_path.name)
    return True if option and not config.getoption(option) else None  # False would override --ignore


@pytest.fixture(autouse=True)
def _empty_tuning_cache(tmp_path_factory, monkeypatch):
    cache_directory = tmp_path_factory.mktemp("cache") / "tuning"
    monkeypatch.setattr(tuning_cache, "get_cache_directory", lambda: cache_directory)


@pytest.fixture(params=KERNEL_DEVICE_NAMES)
def kernel_device(request):
    """Each OpenCL device, and the CPU with the portable build of each kernel family."""
    return get_test_device(request.param)


@pytest.fixture(params=["reference", *KERNEL_DEVICE_NAMES])
def any_device(request):
    """The reference device, and each `kernel_device`."""
    return get_test_device(request.param)


@pytest.fixture(params=["reference", "cpu", *GPU_DEVICE_NAMES])
def device(request):
    """Each device that a user can select with --device."""
    return get_test_device(request.param)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """A temporary current directory that contains in.png, a random 40x24 RGB image."""
    monkeypatch.chdir(tmp_path)
    Image.fromarray(make_random_image((24, 40, 3))).save("in.png")
    return tmp_path


@pytest.fixture
def run_cli(working_directory, capfd, monkeypatch, caplog):
    """A function that runs the CLI in this process, and returns (exit status, stdout, stderr lines)."""
    # The CLI installs a log handler and sets the log level. Both are restored after the test.
    monkeypatch.setattr(logging.root, "handlers", [])
    caplog.set_level(logging.NOTSET, "oclfilter")

    def run_in_process(*arguments):
        capfd.readouterr()
        status = run_command([str(argument) for argument in arguments])
        stdout, stderr = capfd.readouterr()
        return status, stdout, stderr.splitlines()

    return run_in_process


@pytest.fixture
def spawn_cli(working_directory):
    """Like `run_cli`, but runs the CLI, or the Python source `code`, in a subprocess.

    Other keyword arguments set environment variables. A value of None unsets the variable.
    """

    def run_subprocess(*arguments, code=None, **environment):
        process = subprocess.run(
            [sys.executable, *(("-c", code) if code else ("-m", "oclfilter")), *arguments],
            env={name: str(value) for name, value in (os.environ | environment).items() if value is not None},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        return process.returncode, process.stdout, process.stderr.splitlines()

    return run_subprocess

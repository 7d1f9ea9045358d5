"""oclfilter preserves the host application's global settings, and its output does not depend on them."""

import gc
import logging
import os
from pathlib import Path

import pytest
import tifffile
from PIL import Image, ImageFile

import oclfilter
from oclfilter.formats.frame import Frame
from support.oracle import make_random_image


@pytest.mark.parametrize(("attribute", "value"), [("level", logging.CRITICAL), ("disabled", True)])
def test_corruption_is_detected_with_the_decoder_logger_disabled(
    working_directory, monkeypatch, attribute, value
):
    with tifffile.TiffWriter("complete.tif") as writer:
        for _ in range(5):
            writer.write(make_random_image((16, 16, 3)), metadata=None)
    with tifffile.TiffFile("complete.tif") as tiff:
        Path("truncated.tif").write_bytes(Path("complete.tif").read_bytes()[: tiff.pages[3].offset])
    monkeypatch.setattr(logging.getLogger("tifffile"), attribute, value)
    monkeypatch.setattr(logging.getLogger("tifffile"), "_cache", {})
    with pytest.raises(oclfilter.FileError, match="corrupt or truncated"):
        oclfilter.process("truncated.tif", "out.tif", "blur")


def test_decoder_log_records_propagate_after_processing(working_directory, caplog):
    oclfilter.process("in.png", "out.png", "blur")
    logging.getLogger("imagecodecs").warning("application message")
    assert caplog.messages == ["application message"]


def test_signal_handlers_are_preserved(spawn_cli):
    code = """
import signal, numpy, oclfilter
signal.signal(signal.SIGUSR1, lambda *_: print("first"))
oclfilter.apply(numpy.zeros((9, 9), "u1"), [[1, 23, 4]], device="cpu")
signal.signal(signal.SIGTERM, lambda *_: print("last"))
signal.raise_signal(signal.SIGUSR1)
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    pass
signal.raise_signal(signal.SIGTERM)
"""
    assert spawn_cli(code=code) == (0, "first\nlast\n", [])


def test_driver_threads_respect_the_process_cpu_affinity(spawn_cli):
    core = max(os.sched_getaffinity(0))
    code = f"""
import os
os.sched_setaffinity(0, [{core}])
import numpy, oclfilter
oclfilter.apply(numpy.zeros((9, 9), "u1"), "blur", device="cpu")
print(*set().union(*(os.sched_getaffinity(int(task)) for task in os.listdir("/proc/self/task"))))
"""
    assert spawn_cli(code=code, POCL_AFFINITY=1) == (0, f"{core}\n", [])


def test_nn_module_is_accessible_without_an_explicit_import(spawn_cli):
    assert spawn_cli(code="import oclfilter; print(oclfilter.nn.conv.__name__)") == (0, "conv\n", [])


@pytest.mark.parametrize("suffix", ["bmp", "tga", "pcx", "sgi"])
def test_truncated_file_is_rejected_despite_load_truncated_images(working_directory, monkeypatch, suffix):
    Image.fromarray(make_random_image((64, 64))).save(path := Path(f"truncated.{suffix}"))
    path.write_bytes(path.read_bytes()[:3000])
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(oclfilter.FileError, match="corrupt or truncated"):
        oclfilter.process(path, "out.png", "blur")


def get_live_image_ids():
    return {id(instance) for instance in gc.get_objects() if isinstance(instance, Image.Image | Frame)}


@pytest.mark.parametrize("suffix", ["tga", "webp", "avif", "gif", "bmp", "png", "jpg"])
def test_images_are_freed_without_the_cycle_collector(working_directory, suffix):
    Image.open("in.png").save(f"input.{suffix}")
    oclfilter.process(f"input.{suffix}", f"first.{suffix}", "blur")
    gc.collect()
    gc.disable()
    try:
        initial_ids = get_live_image_ids()
        oclfilter.process(f"input.{suffix}", f"second.{suffix}", "blur")
        assert get_live_image_ids() <= initial_ids
    finally:
        gc.enable()

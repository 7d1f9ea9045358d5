"""Large batches: threads, worker processes, signals, cold caches, progress and the memory budget."""

import fcntl
import json
import logging
import os
import pty
import random
import signal
import struct
import subprocess
import sys
import termios
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import oclfilter
from oclfilter.batch import executors
from oclfilter.batch.worker import MemoryBudget
from oclfilter.runtime.opencl.pocl import find_bundled_icd
from oclfilter.utils.warning_capture import capture_log
from support.oracle import make_random_image
from support.sample_files import assert_all_blurred, encode_image, wait_until, write_thumbnails

BLUR_COMMAND = [sys.executable, "-m", "oclfilter", "blur"]
BATCH_COMMAND = [*BLUR_COMMAND, "inputs", "out", "-j", "2"]
LARGE_BATCH_SIZE = 1500


@pytest.fixture
def large_batch(working_directory):
    write_thumbnails("inputs", LARGE_BATCH_SIZE)
    Path("out").mkdir()


@pytest.fixture
def process_pool_batch(working_directory, monkeypatch):
    """A small batch that is forced to run in worker processes."""
    write_thumbnails("inputs", 12)
    monkeypatch.setattr(executors, "_PROCESS_POOL_JOB_THRESHOLD", 2)


def spawn_and_wait_for_outputs(new_output_count, command, **popen_options):
    """Returns the running command and its worker processes."""
    expected_count = len(os.listdir("out")) + new_output_count
    child = subprocess.Popen(command, **popen_options)
    wait_until(lambda: len(os.listdir("out")) >= expected_count)
    return child, psutil.Process(child.pid).children()


def have_exited(workers):
    with suppress(psutil.NoSuchProcess):
        return all(not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE for worker in workers)


def test_worker_processes_forward_errors_warnings_and_timings(run_cli, process_pool_batch):
    Path("inputs/bad.png").write_bytes(b"not an image")
    Path("inputs/rgba.png").write_bytes(encode_image(make_random_image((5, 5, 4)), "PNG"))
    status, _, lines = run_cli("blur", "inputs", "out", "--format", "jpg", "-v", "-j", "2")
    assert (status, lines[-1]) == (1, "oclfilter: 1 failed, 13 written")
    counts = [sum(text in line for line in lines) for text in ("bad.png", "cannot store alpha", "wrote JPEG")]
    assert counts == [1, 1, 13]


def test_matrix_error_in_worker_process_aborts_batch(process_pool_batch):
    with pytest.raises(oclfilter.MatrixError, match="63 bits"):
        oclfilter.process("inputs", "out", [[1e19]], jobs=2)


@pytest.mark.parametrize("missing_resource", ["python", "driver", "memory"])
def test_parent_retries_jobs_that_worker_processes_cannot_run(
    process_pool_batch, monkeypatch, missing_resource
):
    if missing_resource == "python":
        monkeypatch.setattr(sys, "executable", "/nonexistent")
    elif missing_resource == "driver":
        monkeypatch.setenv("OCL_ICD_VENDORS", "/nonexistent")
        monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    else:
        monkeypatch.setattr(executors, "_MEMORY_BYTES_PER_WORKER", 5000)
    expected_paths = [Path("out", name) for name in sorted(os.listdir("inputs"))]
    assert oclfilter.process("inputs", "out", "blur", jobs=2) == expected_paths
    assert_all_blurred("inputs", "out")


def test_parent_does_not_import_numpy_when_worker_processes_run_all_jobs(spawn_cli):
    write_thumbnails("inputs", executors._PROCESS_POOL_JOB_THRESHOLD)
    code = "import sys; from oclfilter.cli.main import run_command; print(run_command(), *sys.modules)"
    arguments = ["blur", "inputs", "out", "-j", "2", "--report", "report", "--device", "reference"]
    status, *modules = spawn_cli(*arguments, code=code)[1].split()
    assert status == "0"
    assert "oclfilter.batch.process_pool" in modules
    assert "numpy" not in modules
    assert_all_blurred("inputs", "out")


def test_batch_resumes_after_sigkill_at_random_times(large_batch):
    rng = random.Random(0)
    command = [*BATCH_COMMAND, "--skip-existing"]
    for _ in range(3):
        child, workers = spawn_and_wait_for_outputs(rng.randrange(1, 200), command, stderr=subprocess.DEVNULL)
        child.kill()
        child.wait()
        wait_until(lambda workers=workers: have_exited(workers))
    assert len(os.listdir("out")) < LARGE_BATCH_SIZE
    subprocess.run(command, check=True, timeout=120)
    assert_all_blurred("inputs", "out")


def test_in_place_batch_filters_each_file_once_after_worker_is_killed(large_batch):
    for name in os.listdir("inputs"):
        os.link(f"inputs/{name}", f"out/{name}")
    child = subprocess.Popen([*BLUR_COMMAND, "out", "out", "-j", "2", "-f"], stderr=subprocess.DEVNULL)
    wait_until(lambda: os.stat("out/00005.png").st_nlink == 1)
    psutil.Process(child.pid).children()[0].kill()
    assert child.wait(120) == 0
    assert_all_blurred("inputs", "out")


@pytest.mark.parametrize("executor", ["processes", "threads"])
def test_sigint_stops_batch_and_reports_written_files(large_batch, executor):
    device_arguments = ["--device", "0"] if executor == "threads" else []  # a device index selects threads
    command = [*BATCH_COMMAND, "--report", "report", *device_arguments]
    child, workers = spawn_and_wait_for_outputs(20, command, stderr=subprocess.PIPE, start_new_session=True)
    os.killpg(child.pid, signal.SIGINT)
    assert (child.communicate(timeout=30)[1].strip(), child.returncode) == (b"oclfilter: interrupted", 130)
    assert have_exited(workers)
    reported_paths = {json.loads(line)["output"] for line in Path("report").read_text().splitlines()}
    written_paths = {f"out/{name}" for name in os.listdir("out")}
    assert reported_paths <= written_paths
    max_unreported = 0 if workers else 2  # each thread may commit one output after the report is closed
    assert len(written_paths) - len(reported_paths) <= max_unreported
    assert len(written_paths) < LARGE_BATCH_SIZE


@pytest.mark.skipif(not find_bundled_icd(), reason="only programs built by the bundled PoCL are cached")
def test_concurrent_commands_build_once_and_repair_corrupt_program_cache(spawn_cli, working_directory):
    cache_directory = working_directory / "cache"

    def run_box_filter(index):
        result = spawn_cli(
            "box3", "in.png", f"{index}.npy", "--device", "cpu", POCL_CACHE_DIR=cache_directory
        )
        assert result == (0, "", [])
        return Path(f"{index}.npy").read_bytes()

    with ThreadPoolExecutor(8) as pool:
        (output_bytes,) = set(pool.map(run_box_filter, range(8)))
    (program_path,) = cache_directory.glob("*.program")
    program_path.write_bytes(program_path.read_bytes()[:-9])
    assert run_box_filter(8) == output_bytes

    write_thumbnails("inputs", 300)
    arguments = ["box3", "inputs", "out", "--format", "npy", "-j", "3"]
    assert spawn_cli(*arguments, POCL_CACHE_DIR=cache_directory)[0] == 0
    # All worker processes and image sizes share one additional program.
    assert len(list(cache_directory.glob("*.program"))) == 2


def test_progress_bar_is_shown_only_on_terminal(large_batch):
    code = "from oclfilter.cli import console, main; console._PROGRESS_DELAY_SECONDS = 0; main.main()"
    command = [sys.executable, "-c", code, "blur", "inputs", "-j", "1", "--device", "reference"]
    for name in os.listdir("inputs")[30:]:
        os.remove(f"inputs/{name}")
    master_fd, slave_fd = pty.openpty()
    fcntl.ioctl(slave_fd, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    subprocess.run([*command, "out_terminal"], stderr=slave_fd, check=True, timeout=60)
    terminal_output = os.read(master_fd, 1 << 16)
    os.close(master_fd)
    os.close(slave_fd)
    assert b"1/30 [" in terminal_output
    assert not terminal_output.rstrip(b"\r").rpartition(b"\r")[2].strip()  # the bar is erased at the end
    assert subprocess.run([*command, "out_pipe"], capture_output=True, check=True, timeout=60).stderr == b""


def test_progress_counts_bytes_for_single_large_file(working_directory):
    np.save("in.npy", np.zeros((3000, 3000), np.uint8))
    calls = []
    oclfilter.process("in.npy", "out.npy", "blur", progress=lambda *arguments: calls.append(arguments))
    assert calls[0][0] < 9e6
    assert calls[-1] == (9e6, 9e6, "bytes")


def test_memory_budget_limits_total_and_runs_oversized_job_alone():
    budget, bytes_by_job, snapshots = MemoryBudget(100), {}, []

    def run_job(job_id, byte_count):
        with budget.open_reservation() as grow_reservation:
            grow_reservation(1)
            grow_reservation(byte_count)
            bytes_by_job[job_id] = byte_count
            time.sleep(0.002)
            snapshots.append(list(bytes_by_job.values()))
            del bytes_by_job[job_id]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run_job, range(60), [30, 30, 30, 45, 500, 10] * 10))
    assert all(sum(sizes) <= 100 or sizes == [500] for sizes in snapshots)
    assert max(map(len, snapshots)) > 1


def test_log_capture_is_per_thread():
    barrier = threading.Barrier(4)

    def capture_messages(index):
        with capture_log("library") as records:
            barrier.wait()
            logging.getLogger("library").error("%d", index)
        return [record.getMessage() for record in records]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(capture_messages, range(4))) == [["0"], ["1"], ["2"], ["3"]]


@pytest.mark.parametrize(
    ("arguments", "unused_module"), [("--help", "numpy"), ("list", "numpy"), ("blur in.png out.png", "PIL")]
)
def test_command_does_not_import_unused_libraries(spawn_cli, arguments, unused_module):
    status, _, lines = spawn_cli(*arguments.split(), PYTHONPROFILEIMPORTTIME=1)
    modules = {line.rpartition("|")[2].strip() for line in lines}
    assert status == 0
    assert "click" in modules
    assert not modules & {unused_module, "tqdm", "tifffile", "dask"}


def test_batch_runs_after_main_thread_exits(spawn_cli):
    write_thumbnails("inputs", 12)
    code = (
        "import oclfilter, threading; "
        "threading.Timer(0.1, lambda: oclfilter.process('inputs', 'out', 'blur', jobs=2)).start()"
    )
    assert spawn_cli(code=code) == (0, "", [])
    assert_all_blurred("inputs", "out")

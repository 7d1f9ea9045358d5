"""Lazy Dask arrays, and batches on a Dask cluster that listens on the loopback interface."""

import logging
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import oclfilter
from oclfilter.batch import dask_executor
from support.oracle import BORDERS, make_random_image
from support.sample_files import assert_all_blurred, wait_until, write_thumbnails

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

ASYMMETRIC_MATRIX = np.arange(-3, 21).reshape(4, 6)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize(
    ("shape", "chunks"), [((41, 37, 3), (13, 12, 2)), ((30, 25, 1), 1), ((4, 40, 3), (1, 9, 3))], ids=str
)
def test_chunked_output_equals_numpy_output(shape, chunks, border):
    image = make_random_image(shape).squeeze()
    options = {"border": border, "border_value": 9 if border == "constant" else 0}
    actual = oclfilter.apply(da.from_array(image, chunks), ASYMMETRIC_MATRIX, **options)
    expected = oclfilter.apply(image, ASYMMETRIC_MATRIX, **options)
    assert (type(actual), actual.shape, actual.dtype) == (da.Array, expected.shape, expected.dtype)
    np.testing.assert_array_equal(actual.compute(), expected, strict=True)


@pytest.mark.parametrize("dtype", ["?", "i1", "u4", "i8", "f2", "f8"])
def test_dtype_is_converted_as_for_a_numpy_array(dtype):
    image = (make_random_image((20, 20, 1)) // 2).astype(dtype)
    actual = oclfilter.apply(da.from_array(image, 7), "blur", device="reference")
    expected = oclfilter.apply(image, "blur", device="reference")
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.compute(), expected, strict=True)


def test_alpha_weights_color_channels_in_other_chunks():
    image, blur = make_random_image((20, 20, 4)), oclfilter.Filter("blur")
    np.testing.assert_array_equal(blur.with_alpha(da.from_array(image, (7, 7, 1))), blur.with_alpha(image))


def test_chunk_outside_the_s16_range_raises_only_at_compute_time():
    """All chunks must have one sample type, which is selected before any value is known."""
    image = da.from_array(np.arange(40_000).reshape(200, 200), 50)
    output = oclfilter.apply(image, "blur", device="reference")
    with pytest.raises(oclfilter.UsageError, match="convert it to uint16"):
        output.compute()


def test_out_is_rejected():
    image = da.from_array(make_random_image((20, 20)), 10)
    with pytest.raises(oclfilter.UsageError, match="a Dask array returns a new array"):
        oclfilter.apply(image, "blur", out=image)


@pytest.mark.filterwarnings("ignore")
def test_cluster_runs_arrays_and_batches_and_recovers_from_a_killed_worker(run_cli):
    """The checks share one cluster, because it is slow to start."""
    write_thumbnails("inputs", 600)
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL + 10,
        ) as cluster,
        cluster.get_client() as client,
    ):
        check_array_is_computed(client)
        check_jobs_run_once_after_worker_is_killed(client, cluster.scheduler_address)
        check_output_created_after_planning_fails_its_job(cluster.scheduler_address)
        check_cli_reports_failed_job(run_cli, cluster.scheduler_address)


def check_array_is_computed(client):
    image = make_random_image((40, 40, 3))
    output = oclfilter.apply(da.from_array(image, 20), "blur", border="wrap")
    expected = oclfilter.apply(image, "blur", border="wrap")
    np.testing.assert_array_equal(client.compute(output).result(), expected)


def check_jobs_run_once_after_worker_is_killed(client, scheduler_address):
    """The files are filtered in place, so a job that ran twice would blur its file twice."""
    file_names = os.listdir("inputs")
    Path("out").mkdir()
    for name in file_names:
        os.link(f"inputs/{name}", f"out/{name}")

    def count_finished_jobs():
        """An output replaces the hard link to its input."""
        return sum(os.stat(f"inputs/{name}").st_nlink == 1 for name in file_names)

    worker_pid, _ = client.run(os.getpid).values()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(
            oclfilter.process, "out", "out", "blur", overwrite=True, scheduler=scheduler_address
        )
        wait_until(lambda: count_finished_jobs() > 30)
        os.kill(worker_pid, signal.SIGKILL)
        assert len(future.result(timeout=120)) == 600
    assert_all_blurred("inputs", "out")


def check_output_created_after_planning_fails_its_job(scheduler_address):
    def create_conflicting_output(path):
        """The `overwrite` callback for 00001.png. Simulates another process that creates 00000.png."""
        Path("conflicts/00000.png").write_bytes(b"written by another process")
        return True

    Path("conflicts").mkdir()
    Path("conflicts/00001.png").touch()
    input_paths = ["inputs/00000.png", "inputs/00001.png"]
    with pytest.raises(oclfilter.BatchError, match="1 failed, 1 written"):
        oclfilter.process(
            input_paths, "conflicts", "blur", overwrite=create_conflicting_output, scheduler=scheduler_address
        )


def check_cli_reports_failed_job(run_cli, scheduler_address):
    Path("invalid.png").write_bytes(b"not an image")
    status, _, lines = run_cli("blur", "in.png", "invalid.png", "cli_out", "--scheduler", scheduler_address)
    assert (status, lines[-1], os.listdir("cli_out")) == (1, "oclfilter: 1 failed, 1 written", ["in.png"])


@pytest.mark.filterwarnings("ignore")
def test_unreachable_scheduler_prints_one_error_line(run_cli, monkeypatch):
    monkeypatch.setattr(dask_executor, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as bound_socket:  # reserves a port, but does not listen on it
        bound_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound_socket.getsockname()[1]}"
        status, _, (line,) = run_cli("blur", "in.png", "out.png", "--scheduler", address)
    assert status == 1
    assert line.startswith(f"oclfilter: {address}: the cluster failed")

"""Runs both kernel families under oclgrind, which reports every out-of-bounds memory access.

oclgrind evaluates some vector comparisons incorrectly, so these tests do not check output values.
"""

import os
import subprocess
import sys

import pytest

from support.paths import TESTS_DIRECTORY


@pytest.fixture
def run_under_oclgrind(request, tmp_path):
    """A function that runs support.oclgrind_cases, and returns (exit status, stdout, stderr)."""
    (tmp_path / "oclgrind.icd").write_text(f"{request.config.getoption('oclgrind')}\n")

    def run_suite(*arguments):
        process = subprocess.run(
            [sys.executable, "-m", "support.oclgrind_cases", *arguments],
            cwd=TESTS_DIRECTORY,
            env=os.environ | {"OCL_ICD_VENDORS": str(tmp_path), "PYOPENCL_NO_CACHE": "1"},
            capture_output=True,
            text=True,
            timeout=250,
        )
        return process.returncode, process.stdout, process.stderr

    return run_suite


@pytest.mark.parametrize("kernel_family", ["cpu", "gpu"])
@pytest.mark.parametrize("suite", ["filters", "stencils", "layers"])
def test_no_memory_access_is_out_of_bounds(run_under_oclgrind, suite, kernel_family):
    assert run_under_oclgrind(suite, kernel_family) == (0, "done\n", "")


def test_oclgrind_reports_an_out_of_bounds_read(run_under_oclgrind):
    _, _, stderr = run_under_oclgrind("invalid-read")
    assert "Invalid read of size 4" in stderr

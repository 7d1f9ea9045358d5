"""A pytest plugin that fails a test on any fallback or compiler output, unless marked `expects_fallback`.

A fallback produces correct output, so no other assertion would detect that the optimized kernel did not run.
"""

import logging
import os
import re
import subprocess

import pyopencl as cl
import pytest

from oclfilter.execution import fallback_warnings

UNEXPECTED_LINE_PATTERN = re.compile(
    r"using the portable kernel|falling back to the next device|using plain NumPy|cannot build this filter"
    r"|\d+ (warning|error)s? generated\."
)
# NVIDIA's driver logs this for every kernel, regardless of its source.
IGNORED_BUILD_LOG_PATTERN = re.compile(r"is a kernel, so overriding noinline attribute")


class LogCollector(logging.Handler):
    """Appends the message of each warning or error to `messages`."""

    def __init__(self, messages):
        super().__init__(logging.WARNING)
        self.messages = messages

    def emit(self, record):
        self.messages.append(record.getMessage())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Checks this process's build logs and log messages, and the captured stderr of subprocesses."""
    fallback_warnings._logged_messages.clear()
    if item.get_closest_marker("expects_fallback"):
        return (yield)
    build_log_lines, messages = [], []
    original_build, original_communicate = cl.Program.build, subprocess.Popen.communicate

    def record_build_log(program, *args, **kwargs):
        try:
            return original_build(program, *args, **kwargs)
        finally:
            for device in program.get_info(cl.program_info.DEVICES):
                build_log_lines.extend(program.get_build_info(device, cl.program_build_info.LOG).splitlines())

    def record_stderr(process, *args, **kwargs):
        stdout, stderr = original_communicate(process, *args, **kwargs)
        messages.append(os.fsdecode(stderr or ""))
        return stdout, stderr

    logger = logging.getLogger("oclfilter")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cl.Program, "build", record_build_log)
        patch.setattr(subprocess.Popen, "communicate", record_stderr)
        patch.setattr(logger, "handlers", [*logger.handlers, LogCollector(messages)])
        result = yield
    unexpected_lines = [
        *(line for line in build_log_lines if line.strip() and not IGNORED_BUILD_LOG_PATTERN.search(line)),
        *(line for line in "\n".join(messages).splitlines() if UNEXPECTED_LINE_PATTERN.search(line)),
    ]
    if unexpected_lines:
        pytest.fail("\n".join(["unexpected fallback or compiler output:", *unexpected_lines]), pytrace=False)
    return result

"""Measures the time and memory of shell commands, which write to the directory `out`."""

import math
import os
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from .suite import Measurement

PYTHON = shlex.quote(sys.executable)
OCLFILTER = f"{PYTHON} -m oclfilter"
DEFAULT_ROUND_COUNT = 5
_PEER_TIMEOUT_FACTOR = 1.6  # a peer is dropped if it takes this many times as long as the fastest peer


def time_command(command, timeout_ms=None):
    """Empties `out` and returns the run time of `command` in ms, or infinity if it times out."""
    shutil.rmtree("out", ignore_errors=True)
    Path("out").mkdir()
    os.sync()  # otherwise the previous command's writeback would slow this one
    start_time = time.perf_counter()
    with subprocess.Popen(command, shell=True, stdout=subprocess.DEVNULL, start_new_session=True) as shell:
        timer = threading.Timer(timeout_ms and timeout_ms / 1e3, _kill_process_group, (shell.pid,))
        timer.start()
        status = shell.wait()
        timer.cancel()
    if status not in (0, -signal.SIGKILL):
        raise SystemExit(f"command exited with status {status}: {command}")
    return math.inf if status else (time.perf_counter() - start_time) * 1e3


def _kill_process_group(group_id):
    with suppress(ProcessLookupError):  # the command may exit just before its timeout
        os.killpg(group_id, signal.SIGKILL)


def compare_commands(
    name, command, peer_commands, check_output=lambda: None, round_count=DEFAULT_ROUND_COUNT
):
    """Times oclfilter's `command` and the `peer_commands` (a dict by name), interleaved.

    `check_output` verifies the files that `command` wrote, and may return a note. A peer whose name is in
    parentheses appears in the notes, but the speedup is not relative to it.
    """
    time_command(command)  # builds the kernels, and loads the input into the page cache
    output_bytes, output_note = _count_output_bytes(), check_output()
    trial_times, size_notes = {}, {}
    for peer_name, peer_command in peer_commands.items():
        timeout_ms = _PEER_TIMEOUT_FACTOR * min(trial_times.values()) if trial_times else None
        trial_times[peer_name] = time_command(peer_command, timeout_ms)
        peer_bytes = _count_output_bytes()
        has_sizes = output_bytes and peer_bytes
        size_notes[peer_name] = f", output size {peer_bytes / output_bytes:.1f}x" if has_sizes else ""
    ranked_peers = [peer for peer in peer_commands if not peer.startswith("(")]
    max_trial_ms = _PEER_TIMEOUT_FACTOR * min(trial_times[peer] for peer in ranked_peers)
    timed_peers = [peer for peer in peer_commands if trial_times[peer] < max_trial_ms]
    commands = [command, *(peer_commands[peer] for peer in timed_peers)]
    rounds = [list(map(time_command, commands)) for _ in range(round_count)]
    time_ms, *peer_medians = map(statistics.median, zip(*rounds, strict=True))
    peer_times = sorted(zip(peer_medians, timed_peers, strict=True))
    peer_ms, peer_name = next((ms, peer) for ms, peer in peer_times if peer in ranked_peers)
    notes = [output_note] if output_note else []
    notes += [f"{peer} {ms / 1e3:.2f} s{size_notes[peer]}" for ms, peer in peer_times]
    return Measurement(name, "", time_ms, peer_ms, peer_name, notes="; ".join(notes))


def _count_output_bytes():
    return sum(entry.stat().st_size for entry in os.scandir("out"))


def measure_peak_megabytes(command):
    """Runs `command` from a small intermediate process, because a child inherits its parent's peak RSS."""
    code = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1], shell=True, check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(subprocess.check_output([sys.executable, "-c", code, command])) * 1024 / 1e6


def sample_memory_usage(command):
    """Returns the run time in ms, and the RSS in MB of the process and its children, sampled every 0.1 s."""
    start_time, samples = time.perf_counter(), []
    with psutil.Popen(command, shell=True) as parent:
        while parent.poll() is None:
            with suppress(psutil.Error):
                processes = parent, *parent.children()
                samples.append(sum(process.memory_info().rss for process in processes) / 1e6)
            time.sleep(0.1)
    if parent.returncode:
        raise SystemExit(f"command exited with status {parent.returncode}: {command}")
    return (time.perf_counter() - start_time) * 1e3, samples


def measure_interrupt_latency(command):
    """Sends SIGINT after 2.5 s, and returns the time until `command` exits, in ms."""
    with subprocess.Popen(command, shell=True, stderr=subprocess.DEVNULL, start_new_session=True) as child:
        time.sleep(2.5)
        start_time = time.perf_counter()
        os.killpg(child.pid, signal.SIGINT)
        if (status := child.wait()) != 130:
            raise SystemExit(f"expected exit status 130 after SIGINT, got {status}: {command}")
    return (time.perf_counter() - start_time) * 1e3

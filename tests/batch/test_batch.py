"""Batch planning and reporting: directories, --files-from, --report and --skip-existing."""

import json
import shutil
from pathlib import Path

import pytest

import oclfilter
from oclfilter.utils import atomic_write


@pytest.fixture
def photo_directory(working_directory):
    Path("photos/trip").mkdir(parents=True)
    for name in ("a.png", "z é.PNG", "trip/c.png"):
        shutil.copy("in.png", f"photos/{name}")
    Path("photos/notes.txt").write_text("not an image")


def list_files(directory):
    return sorted(
        path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file()
    )


def read_report_statuses():
    records = map(json.loads, Path("report.jsonl").read_text().splitlines())
    return sorted((record["input"], record["status"]) for record in records)


def test_directory_input_preserves_file_names(run_cli, photo_directory):
    assert run_cli("blur", "photos", "out") == (0, "", ["oclfilter: skipped 1 file with no image suffix"])
    assert list_files("out") == ["a.png", "z é.PNG"]
    run_cli("blur", "in.png", "single.png")
    assert Path("out/a.png").read_bytes() == Path("single.png").read_bytes()


def test_recursive_batch_with_format_replaces_suffixes(run_cli, photo_directory):
    assert run_cli("blur", "photos", "out", "-r", "--format", "jpg")[0] == 0
    assert list_files("out") == ["a.jpg", "trip/c.jpg", "z é.jpg"]


def test_explicit_files_are_written_to_output_directory(run_cli, photo_directory):
    assert run_cli("blur", "in.png", "photos/a.png", "several")[0] == 0
    assert run_cli("blur", "in.png", "one/")[0] == 0
    assert (list_files("several"), list_files("one")) == (["a.png", "in.png"], ["in.png"])


def test_batch_reports_unreadable_files_and_continues(run_cli, photo_directory):
    Path("photos/bad.png").write_bytes(Path("in.png").read_bytes()[:200])
    Path("photos/phone.heic").write_bytes(b"\0\0\0\x18ftypheic")
    status, _, lines = run_cli("blur", "photos", "out")
    assert status == 1
    assert sorted(line.split(": ")[1] for line in lines[:2]) == ["photos/bad.png", "photos/phone.heic"]
    assert lines[-1] == "oclfilter: 2 failed, 2 written"
    assert list_files("out") == ["a.png", "z é.PNG"]


def test_process_returns_written_paths_or_raises_batch_error(photo_directory):
    assert oclfilter.process(Path("photos/trip"), "out", "blur") == [Path("out/c.png")]
    with pytest.raises(oclfilter.BatchError) as exception_info:
        oclfilter.process(["photos/trip", "in.png"], "out", "blur")
    assert [str(error) for error in exception_info.value.failures] == [
        "out/c.png: already exists; add -f to replace it"
    ]
    assert list_files("out") == ["c.png", "in.png"]


def test_output_directory_inside_input_directory_is_not_scanned(run_cli, photo_directory):
    for _ in range(2):
        assert run_cli("blur", "photos", "photos/out", "-rf")[0] == 0
    assert list_files("photos/out") == ["a.png", "trip/c.png", "z é.PNG"]


def test_duplicate_output_paths_are_rejected_before_processing(run_cli, photo_directory):
    shutil.copy("in.png", "photos/a.jpg")
    status, _, (line,) = run_cli("blur", "photos", "out", "--format", "png")
    assert (status, Path("out").exists()) == (2, False)
    assert "would both be written to out/a.png" in line


def test_output_that_would_overwrite_another_input_is_rejected(run_cli, photo_directory):
    Path("photos/trip/trip").mkdir()
    shutil.copy("in.png", "photos/trip/trip/c.png")
    status, _, (line,) = run_cli("blur", "photos/trip", "photos", "-rf")
    assert status == 2
    assert "would overwrite the input photos/trip/c.png" in line


def test_last_file_of_expanded_glob_is_not_used_as_output(run_cli, photo_directory):
    status, _, (line,) = run_cli("blur", "in.png", "photos/a.png", "photos/trip/c.png", "-f")
    assert (status, Path("photos/trip/c.png").read_bytes()) == (2, Path("in.png").read_bytes())
    assert "not a directory" in line


def test_matrix_error_aborts_batch_with_one_line(run_cli, photo_directory):
    status, _, (line,) = run_cli("custom", "photos", "out", "--matrix", "[[1e19]]")
    assert (status, list_files("out")) == (2, [])
    assert "63 bits" in line


def test_appledouble_files_are_skipped(run_cli):
    Path("card").mkdir()
    Path("in.png").rename("card/a.png")
    Path("card/._a.png").write_bytes(b"attributes")
    assert run_cli("blur", "card", "out")[0] == 0
    assert [path.name for path in Path("out").iterdir()] == ["a.png"]


def test_report_has_one_line_per_file_and_skip_existing_appends(run_cli, photo_directory):
    Path("photos/bad.png").write_bytes(b"not an image")
    assert run_cli("blur", "photos", "out", "--report", "report.jsonl")[0] == 1
    first_run = [("photos/a.png", "written"), ("photos/bad.png", "failed"), ("photos/z é.PNG", "written")]
    assert read_report_statuses() == first_run
    assert run_cli("blur", "photos", "new", "--report", "report.jsonl")[2] == [
        "oclfilter: report.jsonl: already exists; add -f to replace it"
    ]
    shutil.copy("in.png", "photos/bad.png")
    Path("out/a.png").write_bytes(b"original")
    status, _, lines = run_cli("blur", "photos", "out", "--report", "report.jsonl", "--skip-existing")
    assert (status, lines[-1]) == (0, "oclfilter: skipped 2 files whose output exists")
    second_run = [("photos/a.png", "skipped"), ("photos/bad.png", "written"), ("photos/z é.PNG", "skipped")]
    assert read_report_statuses() == sorted(first_run + second_run)
    assert Path("out/a.png").read_bytes() == b"original"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--report in.png -f", "--report needs a separate text file"),
        ("--skip-existing -f", "mutually exclusive"),
        ("-j 0", "jobs: expected an integer from 1"),
    ],
)
def test_invalid_option_is_rejected_before_processing(run_cli, photo_directory, arguments, expected_message):
    status, _, (line,) = run_cli("blur", "photos", "out", *arguments.split())
    assert (status, list_files("out")) == (2, [])
    assert expected_message in line


@pytest.mark.parametrize(
    ("separator", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16"), ("\0", "utf-8")]
)
def test_files_from_accepts_common_separators_and_encodings(run_cli, photo_directory, separator, encoding):
    Path("list").write_bytes(separator.join(["photos/z é.PNG", "", "photos/trip/c.png", ""]).encode(encoding))
    assert run_cli("blur", "--files-from", "list", "out") == (0, "", [])
    assert list_files("out") == ["c.png", "z é.PNG"]


def test_files_from_preserves_paths_relative_to_input_directory(run_cli, photo_directory):
    Path("list").write_text("photos/trip\nphotos/trip/c.png\n./in.png\n")
    assert run_cli("blur", "photos", "out", "--files-from", "list")[0] == 0
    assert list_files("out") == ["in.png", "trip/c.png"]


def test_empty_files_from_list_succeeds_and_missing_list_fails(run_cli, photo_directory):
    Path("list").touch()
    assert run_cli("blur", "out", "--files-from", "list") == (0, "", [])
    assert run_cli("blur", "photos", "out", "--files-from", "list") == (0, "", [])
    assert (run_cli("blur", "out", "--files-from", "missing")[0], list_files("out")) == (1, [])


def test_skip_existing_removes_only_stale_temporary_files(run_cli, photo_directory, monkeypatch):
    monkeypatch.setattr(atomic_write, "_open_anonymous_file", lambda directory: None)
    Path("out").mkdir()
    Path("out/.oclfilter-0123456789abcdef.part").write_bytes(b"partial")
    with atomic_write.open_atomic_output("out/other", overwrite=False):
        assert run_cli("blur", "photos", "out", "--skip-existing")[0] == 0
    assert list_files("out") == ["a.png", "other", "z é.PNG"]


def test_input_list_of_any_length_implies_output_directory(working_directory):
    assert oclfilter.process([], "out", "blur") == []
    assert oclfilter.process(["in.png"], "out", "blur") == [Path("out/in.png")]


@pytest.mark.parametrize("arguments", ["scan out.png", "out --files-from scan"])
def test_report_does_not_overwrite_an_input(run_cli, arguments):
    Path("scan").write_text("in.png")
    assert run_cli("blur", *arguments.split(), "-f", "--report", "./scan")[0] == 2
    assert Path("scan").read_text() == "in.png"

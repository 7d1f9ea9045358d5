"""Checks the documentation: examples run, links resolve, and tables and generated files match the code."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import oclfilter
from oclfilter.cli.main import cli
from oclfilter.filters.registry import get_declarations, list_filter_names
from oclfilter.formats.registry import FORMATS
from support.paths import REPOSITORY_ROOT

PAGES = [
    REPOSITORY_ROOT / "README.md",
    REPOSITORY_ROOT / "CHANGELOG.md",
    *sorted(REPOSITORY_ROOT.glob("docs/*.md")),
]
CODE_BLOCK = re.compile(r"^( *)```(.*)\n((?s:.*?))^ *```$", re.MULTILINE)  # indent, language, code
EXECUTED_LANGUAGES = ("sh", "python", "json")

# Shell blocks that match one of these patterns are skipped.
SKIP_REASON_BY_PATTERN = {
    r"\bdask (scheduler|worker)\b": "needs a cluster",
    r"\b(pipx?|apt|apt-get|uv tool) install\b": "installs software",
    r"\bpytest\b|\.ci/run\b": "runs the tests",
    r"-m benchmarks\b": "runs the benchmarks",
}


def read_repository_file(path):
    return (REPOSITORY_ROOT / path).read_text("utf-8")


def iter_code_blocks():
    """Yields (location, language, dedented code) for each fenced block in the documentation."""
    for page in PAGES:
        text = page.read_text("utf-8")
        for match in CODE_BLOCK.finditer(text):
            indent, language, code = match.groups()
            line_number = text.count("\n", 0, match.start()) + 1
            yield f"{page.name}:{line_number}", language, re.sub(f"(?m)^{indent}", "", code)


def find_examples(language):
    return [
        pytest.param(code, id=location)
        for location, block_language, code in iter_code_blocks()
        if block_language == language
    ]


def read_prose(page):
    """Returns the text of `page` without its code blocks."""
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def list_anchors(page):
    """Returns the anchors that GitHub generates for the headings of `page`."""
    slugs = [
        re.sub(r"\]\(.*?\)|[^\w -]", "", heading.lower()).replace(" ", "-")
        for heading in re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    ]
    return {f"{slug}-{index}".removesuffix("-0") for slug in slugs for index in range(slugs.count(slug))}


def run_shell_script(script):
    command = ["bash", "-euo", "pipefail", "-c", script]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def prepare_example(working_directory, monkeypatch):
    """Returns a function that creates the files that an example uses.

    Examples run on the reference device if possible, because building a kernel is slow.
    """

    def create_inputs(code):
        Path("photos/more").mkdir(parents=True)
        for name in ("photos/a.png", "photos/more/b.png"):
            shutil.copy("in.png", name)
        Path("k.json").write_text("[[1, 2, 1]]")
        for name in ("docs", "examples", "sample_images"):
            if f"{name}/" in code:
                shutil.copytree(REPOSITORY_ROOT / name, name)
        if "ffmpeg" in code:
            if not shutil.which("ffmpeg"):
                pytest.skip("ffmpeg is not installed")
            run_shell_script("ffmpeg -f lavfi -i testsrc=size=1920x1080 -frames:v 2 in.mp4")
        if not re.search(r"\b(tune|pyopencl)\b", code):
            monkeypatch.setenv("OCLFILTER_DEVICE", "reference")

    monkeypatch.setenv("XDG_CACHE_HOME", str(working_directory / "cache"))  # isolates the tuning cache
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    return create_inputs


def test_code_blocks_are_executable_or_plain_text():
    allowed_languages = (*EXECUTED_LANGUAGES, "text")
    assert [
        location for location, language, _ in iter_code_blocks() if language not in allowed_languages
    ] == []
    assert all(map(find_examples, EXECUTED_LANGUAGES))


@pytest.mark.parametrize("code", find_examples("sh"))
def test_shell_example_runs(prepare_example, code):
    for pattern, reason in SKIP_REASON_BY_PATTERN.items():
        if re.search(pattern, code):
            pytest.skip(f"exempt: the example {reason}")
    prepare_example(code)
    run_shell_script(code)


@pytest.mark.parametrize("code", find_examples("python"))
def test_python_example_runs(prepare_example, code):
    if "dask" in code:
        pytest.importorskip("dask")
    prepare_example(code)
    exec(code, {})


@pytest.mark.parametrize("code", find_examples("json"))
def test_json_example_is_valid_matrix_file(working_directory, code):
    """A block is either one matrix file, or one matrix file per line."""
    try:
        documents = [json.dumps(json.loads(code))]
    except ValueError:
        documents = code.splitlines()
    for document in documents:
        Path("k.json").write_text(document)
        oclfilter.apply(np.zeros((4, 4), "u1"), Path("k.json"), device="reference")


@pytest.mark.parametrize("command_name", ["", *cli.commands, *list_filter_names()])
def test_help_examples_run(prepare_example, run_cli, command_name):
    examples = re.split(r"\nExamples?:\n", run_cli(*command_name.split(), "--help")[1])[1]
    prepare_example(examples)
    for line in examples.splitlines():
        program, *arguments = shlex.split(line)
        if program == "oclfilter":
            status, _, messages = run_cli(*arguments)
            assert (status, messages) == (0, [])
        else:
            run_shell_script(line)
        Path("out.png").unlink(missing_ok=True)


@pytest.mark.parametrize("page_name", ["command.md", "filters.md"])
def test_generated_page_is_up_to_date(page_name):
    script = runpy.run_path(str(REPOSITORY_ROOT / "docs/reference.py"))
    expected = script["render_page"](page_name)
    assert read_repository_file(f"docs/{page_name}") == expected, "run `python docs/reference.py`"


def test_chart_is_up_to_date():
    script = runpy.run_path(str(REPOSITORY_ROOT / "docs/chart.py"))
    assert read_repository_file("docs/chart.svg") == script["render_chart"](), "run `python docs/chart.py`"
    prose = read_prose(REPOSITORY_ROOT / "docs/performance.md")
    assert all(f"{ratio}x" in prose for group in script["HEADLINES"].values() for _, ratio, _ in group)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!\w+:)(.*?)\)", re.sub(r"`[^`\n]*`", "", read_prose(page))):
        path, _, anchor = link.partition("#")
        linked_path = page.parent / path if path else page
        assert linked_path.exists(), link
        assert not anchor or anchor in list_anchors(linked_path), link


def test_ci_runs_test_command_from_readme():
    readme_commands = {line for line in read_repository_file("README.md").splitlines() if "pytest" in line}
    assert readme_commands & set(read_repository_file(".ci/run").splitlines())


@pytest.mark.parametrize("name", get_declarations())
def test_filter_tables_list_definition_and_parameters(name):
    page, declaration = read_repository_file("docs/filters.md"), get_declarations()[name]
    assert declaration.definition
    assert f"| `{name}` | {declaration.summary} | {declaration.definition} |" in page
    rows = re.findall(rf"^\| `{name}` \| `(\w+)` \| (.*?) \| (.*?) \|", page, re.MULTILINE)
    assert rows == [
        (
            parameter.name,
            "" if parameter.default is None else str(parameter.default),
            parameter.allowed_values,
        )
        for parameter in declaration.parameters
    ]


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
def test_format_table_matches_registry(format):
    rows = [line.split("|")[1:-1] for line in read_repository_file("docs/files.md").splitlines()]
    row = next(row for row in rows if len(row) == 6 and row[0].replace(" ", "").upper() == format.name)
    sample_types, color_models, _, _, metadata_kinds = (
        set(filter(None, cell.split(";")[0].strip().split(", "))) for cell in row[1:]
    )
    assert (sample_types, metadata_kinds) == ({*format.sample_types}, {*format.metadata_kinds})
    extra_channels = {"extra channels"} if format.supports_extra_channels else set()
    assert color_models == {*format.color_models, *extra_channels}

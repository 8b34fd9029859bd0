"""The examples, and every code block in the README, the docs and the docstrings."""

import doctest
import pkgutil
import re
import runpy
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from click.testing import CliRunner

import bcopt
from bcopt.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PUBLIC = [bcopt, *(x for name in bcopt.__all__ if type(x := getattr(bcopt, name)) is type(bcopt))]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page, capsys):
    """`output` blocks must match what the block before printed. `sh` blocks set up or measure.

    The tutorial shows exactly the pictures that its code draws.
    """
    text, names = page.read_text(encoding="utf-8"), {"__name__": "page"}
    for language, code in re.findall(r"^```(.*)\n((?s:.*?))^```", text, re.MULTILINE):
        if language == "python":
            capsys.readouterr()
            exec(compile(code, page.name, "exec"), names)
        elif language == "text output":
            printed = capsys.readouterr().out
            assert doctest.OutputChecker().check_output(code, printed, doctest.ELLIPSIS), printed
        elif language == "bash":
            for line in code.replace("\\\n", "").splitlines():
                program, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
                result = CliRunner().invoke(main, arguments)
                assert (program, result.exit_code) == ("bcopt", 0), result.output
    if page.name == "tutorial.md":
        shown = re.findall(r"\]\(images/([^)]+)\)", text)
        assert sorted(shown) == sorted(drawn.name for drawn in Path().glob("*.png"))
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs(example, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    assert re.search(r"\d\.\d", capsys.readouterr().out)


def test_docstring_examples():
    names = [found.name for found in pkgutil.walk_packages(bcopt.__path__, "bcopt.")]
    results = [doctest.testmod(import_module(name)) for name in names if "__main__" not in name]
    assert sum(result.attempted for result in results) > 30
    assert not any(result.failed for result in results)


@pytest.mark.parametrize("module", PUBLIC, ids=lambda module: module.__name__)
def test_the_reference_lists_every_public_name(module):
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in module.__all__ if f"`{name}`" not in page] == []


def test_importing_loads_no_optional_package():
    script = (
        "import sys; from bcopt import *\n"
        "print({'matplotlib', 'distributed', 'openpyxl'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"

"""A program written against an earlier release keeps working: names may be added, not removed."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest
from public_api import describe

import bcopt

RELEASES = {
    path.stem.removeprefix("api-"): json.loads(path.read_text())
    for path in sorted((Path(__file__).parent / "fixtures").glob("api-*.json"))
}


@pytest.fixture(scope="module")
def current():
    return describe()


def takes_every_call(old, new):
    """Whether each call that fits the parameters `old` also fits `new`, and means the same."""

    def positional(parameters):
        return [x.rstrip("=") for x in parameters if not x.startswith("*") or x == "*..."]

    def optional(parameters):
        return {x if "..." in x else x.strip("*="): x.endswith(("=", "...")) for x in parameters}

    before, after = optional(old), optional(new)
    return (
        positional(new)[: len(positional(old))] == positional(old)
        and before.keys() <= after.keys()
        and all(is_optional or not before.get(name, True) for name, is_optional in after.items())
    )


@pytest.mark.parametrize(
    ("new", "compatible"),
    [
        ("a b= *c=", True),
        ("a= b= c= d= *e=", True),
        ("a d= b= *c=", False),
        ("a *b= *c=", False),
        ("a b *c=", False),
        ("a b=", False),
        ("z b= *c=", False),
        ("a b= *c= *d", False),
    ],
)
def test_the_comparison_notices_each_kind_of_break(new, compatible):
    assert takes_every_call(["a", "b=", "*c="], new.split()) == compatible


@pytest.mark.parametrize("release", RELEASES)
def test_released_names_and_signatures_remain(release, current):
    before, now = RELEASES[release]["names"], current["names"]
    assert [name for name in before if name not in now] == []
    changed = {
        name: (old, now[name])
        for name, old in before.items()
        if old is not None and not takes_every_call(old, now[name] or [])
    }
    assert changed == {}


@pytest.mark.parametrize("release", RELEASES)
def test_released_commands_and_flags_remain(release, current):
    for command, old in RELEASES[release]["commands"].items():
        new = current["commands"][command]
        assert new["arguments"] == old["arguments"]
        for flag, accepted in old["flags"].items():
            assert set(accepted) <= set(new["flags"][flag]), (command, flag)


def test_every_public_name_is_pinned(current):
    """A new name goes into this version's record: see `public_api.py`."""
    assert current["names"].keys() == RELEASES[bcopt.__version__]["names"].keys()


def test_type_checkers_and_python_see_the_same_names():
    stub = ast.parse(Path(bcopt.__file__).with_suffix(".pyi").read_text(encoding="utf-8"))
    lines = [line for line in stub.body if isinstance(line, ast.ImportFrom)]
    homes = {x.name: f"bcopt.{line.module or ''}".rstrip(".") for line in lines for x in line.names}
    assert sorted(homes) == sorted(bcopt.__all__) and set(homes) <= set(dir(bcopt))
    starred = {}
    exec("from bcopt import *", starred)
    for name, module in homes.items():
        assert starred[name] is getattr(sys.modules[module], name)
    assert not hasattr(bcopt, "no_such_name")


def test_help_loads_no_library_and_names_load_on_demand():
    script = """
import sys, bcopt
from bcopt.cli.main import main
for words in [["--help"], ["--version"], *([name, "--help"] for name in main.commands)]:
    main(words, standalone_mode=False)
assert not {"numpy", "pandas", "pyomo", "sklearn"} & set(sys.modules)
from bcopt.io.tables import read_table
assert read_table is bcopt.read_table
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")

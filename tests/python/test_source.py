"""What holds of the source as a whole."""

import re

from support import ROOT


def test_every_call_that_can_fail_is_run_short_of_memory():
    calls = re.findall(r"TW_API tw_status (\w+)", (ROOT / "include/tilewise.h").read_text())
    stories = (ROOT / "tests/memory/stories.c").read_text()
    assert [
        call for call in calls if not re.search(rf"(RETRIED|ran_short)\({call}\(", stories)
    ] == []


def included_folders(folder):
    sources = (ROOT / folder).glob("**/*.[ch]")
    return {f for path in sources for f in re.findall(r'#include "(\w+)/', path.read_text())}


def test_a_folder_includes_only_those_above_it_in_the_manual():
    layers = re.findall(r"^\| `src/(\w+)`", (ROOT / "docs/architecture.md").read_text(), re.M)
    assert sorted(layers) == sorted(path.name for path in (ROOT / "src").iterdir())
    for i, layer in enumerate(layers):
        assert included_folders(f"src/{layer}") <= set(layers[: i + 1]), layer
    for client in "cli", "mpi/cli", "python":
        assert not included_folders(client) & set(layers), client


def test_no_two_modules_include_each_other():
    """A module is a header and the .c file of its name."""
    edges = set()
    for path in (ROOT / "src").rglob("*.[ch]"):
        module = str(path.relative_to(ROOT / "src").with_suffix(""))
        edges |= {(module, used) for used in re.findall(r'#include "(.+)\.h"', path.read_text())}
    assert [(a, b) for a, b in edges if a < b and (b, a) in edges] == []

import inspect
import re

import numpy as np
import pytest
import torch

import tilewise as tw
import tilewise.torch as twt
from support import ROOT, tilewise

RELEASED = sorted(ROOT.glob("tests/stored/manual-*.md"))
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *RELEASED]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_python_examples_run(page, folder):
    text, names = page.read_text(), {}
    tw.clear_findings()
    for link in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / link).exists()
    for example in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(example, {} if page.name == "README.md" else names)  # its jobs stand alone


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_run(page, folder):
    """Those that begin a line or a row of a table, and those in the text that name a file."""
    a = np.eye(20, dtype=np.float32) + 1
    tw.write("A.mtx", a)
    for name in "ABXY":
        np.save(name, a)
    np.save("T", np.ones((2, 3, 4)))
    start = r"(?:^(?:\| `|build/)?|`(?=tilewise \w+ [A-Z]\.))"
    pattern = start + r"tilewise ((?:\w+ [A-Z-]|info)[^`#>\n]*)(?:> (\S+))?"
    for command, output in re.findall(pattern, page.read_text(), re.M):
        printed = tilewise(*command.split(), *["--seconds", 0] * ("calibrate" in command)).stdout
        if output:
            (folder / output).write_text(printed)


def test_every_public_name_has_a_docstring():
    public = [getattr(module, name) for module in (tw, twt) for name in module.__all__]
    members = [
        getattr(owner, name)
        for owner in public
        if inspect.isclass(owner) and not issubclass(owner, torch.nn.Module)
        for name, member in vars(owner).items()
        if name[0] != "_" and (inspect.isroutine(member) or isinstance(member, property))
    ]
    assert [x for x in [*filter(callable, public), *members] if not x.__doc__] == []

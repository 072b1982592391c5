"""The public interface as lines of text, which tests/interface holds for the released one.

interface.py     records additions, after `make for-mpi-tests`. It never drops a line.
"""

import importlib
import inspect
import re
import typing

import tilewise as tw
from support import BUILD, ROOT, run

RECORD = ROOT / "tests" / "interface"


def of_header(name):
    """Members are numbered, as a caller's compiled code depends on their order."""
    text = re.sub(r"/\*.*?\*/|\\\n", " ", (ROOT / "include" / name).read_text(), flags=re.S)
    yield from re.findall(r"^#define (TW_(?:MPI_)?MAX\w+|\w+_INIT)", text, re.M)
    yield from re.findall(r"^TW_API ([^;]*);", text, re.M)
    for kind, body, tag in re.findall(r"typedef (struct|enum) {(.*?)} (\w+);", text, re.S):
        members = filter(str.strip, body.split(";" if kind == "struct" else ","))
        yield from (f"{kind} {tag} {i}: {member}" for i, member in enumerate(members))


def of_callable(name, function):
    yield name
    for i, p in enumerate(inspect.signature(function).parameters.values()):
        if p.kind == p.VAR_KEYWORD and typing.get_origin(p.annotation) is typing.Unpack:
            [options] = typing.get_args(p.annotation)
            yield from (f"{name}({option}=)" for option in options.__annotations__)
        else:
            shown = re.sub("<.*>", "...", str(p.replace(annotation=p.empty)))
            yield f"{name}({shown})" if p.kind == p.KEYWORD_ONLY else f"{name}({i}: {shown})"


def of_class(name, cls):
    made_by_library = issubclass(cls, (tw.Plan, Exception)) or cls.__name__ == "Share"
    yield from [name] if made_by_library else of_callable(name, cls)
    own = [base for base in cls.__mro__ if base.__module__.startswith("tilewise")]
    for member in sorted(
        {member for base in own for member in [*vars(base), *inspect.get_annotations(base)]}
    ):
        if re.fullmatch(r"[^_].*|__(call|r?matmul|r?mul|neg)__", member):
            value = getattr(cls, member, None)
            is_function = inspect.isfunction(value) or inspect.ismethod(value)
            yield from (
                of_callable(f"{name}.{member}", value) if is_function else [f"{name}.{member}"]
            )


def of_module(name):
    module = importlib.import_module(name)
    for member in module.__all__:
        value = getattr(module, member)
        yield from (of_class if inspect.isclass(value) else of_callable)(f"{name}.{member}", value)


def of_program(name):
    commands = run(BUILD / name, "--help").stdout.partition("Commands:")[2]
    for command in re.findall(r"^  (\w+)", commands, re.M):
        text = run(BUILD / name, command, "--help").stdout.partition("Options:")[2]
        flags = re.findall(r"^ +((?:-\w, )?--[\w-]+(?: [A-Zx]+\b)?)", text, re.M)
        yield from (f"{name} {command} {flag}" for flag in flags)


CORE = {
    "tilewise.h": of_header,
    "tilewise": of_module,
    "tilewise.torch": of_module,
    "command-line": lambda _: of_program("tilewise"),
}
MPI = {"tilewise_mpi.h": of_header, "tilewise.mpi": of_module, "tilewise-mpi": of_program}


def compare(part):
    """The lines that have gone, and those that are new."""
    now = [" ".join(line.split()) for line in (CORE | MPI)[part](part)]
    recorded = (RECORD / f"{part}.txt").read_text().splitlines()
    return [x for x in recorded if x not in now], [x for x in now if x not in recorded]


def check(part):
    gone, new = compare(part)
    assert not gone, f"released programs rely on these: {gone}"
    assert not new, f"run tests/python/interface.py to record these: {new}"


if __name__ == "__main__":
    for part in CORE | MPI:
        with (RECORD / f"{part}.txt").open("a") as file:
            file.writelines(f"{line}\n" for line in compare(part)[1])

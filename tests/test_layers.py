"""The layers of docs/architecture.md, as the includes and the objects of the source show them."""

import graphlib
import re
import subprocess
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "src"
LAYERS = ["base", "net", "route", "engine", "runtime", "features", "tools"]


def includes() -> dict[Path, list[Path]]:
    """The private headers that each file includes. The build generates scripts.h."""
    return {
        path.relative_to(SOURCE): [
            Path(name)
            for name in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
            if name != "scripts.h"
        ]
        for path in SOURCE.rglob("*.[ch]")
    }


def module(path: Path) -> Path:
    return Path(*path.parts[:2])


def test_no_file_includes_a_higher_layer():
    upward = [
        f"{path} includes {header}"
        for path, headers in includes().items()
        if path.parts[0] != "cli"
        for header in headers
        if header.parts[0] not in LAYERS[: LAYERS.index(path.parts[0]) + 1]
    ]
    assert upward == []


def test_the_command_sees_only_public_headers():
    private = [
        f"{path} includes {header}"
        for path, headers in includes().items()
        if path.parts[0] == "cli"
        for header in headers
        if header.parts[0] in LAYERS
    ]
    assert private == []


def test_no_headers_include_each_other_in_a_circle():
    graph = includes()
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(graph)


def test_no_features_or_tools_use_each_other_in_a_circle():
    graph: dict[Path, set[Path]] = {}
    for path, headers in includes().items():
        if path.parts[0] in ("features", "tools") and len(path.parts) > 2:
            graph.setdefault(module(path), set()).update(
                module(header) for header in headers if module(header) != module(path)
            )
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(graph)


def test_no_files_call_each_other_in_a_circle(build):
    objects = [
        path
        for path in (build.directory / "src").rglob("*.c.o")
        if any(SOURCE.glob(f"**/{str(path).partition('.dir/')[2].removesuffix('.o')}"))
    ]
    listing = subprocess.check_output(["nm", "-APg", *objects], text=True)
    symbols = [line.split()[:3] for line in listing.splitlines()]
    homes = {name: path for path, name, kind in symbols if kind != "U"}
    graph: dict[str, set[str]] = {}
    for path, name, kind in symbols:
        if kind == "U" and name in homes:
            graph.setdefault(path, set()).add(homes[name])
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) > 100

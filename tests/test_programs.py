"""Runs the C tests and the examples."""

import re
import shutil

import pytest

from support import ROOT


def programs(folder):
    return sorted(path.stem for path in (ROOT / folder).glob("*.c"))


@pytest.mark.builds("asan", "tsan")
@pytest.mark.parametrize("name", programs("tests/unit"))
def test_unit(build, name):
    build.run(
        shutil.which("ctest"),
        "--output-on-failure",
        "--no-tests=error",
        "-R",
        f"^unit/{re.escape(name)}$",
        cwd=build.directory,
    )


@pytest.mark.topologies
@pytest.mark.builds("asan", "tsan")
@pytest.mark.parametrize("name", programs("tests/api"))
def test_api(build, server, size, name):
    build.run(f"tests/api/{name}", server=server, timeout=size(120, 1200))


@pytest.mark.topologies("single", "cluster")
@pytest.mark.parametrize("name", programs("examples"))
def test_example(build, server, name):
    build.run(f"examples/{name}", server=server)

"""The layers, and what a command may load before it runs."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "monitor"
# A layer may import those in the rows above it.
LAYERS = [
    ["core"],
    ["config", "detector", "evaluation"],
    ["engine", "sources"],
    ["runtime", "present"],
    ["library", "check", "demo"],
    ["cli"],
]
DEPTH = {name: depth for depth, row in enumerate(LAYERS) for name in row}
INPUT_OUTPUT_AND_CLOCKS = {"duckdb", "kafka", "logging", "os", "socket", "sqlite3", "threading", "time"}


def imports(folder):
    for path in (PACKAGE / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield path, node.module.split(".")
            elif isinstance(node, ast.Import):
                yield from ((path, alias.name.split(".")) for alias in node.names)


def test_every_folder_has_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} <= DEPTH.keys()


@pytest.mark.parametrize("layer", DEPTH)
def test_imports_point_towards_the_core(layer):
    used = {(path.name, name[1]) for path, name in imports(layer) if name[0] == "monitor" and name[1:]}
    assert {(file, other) for file, other in used if other != layer and DEPTH[other] >= DEPTH[layer]} == set()


@pytest.mark.parametrize("layer", ["core", "detector", "engine"])
def test_the_core_has_no_input_no_output_and_no_clock(layer):
    assert {name[0] for _, name in imports(layer)} & INPUT_OUTPUT_AND_CLOCKS == set()


def test_help_loads_no_heavy_library():
    program = "import sys, monitor.cli.app; monitor.cli.app.make_app(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert {"duckdb", "kafka", "numpy", "pydantic", "scipy", "tornado"} & set(loaded.stdout.split()) == set()

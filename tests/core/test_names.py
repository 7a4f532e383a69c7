"""One name means one thing, across the core and the plugins."""

import ast
import functools
from collections import defaultdict
from pathlib import Path

from ferrule import ops
from ferrule.kinds import KINDS

ROOT = Path(__file__).parents[2]
PACKAGES = [ROOT / "core" / "ferrule", *(file.parent for file in ROOT.glob("plugins/*/ferrule_*/__init__.py"))]

#: Names that are defined more than once and mean the same each time, or that another project has fixed.
AGREED = {
    "Backend": "ferrule.compat.onnx_backend has the name that onnx asks for",
    "Interpreter": "ferrule.compat.litert has the name that LiteRT gives it",
    "Session": "the stand-in has the name that onnxruntime gives it",
    "Shape": "a tuple of sizes",
    "around": "a shape of rank 3 with one axis in the middle",
    "constant": "an array as an operand",
    "reshape": "the operator",
    "transpose": "the operator",
    "with_size": "a shape with one size replaced",
}


@functools.cache
def modules():
    files = [(folder, file) for folder in PACKAGES for file in sorted(folder.rglob("*.py"))]
    return {file.relative_to(folder.parent).as_posix(): ast.parse(file.read_bytes()) for folder, file in files}


def type_name(statement):
    """The name of a class, or of an alias such as `Shape = tuple[int, ...]`."""
    match statement:
        case ast.ClassDef(name=name):
            return name
        case ast.Assign(value=ast.Call(func=ast.Name(id="TypeVar"))):
            return None
        case ast.Assign(targets=[ast.Name(id=name)]) if name[0].isupper() and not name.isupper():
            return name
    return None


def function_name(statement):
    return statement.name if isinstance(statement, ast.FunctionDef) else None


def is_one_role_in_each_format(files):
    """Each reader has its own `Interpreter`, say, which does the same job for another format."""
    formats = [file.split("/")[2] for file in files if file.startswith("ferrule/readers/") and file.count("/") > 2]
    return len(set(formats)) == len(files)


def clashes(definitions):
    files = defaultdict(set)
    for name, file in definitions:
        if name and not name.startswith("_") and name not in AGREED:
            files[name].add(file)
    return {name: sorted(its) for name, its in files.items() if len(its) > 1 and not is_one_role_in_each_format(its)}


def imported_by_name():
    """Each name that some module takes from another, with the file that it takes it from."""
    for tree in modules().values():
        for statement in ast.walk(tree):
            if isinstance(statement, ast.ImportFrom) and statement.module:
                path = statement.module.replace(".", "/")
                for alias in statement.names:
                    yield alias.name, f"{path}.py"
                    yield alias.name, f"{path}/__init__.py"


def test_the_plugins_are_searched():
    assert {file.split("/")[0] for file in modules()} >= {"ferrule", "ferrule_cpu", "ferrule_opencl", "ferrule_nnapi"}


def test_no_two_types_share_a_name():
    found = clashes((type_name(statement), file) for file, tree in modules().items() for statement in tree.body)
    assert found == {}, "rename one of each, or add it to AGREED if they mean the same"


def test_no_two_functions_that_travel_share_a_name():
    """One that is called as `module.name` has its module to explain it. An operator's name means the operator."""
    defined = {(function_name(statement), file) for file, tree in modules().items() for statement in tree.body}
    travelling = defined & set(imported_by_name())
    operators = {*KINDS, *(name for name in vars(ops) if name not in ("check", "check_sizes"))}
    found = clashes((name, file) for name, file in travelling if name not in operators)
    assert found == {}, "rename one of each, or add it to AGREED if they mean the same"

"""The part of drol that a registered model carries."""

import ast
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import drol
from drol.fingerprint import fingerprint

LOADER = "io.pyfunc"


def copy_library(folder: Path) -> Path:
    """The modules that the loader imports, zipped, as a package in `folder`.

    It has a name of its own: a process imports each name once, and may load the models of several releases.
    """
    modules = _imported_by(LOADER)
    copy = folder / f"drol_{fingerprint({file: ast.dump(tree) for file, tree in modules.items()})[:8]}"
    copy.mkdir()
    (copy / "__init__.py").write_text('__path__ = [__path__[0] + "/library.zip"]\n')
    with ZipFile(copy / "library.zip", "w", ZIP_DEFLATED, compresslevel=9) as archive:
        for file, tree in sorted(modules.items()):
            for node in ast.walk(tree):
                if isinstance(node, ast.ImportFrom) and _is_ours(node):
                    node.module = str(node.module).replace("drol", copy.name, 1)
                elif isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef)) and ast.get_docstring(node):
                    node.body = node.body[1:] or [ast.Pass()]  # every version has a copy, so size counts
            archive.writestr(file, ast.unparse(tree))
    return copy


def _imported_by(module: str) -> dict[str, ast.Module]:
    """By file, with the packages that hold them."""
    root, trees, wanted = Path(drol.__file__).parent, {}, [module]
    while wanted:
        path = wanted.pop().replace(".", "/")
        for file in (f"{path}.py", f"{path}/__init__.py"):
            if file not in trees and (root / file).is_file():
                trees[file] = ast.parse((root / file).read_text(encoding="utf-8"))
                wanted += path.split("/")[:-1][:1]
                for node in ast.walk(trees[file]):
                    if isinstance(node, ast.ImportFrom) and _is_ours(node):
                        names = [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
                        wanted += [name.removeprefix("drol.") for name in names if name != "drol"]
    return trees


def _is_ours(node: ast.ImportFrom) -> bool:
    return (node.module or "").partition(".")[0] == "drol"

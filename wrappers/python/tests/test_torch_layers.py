"""The layout of gradwire.torch: imports point one way, and only _compat uses torch's private APIs.

It reads the source, and imports nothing from it.
"""

import ast
import importlib.util

from ranks import ROOT

PACKAGE = ROOT / "wrappers/python/gradwire"
#: Each part may import only those before it.
LAYERS = [
    *("_compat", "_extension", "_threads", "_devices", "_tensors", "_agreement"),
    *("_sharding", "_replica", "backend", "grid", "channel", "optim", "parallel", "pipeline"),
    *("checkpoint", "__init__"),
]
#: Private in torch, though Gradwire has something of the same name.
ALSO_TORCHS = {"_buffers", "_indices", "_metadata", "_modules", "_parameters", "_values"}


def nodes_in(folder):
    for path in sorted(folder.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            yield path, node


def imported_by(path, node):
    """The full dotted names."""
    if isinstance(node, ast.Import):
        return [each.name for each in node.names]
    if not isinstance(node, ast.ImportFrom):
        return []
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
    return [f"{module}.{each.name}" for each in node.names]


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name.isidentifier()


def test_imports_point_one_way():
    for path, node in nodes_in(PACKAGE / "torch"):
        own = path.relative_to(PACKAGE / "torch").parts[0].removesuffix(".py")
        allowed = LAYERS[: LAYERS.index(own) + 1]
        for name in imported_by(path, node):
            if name.startswith("gradwire.torch."):
                assert name.split(".")[2] in allowed, f"{path}:{node.lineno} imports {name}"


def names_that_gradwire_defines():
    for _, node in nodes_in(PACKAGE):
        if isinstance(node, ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
            yield node.attr


def test_only_compat_uses_torchs_private_names():
    ours = {*names_that_gradwire_defines(), "_replace"} - ALSO_TORCHS  # the last is NamedTuple's
    for path, node in nodes_in(PACKAGE / "torch"):
        from_torch = [name for name in imported_by(path, node) if name.startswith("torch.")]
        used = [part for name in from_torch for part in name.split(".")]
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            used = [node.attr]
        elif isinstance(node, ast.Call) and "attr" in ast.unparse(node.func):  # getattr and its kin
            used = [str(each.value) for each in node.args if isinstance(each, ast.Constant)]
        foreign = [name for name in used if is_private(name) and name not in ours]
        assert path.name == "_compat.py" or not foreign, f"{path}:{node.lineno} uses {foreign}"

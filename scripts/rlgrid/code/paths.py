"""What Python code does with the paths that it spells out, as far as its syntax tells."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from typing import Literal

Use = Literal["read", "written", "rewritten", "listed"]

JOINERS = {"Path", "join", "joinpath", "str", "format", "abspath", "resolve", "expanduser"}
LISTERS = {"glob", "iglob", "rglob", "listdir", "scandir", "iterdir", "iter_modules"}
LISTERS |= {"walk", "walk_packages"}
WRITES_ITSELF = {"write_text", "write_bytes", "mkdir", "touch"}
WRITES_ITS_ARGUMENT = re.compile(r"(^|_)(save|dump|write|export)(_|$)|^(to_json|makedirs|mkdir)$")
COPIERS = {"copy", "copy2", "copyfile", "copytree", "move", "rename"}
MOST_LEVELS = 4


def texts_by_use(tree: ast.Module) -> Iterator[tuple[Use, str]]:
    """Each text. A path that is "written" has no other use; one that is "rewritten" may have."""
    nodes = list(ast.walk(tree))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    targets = [target for call in calls for target in _targets(call)]
    writing = {id(part) for target in targets for part in _parts(target)}
    written, values = set(map(ast.unparse, targets)), _variables(nodes)
    paths = [node for node in nodes if id(node) not in writing and _is_path(node)] * bool(written)
    loaded = {ast.unparse(node) for node in paths if _is_variable(node)}
    inner = {id(part) for path in paths for part in _parts(path) if part is not path}
    uses: dict[int, Use] = dict.fromkeys(writing, "written")
    for path in paths:
        if id(path) not in inner and ast.unparse(path) in written:
            uses |= dict.fromkeys(map(id, _parts(path)), "rewritten")
    for name in written & values.keys():
        use: Use = "rewritten" if name in loaded else "written"
        uses |= dict.fromkeys(map(id, _parts(values[name])), use)
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield uses.get(id(node), "read"), node.value
    for call in (call for call in calls if _name(call.func) in LISTERS):
        yield from (("listed", text) for text in _listed(call, values))


def levels_climbed(tree: ast.Module) -> int:
    """At most so many folders above a file, its own included, may be reached from `__file__`."""
    levels, knows_its_place = 0, False
    for node in ast.walk(tree):
        match node:
            case ast.Subscript(ast.Attribute(attr="parents"), ast.Constant(value=int(index))):
                levels += index + 1
            case ast.Constant(value=str(text)) if ".." in text.split("/"):
                levels, knows_its_place = (levels or 1) + text.split("/").count(".."), True
            case ast.Name() | ast.Attribute():
                levels += _name(node) in ("parent", "dirname", "pardir")
                levels += MOST_LEVELS * (_name(node) == "setup_root")  # of rootutils
                knows_its_place |= _name(node) == "__file__"
    return min(levels, MOST_LEVELS) * knows_its_place


def _targets(call: ast.Call) -> list[ast.expr]:
    name, owner = _name(call.func), getattr(call.func, "value", None)
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    if name == "open":
        modes = (a for a in arguments if isinstance(a, ast.Constant))
        if mode := next((m for m in modes if re.fullmatch("[wax][bt+]*", str(m.value))), None):
            return [owner] if owner and mode is arguments[0] else arguments[:1]
    elif name in WRITES_ITSELF and owner and _name(owner) != "os":
        return [owner]
    elif name in COPIERS and owner and _name(owner) in ("shutil", "os"):
        return call.args[1:2]
    elif name != "write" and WRITES_ITS_ARGUMENT.search(name):
        # Not a bare variable, which is as likely what is saved, or where that came from.
        makes_folder = name in ("makedirs", "mkdir")
        return [a for a in arguments if _is_path(a) and (makes_folder or not _is_variable(a))]
    return []


def _listed(call: ast.Call, values: dict[str, ast.expr]) -> Iterator[str]:
    """Also the names of variables: a package or an option is often called as its folder is."""
    nodes = list(ast.walk(call))
    variables = [ast.unparse(node) for node in nodes if _is_variable(node)]
    nodes += (node for name in variables if name in values for node in ast.walk(values[name]))
    return (str(node.value) if isinstance(node, ast.Constant) else _name(node) for node in nodes)


def _variables(nodes: list[ast.AST]) -> dict[str, ast.expr]:
    """Those that are set only once."""
    pairs = [(n.targets[0], n.value) for n in nodes if isinstance(n, ast.Assign)]
    pairs += ((n.target, n.value) for n in nodes if isinstance(n, ast.AnnAssign) and n.value)
    named = [(ast.unparse(target), value) for target, value in pairs]
    counts = Counter(name for name, _ in named)
    return {name: value for name, value in named if counts[name] == 1}


def _parts(path: ast.AST) -> Iterator[ast.AST]:
    if _is_path(path):
        yield path
        is_call = isinstance(path, ast.Call)
        for child in [] if _is_variable(path) else ast.iter_child_nodes(path):
            is_method = is_call and child is getattr(path, "func", None)
            yield from _parts(getattr(child, "value", child) if is_method else child)


def _is_path(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return _name(node.func) in JOINERS
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    is_joined = isinstance(node, ast.BinOp | ast.JoinedStr | ast.FormattedValue)
    return is_text or is_joined or _is_variable(node)


def _is_variable(node: ast.AST) -> bool:
    return isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)


def _name(node: ast.AST) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))

"""A name means one thing, so that a reader who meets a class need not ask which one it is."""

import ast
import re
from collections import defaultdict

from tools.generate import ROOT

SOURCE = ("agent", "consumers", "nodetide", "runtime", "schemas")
CLASS_LIKE = re.compile(r"[A-Z]\w*[a-z]\w*")  # neither private nor a CONSTANT


def public_types(text):
    """Yield the classes and type aliases that a module defines. Type variables are local by nature."""
    for node in ast.parse(text).body:
        match node:
            case ast.ClassDef(name=name) if not name.startswith("_"):
                yield name
            case ast.Assign(value=ast.Call(func=ast.Name(id="TypeVar" | "ParamSpec"))):
                pass
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                if CLASS_LIKE.fullmatch(name):
                    yield name


def test_classes_and_aliases_are_found():
    text = "class Job: ...\nclass _Own: ...\nRow = list[str]\nKey: TypeAlias = str\nRowT = TypeVar('RowT')\nMAX = 1"
    assert list(public_types(text)) == ["Job", "Row", "Key"]


def test_no_two_public_types_share_a_name():
    homes = defaultdict(list)
    for folder in SOURCE:
        for path in (ROOT / folder).rglob("*.py"):
            # Its names are always written as `plugins.NAME`, so they can be the plain ones.
            for name in public_types(path.read_text()) if path.name != "plugins.py" else ():
                homes[name].append(str(path.relative_to(ROOT)))
    assert homes["Sample"] == ["schemas/nodetide_schemas/sample.py"]
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}

"""Compiles Mako templates once for each text, and maps their Python back to their lines."""

import contextlib
import marshal
import re
import symtable
import sys
import textwrap
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType, ModuleType

import mako
from mako import codegen, exceptions, parsetree
from mako.lexer import Lexer
from mako.lookup import TemplateCollection
from mako.template import ModuleInfo, ModuleTemplate, Template

from kreg.core.digest import digest
from kreg.core.errors import BuildError
from kreg.core.expr import PARSING
from kreg.core.files import read_text
from kreg.registry.hooks import find_file
from kreg.store.blobs import BlobCache

_FORMAT = 2
_ORIGIN = "_kreg_origin"  # the global that marks a template's module
_WRITES_TEXT = re.compile(r"""\s*__M_writer\(['"]""")


@dataclass(frozen=True)
class Origin:
    """What a template's module was made from."""

    path: str
    text: str
    lines: list[int]  # the template's line for each line of Python
    literal: set[int]  # the lines of Python that write the template's own text

    @staticmethod
    def of(frame: FrameType) -> "Origin | None":
        return frame.f_globals.get(_ORIGIN)

    def line(self, python_line: int) -> int:
        return self.lines[min(python_line, len(self.lines)) - 1]


class Lookup(TemplateCollection):
    """Finds library files as the registry finds sources. Templates are cached by their text, never by date."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def adjust_uri(self, uri: str, filename: str | None) -> str:
        beside = Path(filename or "").parent / uri
        return str(beside if beside.is_file() else find_file(uri.lstrip("/"), self.folder, filename or uri))

    def get_template(self, uri: str, relativeto: str | None = None) -> Template:
        return _load(uri, read_text(Path(uri)), self.folder)


@lru_cache(maxsize=1024)
def _load(path: str, text: str, folder: Path) -> Template:
    cache, key = BlobCache("sources"), digest("mako", _FORMAT, mako.__version__, sys.version, path, text)
    if stored := cache.get(key):
        code, lines, literal = marshal.loads(stored)
    else:
        code, lines, literal = _compile(path, text)
        cache.put(key, marshal.dumps((code, lines, literal)))
    module = ModuleType(f"kreg_template_{key}")
    setattr(module, _ORIGIN, Origin(path, text, lines, literal))
    exec(code, vars(module))
    return ModuleTemplate(module, template_filename=path, template_source=text, lookup=Lookup(folder))


def _with_all_names(node: parsetree.Node) -> parsetree.Node:
    """Mako's scanner misses names that a `def` uses only in a comprehension, so Python's own is asked too."""
    if isinstance(node, parsetree.Code) and not node.ismodule:
        with contextlib.suppress(SyntaxError):  # compiling reports it
            body = textwrap.indent(textwrap.dedent(node.text), " ")
            scopes = symtable.symtable(f"def block():\n{body}\n pass", "<template>", "exec").get_children()
            for scope in scopes:
                scopes += scope.get_children()
                node.code.undeclared_identifiers |= {s.get_name() for s in scope.get_symbols() if s.is_global()}
    for child in node.get_children():
        _with_all_names(child)
    return node


def _compile(path: str, text: str) -> tuple[CodeType, list[int], set[int]]:
    try:
        with PARSING:
            python = codegen.compile(
                _with_all_names(Lexer(text, path).parse()),
                path,
                path,
                default_filters=["str"],
                buffer_filters=[],
                generate_magic_comment=False,
                strict_undefined=True,
                enable_loop=False,
            )
    except (exceptions.SyntaxException, exceptions.CompileException) as error:
        cause = str(error).rpartition(" in file '")[0]
        raise BuildError(f"{path}:{error.lineno}: {cause}") from None
    lines = ModuleInfo.get_module_source_metadata(python, full_line_map=True)["full_line_map"]
    literal = {number for number, line in enumerate(python.split("\n"), 1) if _WRITES_TEXT.match(line)}
    try:
        return compile(python, f"<{path}>", "exec", dont_inherit=True), lines, literal
    except SyntaxError as error:
        raise BuildError(f"{path}:{Origin(path, text, lines, literal).line(error.lineno or 1)}: {error.msg}") from None

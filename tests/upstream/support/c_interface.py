"""What a set of C headers declares, as facts that can be compared: types, layouts and values.

pycparser finds the names. A generated C++ program then has the compiler itself describe each of them.
"""

import re
import tempfile
from pathlib import Path

from pycparser import c_ast, c_parser

from support import run

# Stands in for the system headers, which pycparser cannot read.
_SYSTEM_TYPES = ["FILE", "size_t", "va_list"] + [f"{u}int{bits}_t" for u in ("", "u") for bits in (8, 16, 32, 64)]

_PROLOGUE = """
#include <cstddef>
#include <cstring>
#include <iostream>
#include <type_traits>
#include <typeinfo>
// As the argument of a template, a type keeps its const.
template <class T> struct of;
#define TYPE(...) typeid(of<__VA_ARGS__> *).name()
template <class T> auto printable(T value) {
    if constexpr (std::is_pointer_v<T>) return (const void *) value; else return +value;
}
const char * printable(const char * value) { return value ? value : "NULL"; }
"""


def declarations(header, flags, is_wanted):
    """The macros and the syntax trees that come from the files whose names `is_wanted` accepts."""
    text = run("cc", "-E", "-dD", "-xc", "-std=c11", "-D__attribute__(x)=", *flags, "-", input=header).stdout
    code, macros, file = [f"typedef int {name};" for name in _SYSTEM_TYPES], {}, ""
    for line in text.splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            file = Path(marker[1]).name
        if not re.match(r"llama|ggml|gguf", file):
            continue
        if macro := re.match(r"#(define|undef) (\w+)(\(?)(.*)", line):
            macros.pop(macro[2], None)
            if macro[1] == "define" and is_wanted(file):
                macros[macro[2]] = "" if macro[3] else macro[4].strip()
        else:
            code.append(line)
    tree = c_parser.CParser().parse("\n".join(code))
    return macros, [node for node in tree.ext if is_wanted(Path(node.coord.file).name)]


def _fields(struct):
    for member in struct.decls:
        yield from [member.name] if member.name else _fields(member.type)


def _facts(node, definitions):
    """Pairs of a fact's name and the C++ expressions that give its value."""
    if isinstance(node, c_ast.FuncDef):
        node = node.decl
    if isinstance(node.type, c_ast.FuncDecl):
        name = node.name
        yield f"function {name}", [f"TYPE(decltype(&{name}))", f"__builtin_has_attribute({name}, deprecated)"]
        result = getattr(node.type.type, "type", None)
        struct = getattr(result, "name", None) or getattr(result, "names", [None])[0]
        if name.endswith("_default_params") and definitions is not None:
            for field in definitions[struct]:
                yield f"default {struct}.{field}", [f"printable({name}().{field})"]
        return
    if isinstance(node, c_ast.Typedef):
        yield f"typedef {node.name}", [f"TYPE({node.name})"]
    inner = node.type.type if isinstance(node.type, c_ast.TypeDecl) else node.type
    if isinstance(inner, c_ast.Enum) and inner.values and inner.name:
        yield f"enum {inner.name}", [f"TYPE(std::underlying_type_t<enum {inner.name}>)"]
        for value in inner.values.enumerators:
            yield f"enumerator {value.name}", [f"TYPE(decltype({value.name}))", f"+{value.name}"]
    if isinstance(inner, c_ast.Struct) and inner.decls and inner.name:
        struct = f"struct {inner.name}"
        yield struct, [f"sizeof({struct})", f"alignof({struct})"]
        if definitions is not None:
            definitions[inner.name] = list(_fields(inner))
        for field in _fields(inner):
            kind = f"TYPE(decltype((({struct} *) 0)->{field}))"
            yield f"field {inner.name}.{field}", [f"offsetof({struct}, {field})", kind]


def describe(headers, flags, is_wanted, library=None, only=None):
    """Maps names such as "field llama_batch.pos" to text that is equal where two interfaces agree.

    With a library, the values of the *_default_params() are included. `only` limits the names.
    """
    includes = "".join(f'#include "{header}"\n' for header in headers)
    macros, nodes = declarations(includes, flags, is_wanted)
    definitions = {} if library else None
    facts = dict(fact for node in nodes for fact in _facts(node, definitions))
    for name, body in macros.items():
        is_value = body and not re.search(r"extern|__attribute__|_Noreturn", body)
        facts[f"macro {name}"] = [f"TYPE(decltype({name}))", f"printable({name})"] if is_value else []
    lines = [
        " << ' ' << ".join([f'std::cout << "{name}:"', *values]) + " << '\\n';"
        for name, values in facts.items()
        if only is None or name in only
    ]
    source = "\n".join([includes, _PROLOGUE, "int main() {", "std::cout.precision(17);", *lines, "}"])
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "describe")
        link = []
        if library:
            Path(folder, "libllama.so.1").symlink_to(library)
            link = [library, f"-Wl,-rpath,{folder}"]
        options = ["-std=c++17", "-Wno-deprecated-declarations", *flags]
        run("c++", *options, "-o", program, "-xc++", "-", "-xnone", *link, input=source)
        return dict(line.split(":", 1) for line in run(program).stdout.splitlines())


def exports(library):
    """The symbols that a shared library defines."""
    return {line.split()[-1] for line in run("nm", "-D", "--defined-only", library).stdout.splitlines()}


def functions(facts):
    return {name.removeprefix("function ") for name in facts if name.startswith("function ")}

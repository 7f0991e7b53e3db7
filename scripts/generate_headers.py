"""Runs cbindgen over src/capi/ and gives its output the spellings that source compatibility with upstream needs.

Run it through scripts/generate-headers, which installs the pinned cbindgen.
"""

import argparse
import difflib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# These files describe ggml's types and Rust's own helpers.
NOT_IN_HEADER = {"c_enum.rs", "ggml.rs"}

# The structs that C programs may name without `struct`. A typedef for any other could clash with a program's own.
TYPEDEFS = [
    "llama_batch",
    "llama_chat_message",
    "llama_logit_bias",
    "llama_model_quantize_params",
    "llama_sampler_chain_params",
    "llama_token_data",
    "llama_token_data_array",
]

# Not #[deprecated] in Rust, where they have no successor and every use would warn.
SUCCESSORS = {
    "llama_batch_free": "llama_batch_ext_free",
    "llama_batch_get_one": "llama_batch_ext_add_token",
    "llama_batch_init": "llama_batch_ext_init",
    "llama_decode": "llama_process",
    "llama_encode": "llama_process",
}

# Second names of enum values, which a Rust enum cannot have.
ALIASES = {"LLAMA_ROPE_SCALING_TYPE_LONGROPE": "LLAMA_ROPE_SCALING_TYPE_MAX_VALUE"}

NOTICE = "// Generated from src/capi/ by scripts/generate-headers. Do not edit."

LLAMA_H = """\
// The C interface of libllama-rs, which is that of llama.cpp 1.0.
//
// A call that fails returns the failure value that its comment names, and sends the cause to the log.
{notice}

#ifndef LLAMA_H
#define LLAMA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

// The ggml headers on the include path, or else libggml-rs's.
#ifdef __has_include
#    if !__has_include(<ggml.h>)
#        define LLAMA_RS_OWN_GGML
#    endif
#endif
#ifdef LLAMA_RS_OWN_GGML
{own_ggml}
#else
{any_ggml}
#endif
#undef LLAMA_RS_OWN_GGML

#ifdef LLAMA_SHARED
#    define LLAMA_API __attribute__((visibility("default")))
#else
#    define LLAMA_API
#endif

#ifdef __GNUC__
#    define DEPRECATED(declaration, advice) declaration __attribute__((deprecated(advice)))
#else
#    define DEPRECATED(declaration, advice) declaration
#endif

{body}

#endif // LLAMA_H
"""

LLAMA_RS_H = """\
// What libllama-rs offers beyond llama.h. A program that must also run on llama.cpp finds these with dlsym.
{notice}

#pragma once

#include "llama.h"

{body}
"""

GGML_HEADERS = ["ggml.h", "ggml-backend.h", "ggml-cpu.h", "ggml-opt.h", "gguf.h"]


def rust_interface() -> str:
    """All of src/capi/ as one module, as C sees it."""
    paths = sorted(path for path in (ROOT / "src/capi").rglob("*.rs") if path.name not in NOT_IN_HEADER)
    source = "\n".join(path.read_text() for path in paths)
    source = re.sub(r"^(//!|#!\[|(pub\S* )?mod \w+;).*", "", source, flags=re.M)
    source = re.sub(r"#\[unsafe\(\s*export_name[^]]*\]", "", source)  # The C++ functions.
    return re.sub(r"\bCEnum<(\w+)>", r"\1", source)


def run_cbindgen(cbindgen: str, source: str) -> list[str]:
    """The declarations, each with its comment."""
    # cbindgen leaves out a type that no function mentions, unless it is listed.
    enums = re.findall(r"^pub enum (llama_\w+)", source, flags=re.M)
    with tempfile.TemporaryDirectory() as folder:
        config, module = Path(folder, "cbindgen.toml"), Path(folder, "capi.rs")
        config.write_text(f"{(ROOT / 'cbindgen.toml').read_text()}\n[export]\ninclude = {enums}\n")
        module.write_text(source)
        done = subprocess.run([cbindgen, "--quiet", "--config", config, module], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout.strip().split("\n\n")


def spell_constant(declaration: str, source: str) -> str:
    """A constant that Rust writes in hexadecimal is unsigned in C. cbindgen's decimal would be int or long."""
    match = re.search(r"#define (\w+) (\d+)$", declaration)
    if match and re.search(rf"const {match[1]}: \w+ = 0x", source):
        return f"{declaration[: match.start(2)]}{int(match[2]):#x}u"
    return declaration


def mark_deprecated(declaration: str) -> str:
    match = re.search(r"^LLAMA_API[^(]*?(\w+)\(.*\)(?=;)", declaration, flags=re.M | re.S)
    if match and match[1] in SUCCESSORS:
        return declaration.replace(match[0], f'DEPRECATED({match[0]}, "superseded by {SUCCESSORS[match[1]]}")')
    return declaration


def add_typedef(declaration: str) -> str:
    match = re.search(r"^struct (\w+) \{.*\}(?=;)", declaration, flags=re.M | re.S)
    if match and match[1] in TYPEDEFS:
        return declaration.replace(match[0], f"typedef {match[0]} {match[1]}")
    return declaration


def add_aliases(declaration: str) -> str:
    for value, alias in ALIASES.items():
        declaration = re.sub(rf"^( +){value}\b.*,$", rf"\g<0>\n\1{alias} = {value},", declaration, flags=re.M)
    return declaration


def inline_unions(header: str) -> str:
    """Rust has to name a union and the field that holds it. In C both are anonymous."""
    for union in list(re.finditer(r"^(?://.*\n)*union (\w+) (\{\n(?:.+\n)*?\});\n\n", header, flags=re.M)):
        members = union[2].replace("\n", "\n    ")
        header = re.sub(rf"union {union[1]} \w+;", f"union {members};", header.replace(union[0], ""))
    return header


def with_c_linkage(declarations: list[str]) -> str:
    opening, closing = '#ifdef __cplusplus\nextern "C" {\n#endif', "#ifdef __cplusplus\n}\n#endif"
    return "\n\n".join([opening, *declarations, closing])


def headers(cbindgen: str) -> dict[str, str]:
    source = rust_interface()
    standard: list[str] = []
    additions: list[str] = []
    for declaration in run_cbindgen(cbindgen, source):
        code = re.sub(r"//.*", "", declaration)
        spelled = add_aliases(add_typedef(mark_deprecated(spell_constant(declaration, source))))
        if re.search(r"\bllama_rs_", code, flags=re.I):
            additions.append(spelled)
        elif re.search(r"\bllama_|#define LLAMA_", code):
            standard.append(spelled)
    # A struct can mention one that is defined after it, and in a parameter list C would take that for a new type.
    tags = sorted(set(re.findall(r"^(?:typedef )?(struct \w+) \{", "\n".join(standard), flags=re.M)))
    forward = "\n".join(f"{tag};" for tag in tags)
    return {
        "llama.h": LLAMA_H.format(
            notice=NOTICE,
            own_ggml="\n".join(f'#    include "llama-rs/{name}"' for name in GGML_HEADERS),
            any_ggml="\n".join(f"#    include <{name}>" for name in GGML_HEADERS),
            body=inline_unions(with_c_linkage([forward, *standard])),
        ),
        "llama-rs.h": LLAMA_RS_H.format(notice=NOTICE, body=with_c_linkage(additions)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cbindgen")
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if a header is stale")
    arguments = parser.parse_args()
    for name, text in headers(arguments.cbindgen).items():
        path = ROOT / "include" / name
        if not arguments.check:
            path.write_text(text)
        elif path.read_text() != text:
            sys.stderr.writelines(difflib.unified_diff(path.read_text().splitlines(True), text.splitlines(True)))
            sys.exit(f"include/{name} is stale: run scripts/generate-headers")


if __name__ == "__main__":
    main()

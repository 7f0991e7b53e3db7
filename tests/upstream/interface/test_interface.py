"""Our headers and our library's symbols against upstream's."""

import re

import pytest
from support import ROOT, STRICT, UPSTREAM_BIN, UPSTREAM_INCLUDES, run
from support.c_interface import describe, exports, functions

OUR_INCLUDES = [f"-I{ROOT}/include", f"-I{ROOT}/include/llama-rs"]
GGML_HEADERS = sorted(path.name for path in (ROOT / "include/llama-rs").iterdir())


@pytest.fixture(scope="module")
def our_interface(ours):
    return describe(["llama.h"], OUR_INCLUDES, "llama.h".__eq__, ours.path)


@pytest.fixture(scope="module")
def upstream_interface(upstream):
    return describe(["llama.h"], UPSTREAM_INCLUDES, "llama.h".__eq__, upstream.path)


@pytest.mark.parametrize("kind", ["function", "struct", "field", "enum", "enumerator", "typedef", "macro", "default"])
def test_llama_h_is_upstreams(our_interface, upstream_interface, kind):
    ours, upstream = (
        {name: value for name, value in facts.items() if name.startswith(f"{kind} ")}
        for facts in (our_interface, upstream_interface)
    )
    assert upstream
    assert ours == upstream


def test_no_function_escapes_the_comparison(upstream, upstream_interface):
    assert functions(upstream_interface) == {name for name in exports(upstream.path) if name.startswith("llama_")}


def test_ggml_headers_are_a_subset_of_upstreams():
    ours = describe(GGML_HEADERS, OUR_INCLUDES, GGML_HEADERS.__contains__)
    assert len(ours) > 150
    assert ours == describe(GGML_HEADERS, UPSTREAM_INCLUDES, GGML_HEADERS.__contains__, only=ours)


@pytest.mark.parametrize("includes", [OUR_INCLUDES, OUR_INCLUDES[:1], [OUR_INCLUDES[0], UPSTREAM_INCLUDES[1]]])
@pytest.mark.parametrize(("language", "standard"), [("c", "c11"), ("c++", "c++11"), ("c++", "c++20")])
def test_headers_compile_without_warnings(includes, language, standard):
    source = '#include "llama.h"\n#include "llama-rs.h"\n#include "llama.h"\n'
    if language == "c++":
        source += '#include "llama-cpp.h"\nllama_model_ptr a; llama_context_ptr b; llama_sampler_ptr c;\n'
        source += "llama_adapter_lora_ptr d; llama_batch_ext_ptr e; llama_model_deleter f;\n"
    run("cc", f"-x{language}", f"-std={standard}", "-pedantic", *STRICT, *includes, "-fsyntax-only", "-", input=source)


def test_the_library_exports_what_its_headers_declare_and_no_other_c_name(ours):
    declared = functions(describe(["llama-rs.h"], OUR_INCLUDES, lambda file: file.startswith("llama")))
    assert {name for name in exports(ours.path) if not re.match(r"_Z\d+llama_", name)} == declared


def test_libggml_rs_exports_what_its_headers_declare(ours):
    declared = functions(describe(GGML_HEADERS, OUR_INCLUDES, GGML_HEADERS.__contains__))
    assert exports(ours.path.with_name("libggml_rs.so")) == declared - {"ggml_abort"}  # which is inline


def test_every_symbol_that_stock_programs_import_is_there(ours, upstream):
    programs = [*UPSTREAM_BIN.glob("llama-*"), *UPSTREAM_BIN.glob("lib*.so"), UPSTREAM_BIN / "test-sampling"]
    imported = set(run("nm", "-D", "--undefined-only", *programs).stdout.split()) & exports(upstream.path)
    assert {name for name in imported if "llama_" in name} <= exports(ours.path)


def test_the_library_has_upstreams_soname_and_needs_only_the_c_runtime(ours):
    dynamic = run("readelf", "-d", ours.path).stdout
    assert re.findall(r"\(SONAME\).*\[(.*)\]", dynamic) == ["libllama.so.1"]
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic)
    assert needed
    assert [name for name in needed if not re.match(r"(lib(c|m|dl|pthread|gcc_s)|ld-linux.*)\.so", name)] == []

"""Keeps docs/compatibility.md true, by calling every function of the C interface."""

import re

import pytest
from support import ROOT, STRICT, UPSTREAM_BIN, run
from support.c_interface import exports

PAGE = (ROOT / "docs/compatibility.md").read_text()

# Prints a line for each call: the name, the result, and what was logged as an error. Every argument is zero, or with
# a model on the command line, a real object or 1.
CALLER = r"""
#include <iostream>
#include <llama-rs.h>
#include <string>
#include <type_traits>
#include <vector>

llama_model * model;
llama_context * ctx;
llama_batch_ext * batch;
std::string errors;

template <class T> T argument() {
    if constexpr (std::is_arithmetic_v<T>) return model != nullptr;
    else if constexpr (std::is_same_v<T, void *> || std::is_same_v<T, const void *>) return nullptr;
    else if constexpr (std::is_convertible_v<llama_model *, T>) return model;
    else if constexpr (std::is_convertible_v<llama_context *, T>) return ctx;
    else if constexpr (std::is_convertible_v<llama_batch_ext *, T>) return batch;
    else if constexpr (std::is_same_v<T, llama_sampler *>) return model ? llama_sampler_init_greedy() : nullptr;
    else return T{};
}

template <class R, class... A> void call(const char * name, R (*function)(A...)) {
    errors.clear();
    llama_log_set([](ggml_log_level level, const char * text, void *) {
        if (level == GGML_LOG_LEVEL_ERROR) errors += std::string(text).substr(0, std::string(text).find('\n'));
    }, nullptr);
    std::cout << name << '\t' << std::boolalpha << std::flush;
    if constexpr (std::is_pointer_v<R>) std::cout << (function(argument<A>()...) ? "a pointer" : "NULL");
    else if constexpr (std::is_scalar_v<R>) std::cout << function(argument<A>()...);
    else function(argument<A>()...), std::cout << "nothing";
    std::cout << '\t' << errors << '\n';
}

std::vector<uint8_t> state() {
    std::vector<uint8_t> bytes(ctx ? llama_state_get_size(ctx) : 0);
    if (ctx) llama_state_get_data(ctx, bytes.data(), bytes.size());
    return bytes;
}

int main(int argc, char ** argv) {
    if (argc > 1) {
        model = llama_model_load_from_file(argv[1], llama_model_default_params());
        ctx = llama_init_from_model(model, llama_context_default_params());
        batch = llama_batch_ext_init(ctx);
        for (llama_pos position : { 0, 1 }) {
            llama_batch_ext_set_pos(batch, llama_batch_ext_add_token(batch, 0, 100), &position);
            llama_batch_ext_set_output_logits(batch, position, true);
        }
        if (llama_process(ctx, LLAMA_PROCESS_TYPE_DECODE, batch) != 0) return 1;
    }
    std::vector<uint8_t> before = state();
    CALLS
    return state() != before;
}
"""


def rows(heading):
    """The cells of the tables under a heading."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in section.splitlines() if line.startswith("|")]


def symbols(cell):
    return re.findall(r"`(llama_\w+)`", cell)


UNSUPPORTED = {name: (row[2], row[3] == "yes") for row in rows("Unsupported") for name in symbols(row[1])}
NO_EFFECT = [name for row in rows("Accepted with no effect") for name in symbols(row[0])]


@pytest.fixture
def call(ours, tmp_path):
    """Calls those of the named functions that are C, and fails if that changes the context's state."""

    def call_each(names, *model):
        names = sorted(name for name in set(names) & exports(ours.path) if name.startswith("llama_"))
        source = CALLER.replace("CALLS", "".join(f'call("{name}", {name});' for name in names))
        program = tmp_path / "caller"
        flags = ["-std=c++17", *STRICT, "-Wno-deprecated-declarations", f"-I{ROOT}/include"]
        libraries = [ours.path, f"-Wl,-rpath,{UPSTREAM_BIN}"]
        run("c++", *flags, "-o", program, "-xc++", "-", "-xnone", *libraries, input=source)
        lines = [line.split("\t") for line in ours.tool(program, *model).stdout.splitlines()]
        assert [name for name, _, _ in lines] == names
        return {name: (result, error) for name, result, error in lines}

    return call_each


def test_listed_symbols_are_exports_and_listed_once(ours):
    demangled = run("c++filt", input="\n".join(exports(ours.path))).stdout.splitlines()
    exported = {re.match(r"\w+", name)[0] for name in demangled}
    assert sorted([*UNSUPPORTED, *NO_EFFECT]) == sorted(exported & {*UNSUPPORTED, *NO_EFFECT})


def test_unsupported_functions_answer_as_listed(call, real_model):
    answers = call(UNSUPPORTED, real_model("smollm2-q8_0.gguf"))
    found = {name: (result, bool(error)) for name, (result, error) in answers.items()}
    assert found == {name: UNSUPPORTED[name] for name in answers}


def test_functions_without_effect_change_nothing_and_report_nothing(call, real_model):
    assert set(call(NO_EFFECT, real_model("smollm2-q8_0.gguf")).values()) == {("nothing", "")}


def test_every_function_bears_null_and_every_unsupported_one_is_listed(call, ours):
    errors = {name: error for name, (_, error) in call(exports(ours.path)).items()}
    assert {name: error for name, error in errors.items() if "internal error" in error} == {}
    assert {name for name, error in errors.items() if re.search("unsupported|not supported", error)} <= set(UNSUPPORTED)


def test_every_setting_is_listed():
    source = "".join(path.read_text() for folder in ("src", "crates") for path in (ROOT / folder).rglob("*.rs"))
    assert set(re.findall(r'"(LLAMA_RS_\w+)"', source)) == {row[0].strip("`") for row in rows("Settings")[2:]}

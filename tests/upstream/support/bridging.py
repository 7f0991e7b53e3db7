"""Building our library for another release's header, and the harness against that header."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from support import ROOT, STRICT, Library, run

# Its parameters lie all over the struct, so a field in the wrong place changes the logits.
SCRIPT = [
    "context n_ctx=512 n_batch=64 n_ubatch=4 n_seq_max=2 rope_freq_base=5000 type_k=8 type_v=8 no_perf=0",
    "decode 1 2 3! 4 5 6!",
    "decode 7",
    "logits -1",
]
# What a vendor might do to the header of 1.0.
FORK = [
    (r"uint32_t n_ubatch;", r"double vendor_ratio; \g<0> int32_t vendor_slots;"),
    (r"int32_t n_gpu_layers;", r"void * vendor_arena; \g<0> unsigned vendor_bit : 1;"),
    (r"llama_pos +\* +pos;", r"\g<0> float * vendor_weights;"),
    (
        r"LLAMA_ROPE_SCALING_TYPE_LINEAR += 1,",
        "LLAMA_ROPE_SCALING_TYPE_VENDOR = 1, LLAMA_ROPE_SCALING_TYPE_LINEAR = 7,",
    ),
    (r"LLAMA_API void llama_backend_free\(void\);", r"\g<0> LLAMA_API int32_t llama_vendor_pin(int32_t core);"),
]


@dataclass
class Build:
    folder: Path
    log: str
    succeeded: bool

    @property
    def library(self):
        assert self.succeeded, self.log
        return (self.folder / "lib/libllama.so").resolve()

    def swap(self, *arguments, **options):
        return run(self.folder / "bin/llama-rs-swap", *arguments, **options)

    def preloaded(self, harness=None):
        return Library(self.library, harness, preloaded=True)


def build(folder, headers, *options):
    """Runs CMake as a user would. `options` must make it reuse the build of ours that is under test."""
    configure = ["-S", ROOT, "-B", folder, "-GNinja", f"-DCMAKE_C_FLAGS={' '.join(STRICT)}"]
    done = run("cmake", *configure, f"-DLLAMA_ABI_HEADERS={headers}", *options, check=False)
    if done.returncode == 0:
        done = run("cmake", "--build", folder, check=False)
    return Build(folder, done.stdout + done.stderr, done.returncode == 0)


def fork(headers, folder, *edits):
    """Copies a release's headers, and replaces the one occurrence in llama.h of each pattern."""
    shutil.copytree(headers, folder)
    if (ggml := headers.parent / "ggml/include").exists():
        shutil.copytree(ggml, folder, dirs_exist_ok=True)
    text = (folder / "llama.h").read_text()
    for pattern, replacement in edits:
        text, count = re.subn(pattern, replacement, text)
        assert count == 1, pattern
    (folder / "llama.h").write_text(text)
    return folder


def _params_source(header):
    """The harness's params.c, for the numeric fields that this header has."""
    code = re.sub(r"//.*", "", header)
    structs = iter(["llama_model_params", "llama_context_params"])

    def setters(_):
        body = re.search(rf"struct {next(structs)} \{{(.*?)\}};", code, re.S)[1]
        names = re.findall(r"(?:int\w*|size_t|bool|float|double|enum \w+) +(\w+);", body)
        return "".join(f"SET_FIELD({name})\n" for name in names)

    return re.sub(r"(?m)(^ +SET_FIELD\(\w+\)\n)+", setters, (ROOT / "tests/harness/params.c").read_text())


def compile_harness(program, headers, library, *sources, compiler="cc"):
    """Those commands of the comparison harness that every release can run, and the ones in `sources`."""
    header = (headers / "llama.h").read_text()
    params = program.with_suffix(".c")
    params.write_text(_params_source(header))
    newer = {"llama_model_n_embd_out": "llama_model_n_embd(model)", "llama_model_n_cls_out": "1"}
    run(
        compiler,
        "-std=gnu11",
        *STRICT,
        *(f"-D{name}(model)={older}" for name, older in newer.items() if name not in header),
        *("-isystem", headers, "-isystem", headers.parent / "ggml/include", "-I", ROOT / "tests/harness"),
        *(ROOT / "tests/harness/main.c", ROOT / "tests/harness/core.c", params, *sources),
        *("-o", program, library, f"-Wl,-rpath,{library.parent}", "-ldl", "-lm"),
    )
    return program


def linked(built, headers):
    """The harness, compiled against `headers` and linked against the library that was built for them."""
    return Library(built.library, compile_harness(built.folder / "harness", headers, built.library), preloaded=False)


def logits_of(library, model, script=SCRIPT):
    """The bytes of the logits that a script ends with."""
    loaded, created, *statuses, logits = library.script(("model", model), *script)
    assert (loaded, created, set(statuses)) == (1, 1, {0}), library.log
    return logits.tobytes()

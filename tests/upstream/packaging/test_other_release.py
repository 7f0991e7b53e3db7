"""The library under a program of another release: it ends with a message, and never under a program that fits."""

import shutil
import sys

import pytest
from support import ROOT, STRICT, UPSTREAM_BIN, UPSTREAM_SOURCE, run
from support.bridging import fork

STOCK = (UPSTREAM_BIN / "libllama.so").resolve()
LONGER = (r"uint32_t n_ubatch;", r"\g<0> double vendor_ratio;")
SHORTER = (r"int32_t +main_gpu;\s+(//[^\n]*\s+)*const float \* tensor_split;", "")
SWAPPED = (r"(uint32_t n_batch;)(.*\n\s+)(uint32_t n_ubatch;)", r"\3\2\1")
WIDER_BATCH = (r"llama_pos +\* +pos;", r"\g<0> float * vendor_weights;")


@pytest.fixture
def install(tmp_path):
    """Makes a stand-in for a release, with these edits to the header, and gives its program and its library."""

    def make(soname, *edits, library=(), program=("-Wl,-rpath,$ORIGIN/../lib",)):
        headers = fork(UPSTREAM_SOURCE / "include", tmp_path / "include", *edits)
        cc = ["cc", *STRICT, "-Wno-deprecated-declarations", "-isystem", headers, ROOT / "tests/programs/release.c"]
        for name in ("bin", "lib"):
            (tmp_path / name).mkdir()
        stock, tool = tmp_path / "lib" / soname, tmp_path / "bin/tool"
        run(*cc, "-DLIBRARY", "-shared", "-fPIC", f"-Wl,-soname,{soname}", "-o", stock, *library)
        run(*cc, "-o", tool, stock, *program)
        return tool, stock

    return make


def assert_refused(done, cause):
    assert (done.returncode, done.stdout) == (127, ""), done.stderr
    assert [words for words in ("release", "differs", "LLAMA_ABI_HEADERS", cause) if words not in done.stderr] == []


@pytest.mark.parametrize(
    "soname, edit, cause",
    [
        ("libllama.so.0", SHORTER, "for libllama.so.0, not libllama.so.1"),
        ("libllama.so.2", LONGER, "for libllama.so.2, not libllama.so.1"),
        ("libllama.so", SHORTER, "llama_model_default_params() returns"),
        ("libllama.so.1", SHORTER, "llama_model_default_params() returns"),
        ("libllama.so.1", LONGER, "llama_context_default_params() returns"),
        ("libllama.so.1", SWAPPED, "llama_context_default_params() returns another value at byte 5"),
        ("libllama.so.1", WIDER_BATCH, "llama_batch_get_one() returns 64 bytes, not 56"),
    ],
)
def test_preloading_under_another_release_is_refused(ours, install, soname, edit, cause):
    program, _ = install(soname, edit)
    assert_refused(run(program, env=ours.env, check=False), cause)


@pytest.mark.parametrize("flags", [["-Wl,-z,now"], ["-fno-plt"], ["-no-pie"]])
def test_however_the_program_was_linked(ours, install, flags):
    program, stock = install("libllama.so.1", LONGER, program=flags)
    assert_refused(run(program, env=ours.env | {"LD_LIBRARY_PATH": stock.parent}, check=False), "bytes, not")


@pytest.mark.parametrize(
    "soname, flags, cause",
    [
        ("libllama.so", [], "for libllama.so, not libllama.so.1"),
        ("libllama.so.0", [], "for libllama.so.0, not libllama.so.1"),
        ("libllama.so.1", ["-DVENDOR"], "needs llama_vendor_pin"),
    ],
)
def test_our_file_copied_over_another_releases_is_refused(ours, install, soname, flags, cause):
    program, stock = install(soname, SHORTER, library=flags, program=[*flags, "-Wl,-z,lazy,-rpath,$ORIGIN/../lib"])
    shutil.copy(ours.path, stock)
    assert_refused(run(program, check=False), cause)


def test_a_library_that_is_opened_by_its_path_is_refused_when_it_calls_ours(ours, install):
    _, stock = install("libllama.so", SHORTER)
    script = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).llama_n_batch(None))"
    assert_refused(run(sys.executable, "-Sc", script, stock, env=ours.env, check=False), "LLAMA_CPP_LIB_PATH")


@pytest.mark.parametrize("soname", ["libllama.so.1", "libllama.so"])
def test_the_right_release_runs_and_gets_no_second_library(ours, install, soname):
    program, stock = install(soname, program=[f"-Wl,-rpath,$ORIGIN/../lib:{UPSTREAM_BIN}"])
    stock.write_bytes(STOCK.read_bytes().replace(b"libllama.so.1\0", soname.encode().ljust(14, b"\0")))
    done = run(program, env=ours.env)
    assert (done.stderr, str(ours.path) in done.stdout) == ("", True)
    assert ("libggml" in done.stdout) == (soname == "libllama.so")


def test_a_process_may_keep_another_release_beside_ours(ours, install):
    _, stock = install("libllama.so.0", SHORTER)
    script = "import ctypes, sys; a, b = map(ctypes.CDLL, sys.argv[1:]); b.llama_backend_init()"
    assert run(sys.executable, "-Sc", script + "; print(a.llama_n_batch(None))", stock, ours.path).stdout == "2048\n"


def test_the_check_can_be_turned_off(ours, install):
    program, _ = install("libllama.so.1", SWAPPED)
    assert str(ours.path) in run(program, env=ours.env | {"LLAMA_RS_CHECK_RELEASE": 0}).stdout

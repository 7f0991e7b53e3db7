"""Running aarch64 programs under qemu, on our libllama or on upstream's. scripts/aarch64 sets up the environment."""

import hashlib
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
UPSTREAM = Path(os.environ["LLAMA_RS_CACHE"]) / "upstream"
UPSTREAM_BUILD = UPSTREAM / "aarch64"
OUR_LIBRARY = Path(os.environ["LLAMA_RS_AARCH64_LIBRARY"])


def emulator(core: str, *, ours: bool) -> list[str]:
    """The command that runs a program which was linked against upstream. With `ours`, only libllama is another file."""
    # A core without a build of its own gets the one in bin, which is for Cortex-A53.
    folders = [*([OUR_LIBRARY.parent] if ours else []), UPSTREAM_BUILD / core, UPSTREAM_BUILD / "bin"]
    return [os.environ["LLAMA_RS_QEMU"], "-cpu", core, "-E", f"LD_LIBRARY_PATH={':'.join(map(str, folders))}"]


def digest(parts: Iterable[bytes]) -> str:
    """A short name for cached work that depends on `parts`."""
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]


def compile_once(name: str, compiler: str, sources: Iterable[Path], *options: str) -> Path:
    """Compiles C files into the cache, unless the same files were compiled before."""
    files = sorted(sources)
    output = UPSTREAM_BUILD / f"{name}-{digest(file.read_bytes() for file in files)}"
    if not output.exists():
        unfinished = output.with_suffix(f".{os.getpid()}")
        c_files = [file for file in files if file.suffix == ".c"]
        subprocess.run([compiler, "-Wall", "-Wextra", "-Werror", *c_files, "-o", unfinished, *options], check=True)
        unfinished.replace(output)
    return output


def harness() -> Path:
    """The harness of the comparison tests, cross-compiled against upstream's header and library."""
    source, libraries = UPSTREAM / "src/vendor/llama.cpp", UPSTREAM_BUILD / "bin"
    return compile_once(
        "harness",
        "aarch64-linux-gnu-gcc",
        (ROOT / "tests/harness").glob("*.[ch]"),
        *(f"-I{source}/include", f"-I{source}/ggml/include", f"-L{libraries}", f"-Wl,-rpath-link,{libraries}"),
        *("-std=gnu11", "-Wl,-z,lazy,--no-as-needed", "-lllama", "-lggml", "-lggml-base", "-ldl", "-lm"),
    )

"""Running a one-layer model under qemu, and what ran."""

import math
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import emulation
from random_models import Shape, random_tensors, write_model

SHAPE = Shape("qwen2", layers=1, width=1536, feed_forward=2048, heads=12, kv_heads=2, head_size=128, vocab_size=128)
GROUPS = sum(math.prod(dims) for name, dims in SHAPE.tensors() if len(dims) == 2 and "token_embd" not in name) / 32
PROMPT = 32
PLUGIN = Path(__file__).with_name("plugin.c")
FOLDER = emulation.UPSTREAM_BUILD / f"counts-{emulation.digest(p.read_bytes() for p in (PLUGIN, Path(__file__)))}"

# Each command, the answer it must give, and the name of its counts if they are kept. The other decodes do the work
# that happens only once. Every prompt token asks for logits, or most of the only layer would be skipped.
STEPS = [
    ("context n_ctx=256 n_threads=1 n_threads_batch=1", "[1]", None),
    ("decode 1! 2!", "[0]", None),
    ("decode " + " ".join(f"{token}!" for token in range(PROMPT)), "[0]", "prompt"),
    ("decode 3", "[0]", None),
    ("decode 4", "[0]", "generation"),
]
TOKENS = {"prompt": PROMPT, "generation": 1}


@dataclass(frozen=True)
class Block:
    """Instructions that run one after another."""

    runs: int
    likeliest_next: int
    words: tuple[int, ...]

    @property
    def executed(self) -> int:
        return self.runs * len(self.words)


Profile = dict[int, Block]


def profiles(core: str, file_type: str, *, ours: bool) -> dict[str, Profile]:
    """What ran for the prompt and for a generated token. Upstream never changes, so it is run only once."""
    FOLDER.mkdir(exist_ok=True)
    kept = FOLDER / f"upstream-{core}-{file_type}.trace"
    if not ours and not kept.exists():
        _replace(kept, _run(core, file_type, ours=False).encode())
    text = _run(core, file_type, ours=True) if ours else kept.read_text()
    phases = text.split("end\n")[-len(STEPS) - 1 : -1]
    return {name: _parse(phase) for (_, _, name), phase in zip(STEPS, phases, strict=True) if name}


def _run(core: str, file_type: str, *, ours: bool) -> str:
    print(f"Counting {'ours' if ours else 'llama.cpp'}: {core}, {file_type}", file=sys.stderr)
    plugin = emulation.compile_once("plugin", "cc", [PLUGIN], "-O2", "-shared", "-fPIC")
    commands = ["library", f"model {quote(str(_model(file_type)))}", *(command for command, _, _ in STEPS)]
    with tempfile.NamedTemporaryFile("r") as trace:
        emulator = [*emulation.emulator(core, ours=ours), "-plugin", f"{plugin},out={trace.name}"]
        command = [*emulator, str(emulation.harness())]
        done = subprocess.run(command, input="\n".join([*commands, ""]), capture_output=True, text=True)
        library, *answers = done.stdout.splitlines() or [""]
        if done.returncode or answers != ["[1]", *(answer for _, answer, _ in STEPS)]:
            sys.exit(f"The model did not run (status {done.returncode}, answers {answers}):\n{done.stderr[-3000:]}")
        if (str(emulation.UPSTREAM_BUILD) in library) == ours:
            sys.exit(f"The wrong library answered: {library}")
        return trace.read()


def _model(file_type: str) -> Path:
    path = FOLDER / f"{file_type}.gguf"
    if not path.exists():
        with tempfile.TemporaryDirectory() as folder:
            wide, narrow = Path(folder, "wide.gguf"), Path(folder, "narrow.gguf")
            write_model(wide, SHAPE, random_tensors(SHAPE))
            quantizer = emulation.UPSTREAM / "build/bin/llama-quantize"
            subprocess.run([quantizer, wide, narrow, file_type, "1"], check=True, capture_output=True)
            _replace(path, narrow.read_bytes())
    return path


def _replace(path: Path, content: bytes) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    Path(file.name).replace(path)


def _parse(phase: str) -> Profile:
    profile = {}
    for line in phase.splitlines():
        name, runs, first, first_times, second, second_times, *words = (int(word, 16) for word in line.split())
        profile[name] = Block(runs, first if first_times >= second_times else second, tuple(words))
    return profile

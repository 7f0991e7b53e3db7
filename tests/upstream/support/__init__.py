"""Running programs on upstream's libllama or on ours. The fixtures in conftest.py hand these objects out."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import numpy as np

ROOT = Path(__file__).resolve().parents[3]
CACHE = Path(
    os.environ.get("LLAMA_RS_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "libllama-rs"
)
UPSTREAM_PYTHON = CACHE / "upstream/src"
UPSTREAM_SOURCE = UPSTREAM_PYTHON / "vendor/llama.cpp"
UPSTREAM_INCLUDES = [f"-I{UPSTREAM_SOURCE}/include", f"-I{UPSTREAM_SOURCE}/ggml/include"]
UPSTREAM_BIN = CACHE / "upstream/build/bin"
STRICT = ["-Wall", "-Wextra", "-Werror"]
TIMEOUT = 1200  # Only ends a hang.


def run(*command, check=True, env=None, input="", **options):
    """Runs a command and returns its CompletedProcess. `env` adds to the environment."""
    done = subprocess.run(
        [str(word) for word in command],
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        input=input,
        capture_output=True,
        errors="replace",
        timeout=TIMEOUT,
        **options,
    )
    if check:
        assert done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}"
    return done


def cmake_build(source, folder, *options):
    flags = [f"-DCMAKE_{language}_FLAGS={' '.join(STRICT)}" for language in ("C", "CXX")]
    run("cmake", "-S", source, "-B", folder, *flags, *options)
    run("cmake", "--build", folder)


def _encode(argument):
    """A list stands for its items, a dict for FIELD=VALUE arguments, with one for each item of a list."""
    if isinstance(argument, dict):
        return " ".join(f"{name}={item}" for name, value in argument.items() for item in _encode(value).split())
    if isinstance(argument, list | tuple | range | np.ndarray):
        return " ".join(map(_encode, argument))
    if isinstance(argument, bool):
        argument = int(argument)
    return quote(argument if isinstance(argument, bytes) else str(argument), safe="/@,!=:+") or "%"


def _decode(line):
    values = json.loads(line, object_hook=lambda value: np.frombuffer(bytes.fromhex(value["f32"]), np.float32))
    return values[0] if len(values) == 1 else values


@dataclass
class Library:
    """One of the two libraries. Programs are linked against upstream's; ours takes its place by LD_PRELOAD."""

    path: Path
    harness: Path
    preloaded: bool
    log: str = ""  # What the latest script wrote to stderr.
    tool_preload: Path | None = None
    device_env: dict = field(default_factory=dict)  # What gives its programs GPUs.

    @property
    def env(self):
        return self.device_env | ({"LD_PRELOAD": str(self.path)} if self.preloaded else {})

    def script(self, *commands, env=None):
        """Runs harness commands in one new process and returns an answer for each.

        A command is a line of text, or a tuple of its name and arguments, which are then escaped. An answer is the
        command's one value, or a list if it gave none or several.
        """
        lines = [command if isinstance(command, str) else _encode(command) for command in commands]
        done = run(self.harness, input="\n".join(["library", *lines, ""]), env=self.env | (env or {}), check=False)
        self.log = done.stderr
        # ggml's abort prints a backtrace among the answers.
        finished = sum(line.startswith("[") for line in done.stdout.splitlines())
        where = ["start", *lines, "exit"][min(finished, len(lines) + 1)][:200]
        assert done.returncode == 0, f"{self.path} gave {done.returncode} at `{where}`:\n{done.stderr[-3000:]}"
        answered_by, *answers = map(_decode, done.stdout.splitlines())
        assert Path(answered_by).samefile(self.path)
        return answers

    def assert_answers(self, program):
        """Checks that the dynamic loader gives `program` this library and no other libllama."""
        loaded = run(program, env=self.env | {"LD_TRACE_LOADED_OBJECTS": "1"}).stdout.split()
        files = {Path(word).resolve() for word in loaded if word.startswith("/") and "/libllama.so" in word}
        assert files == {self.path.resolve()}

    def tool(self, name, *arguments, env=None, **options):
        """Runs one of upstream's stock programs, or the program at a path, on this library. Options as for `run`."""
        program = UPSTREAM_BIN / name
        self.assert_answers(program)
        preload = {"LD_PRELOAD": self.tool_preload} if self.tool_preload else {}
        return run(program, *arguments, env=preload | self.env | (env or {}), **options)

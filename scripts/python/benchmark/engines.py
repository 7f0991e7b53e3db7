"""Running stock programs and the comparison harness on each library."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .models import Model
from .places import ROOT, UPSTREAM_BIN, UPSTREAM_SOURCE


class BenchmarkError(Exception):
    """A run that gave no figure."""


def run(*command: object, env: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    done = subprocess.run(words, env=env, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if done.returncode != 0:
        raise BenchmarkError(f"{' '.join(words)} gave status {done.returncode}:\n{done.stderr[-2000:]}")
    return done


def build_harness(folder: Path) -> Path:
    program = folder / "harness"
    includes = [f"-I{UPSTREAM_SOURCE}/include", f"-I{UPSTREAM_SOURCE}/ggml/include"]
    libraries = [f"-L{UPSTREAM_BIN}", f"-Wl,-rpath,{UPSTREAM_BIN}", "-lllama", "-lggml", "-lggml-base", "-ldl", "-lm"]
    sources = sorted((ROOT / "tests/harness").glob("*.c"))
    run("cc", "-std=gnu11", "-O2", "-Wl,-z,lazy,--no-as-needed", *includes, *sources, "-o", program, *libraries)
    return program


class Harness:
    """A running harness process."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def ask(self, *words: object) -> Any:
        """Runs one command and returns its first value."""
        assert self._process.stdin and self._process.stdout
        print(*(quote(str(word), safe="/=") for word in words), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise BenchmarkError(f"the harness ended at '{words[0]}'")
        return json.loads(line)[0]

    def expect(self, answer: int, *words: object) -> None:
        if self.ask(*words) != answer:
            raise BenchmarkError(f"the harness failed at '{' '.join(map(str, words))}'")

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
        user_ticks, system_ticks = int(fields[11]), int(fields[12])
        return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Engine:
    name: str
    llama_bench: Path = UPSTREAM_BIN / "llama-bench"
    preload: Path | None = None
    options: tuple[str, ...] = ()
    more_env: dict[str, str] = field(default_factory=dict)

    @property
    def env(self) -> dict[str, str]:
        return dict(os.environ, LD_PRELOAD=str(self.preload or ""), **self.more_env)

    def bench(self, model: Model, threads: int, *options: object) -> list[list[float]]:
        """Runs llama-bench. Returns each of its tests' tokens a second, one figure for each repetition."""
        common = ["-m", model.path, "-t", threads, "-fa", 1, "-o", "json", *self.options]
        output = run(self.llama_bench, *common, *options, env=self.env).stdout
        # ik_llama.cpp prints notes between the tests, so the whole is not JSON.
        lists = (part.partition("]")[0] for part in output.split('"samples_ts": [')[1:])
        return [[float(sample) for sample in samples.split(",")] for samples in lists]

    def batched_bench(self, model: Model, threads: int, sequences: int) -> float:
        """Runs llama-batched-bench. Returns the tokens a second that all sequences generate together."""
        options = ["-m", model.path, "-t", threads, "-fa", "on", "-c", 256 * sequences, "--output-format", "jsonl"]
        sizes = ["-npp", 16, "-ntg", 16, "-npl", sequences]
        output = run(UPSTREAM_BIN / "llama-batched-bench", *options, *sizes, env=self.env).stdout
        return float(json.loads(output[output.index("{") : output.rindex("}") + 1])["speed_tg"])

    @contextmanager
    def harness(self, program: Path) -> Iterator[Harness]:
        pipe = subprocess.PIPE
        with (
            tempfile.TemporaryFile("w+", errors="replace") as log,
            subprocess.Popen(program, env=self.env, stdin=pipe, stdout=pipe, stderr=log, text=True) as process,
        ):
            try:
                yield Harness(process)
            except BenchmarkError as error:
                log.seek(0)
                raise BenchmarkError(f"{self.name}: {error}:\n{log.read()[-2000:]}") from None

    def check_preload(self, harness: Path) -> None:
        """The loader skips a library that it cannot preload, and upstream would be measured against itself."""
        with self.harness(harness) as process:
            answered = Path(process.ask("library"))
        if self.preload and not answered.samefile(self.preload):
            raise BenchmarkError(f"{answered} answered in place of {self.preload}")

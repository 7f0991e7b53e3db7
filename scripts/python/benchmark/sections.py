"""What is measured. Speeds drift from minute to minute, so the contenders take turns and medians are compared."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import TypeVar

from .engines import BenchmarkError, Engine, Harness, run
from .models import GROUPS, SMALL, Model
from .places import UPSTREAM_SOURCE, vocabulary_file
from .report import Speeds, Table, chart, figure

PROMPT, GENERATED, DEPTH, SEQUENCES = 256, 48, 3000, 23
SPEED_OPTIONS = ("-p", PROMPT, "-n", GENERATED, "-r", 1)
IDLE_SECONDS = 2

Contender = TypeVar("Contender")


@dataclass(frozen=True)
class Setup:
    ours: Engine
    upstream: Engine
    other_peers: Sequence[Engine]
    models: Sequence[Model]
    threads: int
    turns: int
    harness: Path
    output: Path
    measure_ceilings: bool
    backend: Path | None

    def in_turns(
        self, label: str, contenders: Sequence[Contender], measure: Callable[[Contender], Sequence[float]]
    ) -> list[list[float]]:
        """For each contender, the median of each figure that `measure` gives. Another one starts each turn."""
        samples: list[list[Sequence[float]]] = [[] for _ in contenders]
        for turn in range(self.turns):
            print(f"{label}: turn {turn + 1} of {self.turns}", file=sys.stderr)
            for step in range(len(contenders)):
                index = (turn + step) % len(contenders)
                samples[index].append(measure(contenders[index]))
        return [[median(figures) for figures in zip(*runs, strict=True)] for runs in samples]

    def compare(self, label: str, measure: Callable[[Engine], float], *, is_time: bool = False) -> list[str]:
        """A row for `against_upstream`."""
        [ours], [upstream] = self.in_turns(label, [self.ours, self.upstream], lambda engine: [measure(engine)])
        return comparison_row(label, ours, upstream, is_time=is_time)

    def against_upstream(self, title: str, rows: Sequence[Sequence[str]]) -> Table:
        return Table(title, ["", self.ours.name, self.upstream.name, "Speed-up"], rows)


def comparison_row(label: str, ours: float, upstream: float, *, is_time: bool = False) -> list[str]:
    return [label, figure(ours), figure(upstream), f"{upstream / ours if is_time else ours / upstream:.2f}x"]


def _prompt_and_generation(model: Model, threads: int, engine: Engine) -> list[float]:
    [prompt], [generation] = engine.bench(model, threads, *SPEED_OPTIONS)
    return [prompt, generation]


def _ceilings(setup: Setup) -> dict[str, float]:
    """What the machine does at best, by the names that the benchmark prints. Not every CPU has each."""
    if not setup.measure_ceilings:
        return {}
    print("Measuring the ceilings", file=sys.stderr)
    lines = run("cargo", "bench", "--quiet", "--bench", "ceilings", "--", setup.threads).stdout.splitlines()
    return {name: float(value) for name, value in map(str.split, lines)}


def _speed_table(title: str, names: Sequence[str], speeds: Speeds, ceiling: str, shares: Sequence[str]) -> Table:
    """Each model's first speed is ours."""
    rows, ratios = [], []
    for (model, engines), share in zip(speeds.items(), shares, strict=True):
        ours, *peers = engines.values()
        ratios.append((ours / peers[0], ours / max(peers)))
        figures = (figure(engines[name]) if name in engines else "fails" for name in names)
        rows.append([model, *figures, *(f"{ratio:.2f}x" for ratio in ratios[-1]), share])
    means = (f"**{geometric_mean(column):.2f}x**" for column in zip(*ratios, strict=True))
    rows.append(["Geometric mean", *[""] * len(names), *means, ""])
    return Table(title, ["Model", *names, "Against upstream", "Against the fastest peer", ceiling], rows)


def _runs(peer: Engine, model: Model, threads: int) -> bool:
    try:
        peer.bench(model, threads, "-p", 0, "-n", 1, "-r", 1)
    except BenchmarkError as error:
        print(f"{peer.name} is left out for {model.title}: {error}", file=sys.stderr)
        return False
    return True


def _medians(setup: Setup, model: Model) -> dict[str, list[float]]:
    """Each engine's speed on the prompt and in generation."""
    engines = [setup.ours, setup.upstream, *(peer for peer in setup.other_peers if _runs(peer, model, setup.threads))]
    medians = setup.in_turns(model.title, engines, partial(_prompt_and_generation, model, setup.threads))
    return {engine.name: figures for engine, figures in zip(engines, medians, strict=True)}


def speed(setup: Setup) -> Iterator[Table]:
    names = [engine.name for engine in (setup.ours, setup.upstream, *setup.other_peers)]
    ceilings = _ceilings(setup)
    medians = {model.title: _medians(setup, model) for model in setup.models}
    kinds = [
        (f"Prompt of {PROMPT}, tokens/s", Model.multiply_adds_per_prompt_token, "int8_gmacs", "G int8 multiply-adds/s"),
        (f"Generating {GENERATED}, tokens/s", Model.bytes_read_per_token, "bandwidth_gb_s", "GB/s"),
    ]
    panels = {}
    for kind, (title, work, ceiling_name, unit) in enumerate(kinds):
        panels[title] = panel = {
            model: {engine: figures[kind] for engine, figures in results.items()} for model, results in medians.items()
        }
        for group, members in GROUPS.items():
            if not (models := [model for model in members if model.title in panel]):
                continue
            rates = [panel[model.title][setup.ours.name] * work(model) / 1e9 for model in models]
            if ceiling := ceilings.get(ceiling_name):
                column, shares = f"Share of {figure(ceiling)} {unit}", [f"{r / ceiling:.0%}" for r in rates]
            else:
                column, shares = unit, [figure(rate) for rate in rates]
            speeds = {model.title: panel[model.title] for model in models}
            yield _speed_table(f"{title}: {group}", names, speeds, column, shares)
    (setup.output / "speed.svg").write_text(chart(panels))


def depth(setup: Setup) -> Iterator[Table]:
    rows = []
    for cache in ("f16", "q8_0"):
        # Filling the cache takes upstream a minute or two, so each engine does it once and repeats only generation.
        print(f"Depth {DEPTH}, {cache} cache", file=sys.stderr)
        options = ["-d", DEPTH, "-p", 0, "-n", 32, "-r", setup.turns, "-ctk", cache, "-ctv", cache]
        upstream, ours = (median(e.bench(SMALL, setup.threads, *options)[0]) for e in (setup.upstream, setup.ours))
        rows.append(comparison_row(f"{cache} cache", ours, upstream))
    yield setup.against_upstream(f"Generating at depth {DEPTH} on {SMALL.title}, tokens/s", rows)


def sequences(setup: Setup) -> Iterator[Table]:
    row = setup.compare(f"{SEQUENCES} sequences", lambda engine: engine.batched_bench(SMALL, setup.threads, SEQUENCES))
    yield setup.against_upstream(f"Generating in parallel on {SMALL.title}, tokens/s in all", [row])


def text(setup: Setup) -> Iterator[Table]:
    def microseconds(command: Sequence[object], engine: Engine) -> float:
        with engine.harness(setup.harness) as harness:
            harness.expect(1, "model", vocabulary_file("qwen2"), "vocab_only=1")
            return float(harness.ask(*command))

    commands: dict[str, Sequence[object]] = {
        "Tokenizing a KiB": ["time_tokenize", UPSTREAM_SOURCE / "tools/server/README.md"],
        "Masking with a JSON grammar": ["time_json_grammar", UPSTREAM_SOURCE / "grammars/json.gbnf"],
        "The default sampler chain": ["time_default_chain"],
    }
    rows = [setup.compare(label, partial(microseconds, command), is_time=True) for label, command in commands.items()]
    yield setup.against_upstream("Text on a vocabulary of 151,936 tokens, µs", rows)


def _first_token(harness: Harness, model: Model, threads: int) -> None:
    harness.expect(1, "model", model.path)
    harness.expect(1, "context", "n_ctx=4096", f"n_threads={threads}", f"n_threads_batch={threads}")
    harness.expect(0, "decode", *range(100, 108))


def load(setup: Setup) -> Iterator[Table]:
    def milliseconds(model: Model, engine: Engine) -> float:
        start = time.perf_counter()
        with engine.harness(setup.harness) as harness:
            _first_token(harness, model, setup.threads)
            return 1000 * (time.perf_counter() - start)

    rows = [setup.compare(model.title, partial(milliseconds, model), is_time=True) for model in setup.models]
    yield setup.against_upstream("Loading a file that the system has cached and decoding 8 tokens, ms", rows)


def idle(setup: Setup) -> Iterator[Table]:
    shares = []
    for engine in (setup.ours, setup.upstream):
        with engine.harness(setup.harness) as harness:
            _first_token(harness, SMALL, setup.threads)
            before = harness.cpu_seconds()
            time.sleep(IDLE_SECONDS)
            shares.append(f"{(harness.cpu_seconds() - before) / IDLE_SECONDS:.1%}")
    label = f"The {IDLE_SECONDS} s after a decode"
    yield Table("An idle context, share of one core", ["", setup.ours.name, setup.upstream.name], [[label, *shares]])


SECTIONS: dict[str, Callable[[Setup], Iterator[Table]]] = {
    section.__name__: section for section in (speed, depth, sequences, text, load, idle)
}

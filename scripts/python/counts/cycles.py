"""Finding the loops of a profile, and asking llvm-mca how long they take."""

import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .trace import Profile

# Colder code is taken to run at the average pace of the rest.
COVERAGE = 0.97
ITERATIONS = 10
TARGET = "-mattr=+v8.2a,+dotprod,+fullfp16,+lse,+rcpc"


@dataclass(frozen=True)
class Loop:
    """A path that ran many times. Cycles are for one pass, with all data in the first cache."""

    listing: list[str]
    executed: int
    mca_cycles: float

    @property
    def cycles(self) -> float:
        """llvm-mca's figure, corrected where its models of these two cores are known to be too quick.

        The cores load 64 bits a cycle, where the models load 128, and start no NEON arithmetic during a 128-bit
        load. They also start only one 128-bit NEON operation a cycle, or two of 64 bits.
        """
        wide_loads = sum(map(_wide_registers_loaded, self.listing))
        arithmetic = sum(map(_neon_cycles, self.listing))
        return max(self.mca_cycles + wide_loads, arithmetic + 2 * wide_loads)


def hot_loops(profile: Profile, core: str) -> list[Loop]:
    """The loops that make up nearly all of a profile, the hottest first."""
    paths = sorted(_hot_paths(profile), key=lambda path: -sum(profile[name].executed for name in path))
    words = [[word for name in path for word in profile[name].words] for path in paths]
    lines = iter(_disassemble([word for path in words for word in path]))
    listings = [[next(lines) for _ in path] for path in words]
    return [
        Loop(listing, sum(profile[name].executed for name in path), cycles)
        for path, listing, cycles in zip(paths, listings, _simulate(listings, core), strict=True)
    ]


def cycles_per_instruction(loops: Sequence[Loop]) -> float:
    cycles = sum(loop.executed / len(loop.listing) * loop.cycles for loop in loops)
    return cycles / sum(loop.executed for loop in loops)


def _hot_paths(profile: Profile) -> Iterator[list[int]]:
    """Follows the likeliest branches from the hottest block until they close a loop or leave it, and so on."""
    left = dict(sorted(profile.items(), key=lambda item: -item[1].executed))
    wanted = COVERAGE * sum(block.executed for block in profile.values())
    while wanted > 0:
        name, hottest = next(iter(left.items()))
        path: list[int] = []
        while name in left and name not in path and hottest.runs / 3 < left[name].runs < hottest.runs * 3:
            path.append(name)
            name = left[name].likeliest_next
        if name in path:
            path = path[path.index(name) :]
        wanted -= sum(left.pop(name).executed for name in path)
        yield path


def _tool(*command: str, lines: Sequence[str]) -> str:
    done = subprocess.run(command, input="\n".join([*lines, ""]), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def _disassemble(words: Sequence[int]) -> list[str]:
    data = [" ".join(map(hex, word.to_bytes(4, "little"))) for word in words]
    text = _tool("llvm-mc-22", "--disassemble", "-triple=aarch64", TARGET, lines=data)
    lines = (" ".join(line.partition("//")[0].split()) for line in text.splitlines())
    listing = [line for line in lines if line and not line.startswith(".")]
    assert len(listing) == len(words), "an instruction could not be disassembled"
    return listing


def _simulate(listings: Sequence[Sequence[str]], core: str) -> list[float]:
    lines = []
    for listing in listings:
        # llvm-mca charges 100 cycles for a call, whose real work is in the profile anyway.
        body = ("nop" if line.startswith(("bl ", "blr ")) else line for line in listing)
        lines += ["// LLVM-MCA-BEGIN", *body, "// LLVM-MCA-END"]
    options = [f"-mcpu={core}", f"-iterations={ITERATIONS}", "-all-views=false", "-summary-view"]
    report = _tool("llvm-mca-22", "-mtriple=aarch64", *options, "-skip-unsupported-instructions=any", lines=lines)
    return [int(total) / ITERATIONS for total in re.findall(r"Total Cycles: +(\d+)", report)]


def _wide_registers_loaded(line: str) -> int:
    if re.match(r"ld(r|ur|p|np) ", line):
        return len(re.findall(r"\bq\d", line))
    is_whole = re.match(r"ld[1-4] ", line) is not None
    return len(re.findall(r"\.(?:16b|8h|4s|2d)", line)) if is_whole else 0


def _neon_cycles(line: str) -> float:
    if line.startswith(("ld", "st")):
        return 0
    if re.search(r"\.(16b|8h|4s|2d)", line):
        return 1
    return 0.5 if re.search(r"\.(8b|4h|2s)", line) else 0

"""Prints the tables, and fails if a goal is missed."""

import argparse
import sys
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import geometric_mean

from benchmark.report import Table, figure
from emulation import ROOT

from .boards import BOARDS, MODELS, generation_rates, prompt_rate
from .cycles import Loop, cycles_per_instruction, hot_loops
from .trace import GROUPS, TOKENS, profiles

# How many times fewer instructions than upstream we must need, as a geometric mean over the weight types.
GOALS = {"cortex-a53": {"prompt": 3.0, "generation": 1.8}, "cortex-a55": {"prompt": 1.8, "generation": 1.3}}
SIDES = ["llama.cpp", "ours"]
LISTINGS = ROOT / "target/aarch64/loops"


@dataclass(frozen=True)
class Measurement:
    """Instructions and cycles are for one token and 32 weights."""

    executed: int
    instructions: float
    loops: list[Loop]

    @property
    def cycles(self) -> float:
        return self.instructions * cycles_per_instruction(self.loops)


# By core, phase and weight type: upstream's measurement, then ours.
Results = dict[tuple[str, str, str], list[Measurement]]


def measure(cores: list[str], file_types: list[str]) -> Results:
    results: Results = {(core, phase, name): [] for core in cores for phase in TOKENS for name in file_types}
    for side, core, name in product(SIDES, cores, file_types):
        for phase, profile in profiles(core, name, ours=side == "ours").items():
            executed = sum(block.executed for block in profile.values())
            measurement = Measurement(executed, executed / TOKENS[phase] / GROUPS, hot_loops(profile, core))
            results[core, phase, name].append(measurement)
            write_listing(LISTINGS / f"{side}-{core}-{name}-{phase}.s", measurement)
    return results


def write_listing(path: Path, measurement: Measurement) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        for loop in measurement.loops:
            share, cycles = loop.executed / measurement.executed, f"{loop.mca_cycles:.0f} ({loop.cycles:.0f} corrected)"
            print(f"\n// {share:.1%} of all; {len(loop.listing)} instructions; cycles {cycles}", file=file)
            print(*loop.listing, sep="\n", file=file)


def counts_table(results: Results) -> Table:
    rows = []
    for key, (theirs, ours) in results.items():
        instructions = theirs.instructions, ours.instructions, theirs.instructions / ours.instructions
        rows.append([*key, *map(figure, (*instructions, theirs.cycles, ours.cycles, theirs.cycles / ours.cycles))])
    sides = [f"{what}: {side}" for what in ("Instructions", "Cycles") for side in (*SIDES, "ratio")]
    return Table("For one token and 32 weights; cycles are estimates", ["Core", "Work", "Type", *sides], rows)


def loops_table(results: Results) -> Table:
    def describe(measurement: Measurement) -> list[str]:
        loop = measurement.loops[0]
        sizes = f"{len(loop.listing)} / {loop.mca_cycles:.0f} / {loop.cycles:.0f}"
        return [sizes, f"{loop.executed / measurement.executed:.0%}"]

    rows = [[*key, *describe(theirs), *describe(ours)] for key, (theirs, ours) in results.items()]
    header = ["Core", "Work", "Type", "llama.cpp", "Share", "Ours", "Share"]
    return Table("The hottest loop: instructions / llvm-mca cycles / corrected cycles", header, rows)


def rates_table(results: Results) -> Table:
    rows = []
    for core, name in dict.fromkeys((core, name) for core, _, name in results):
        board, model = BOARDS[core], MODELS[name]
        if model.bytes_per_token < board.memory:
            prompts = [figure(prompt_rate(board, model, side.cycles)) for side in results[core, "prompt", name]]
            ranges = [generation_rates(board, model, side.cycles) for side in results[core, "generation", name]]
            rows.append([board.name, f"{model.name} {name}", *prompts, *(f"{a:.1f} to {b:.1f}" for a, b in ranges)])
    sides = [f"{what}: {side}" for what in ("Prompt", "Generation") for side in SIDES]
    return Table("Estimated tokens/s", ["Board", "Model", *sides], rows)


def goals_table(results: Results, cores: list[str]) -> tuple[Table, bool]:
    rows, all_met = [], True
    for core, phase in product(cores, TOKENS):
        goal = GOALS[core][phase]
        pairs = (results[core, phase, name] for name in MODELS)
        ratio = geometric_mean(theirs.instructions / ours.instructions for theirs, ours in pairs)
        rows.append([core, phase, figure(ratio), str(goal), "met" if ratio >= goal else "MISSED"])
        all_met &= ratio >= goal
    return Table("Times fewer instructions, geometric mean", ["Core", "Work", "Ratio", "Goal", "Result"], rows), all_met


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/aarch64 counts", epilog=f"The loops are listed in {LISTINGS}.")
    parser.add_argument("--core", action="append", choices=list(GOALS), help="only this core")
    parser.add_argument("--type", action="append", choices=list(MODELS), help="only this type, and no check of goals")
    arguments = parser.parse_args()
    cores = list(dict.fromkeys(arguments.core or GOALS))

    results = measure(cores, list(dict.fromkeys(arguments.type or MODELS)))
    for table in (counts_table, loops_table, rates_table):
        print(table(results).markdown())
    if not arguments.type:
        goals, all_met = goals_table(results, cores)
        print(goals.markdown())
        sys.exit(0 if all_met else "A goal was missed.")


main()

"""What cycle counts predict for two boards."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Board:
    name: str
    cycles_per_second: float  # Of all cores together.
    # Assumed sustained reading, from a cautious to a hopeful figure. The peaks are 16 and 7.5 GB/s.
    bandwidth: tuple[float, float]
    memory: float


@dataclass(frozen=True)
class Model:
    name: str
    layer_weights: float
    output_weights: float
    bytes_per_token: float


BOARDS = {
    "cortex-a53": Board("i.MX8MP", 4 * 1.8e9, (6e9, 9e9), 6e9),
    "cortex-a55": Board("i.MX93", 2 * 1.7e9, (4e9, 5e9), 2e9),
}
MODELS = {
    "Q4_0": Model("Qwen3-0.6B", 0.440e9, 0.156e9, 0.376e9),
    "Q4_K_M": Model("R1-Distill-Qwen-1.5B", 1.310e9, 0.233e9, 0.98e9),
    "IQ4_XS": Model("R1-Distill-Qwen-7B", 6.525e9, 0.545e9, 3.92e9),
}


def prompt_rate(board: Board, model: Model, cycles_per_group: float) -> float:
    return board.cycles_per_second / (model.layer_weights / 32 * cycles_per_group)


def generation_rates(board: Board, model: Model, cycles_per_group: float) -> tuple[float, float]:
    """The lowest and highest tokens a second.

    An in-order core may wait for memory and compute in turn, which gives the first. At best the two overlap.
    """
    computing = (model.layer_weights + model.output_weights) / 32 * cycles_per_group / board.cycles_per_second
    slow, fast = (model.bytes_per_token / bandwidth for bandwidth in board.bandwidth)
    return 1 / (computing + slow), 1 / max(computing, fast)

"""Drawing the weights that the generator describes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .shape import Shape

Array = NDArray[Any]


def random_tensors(shape: Shape, seed: int = 0, max_rows: int | None = None) -> dict[str, Array]:
    """Matrices are F16, but for those that the converter keeps in F32."""
    generator = np.random.default_rng(seed)
    tensors: dict[str, Array] = {}
    for tensor in shape.description():
        length, *outer = tensor["dims"]
        dims = (*(min(count, max_rows or count) for count in reversed(outer)), length)
        noise = generator.standard_normal(dims, np.float32)
        if "values" in tensor:
            values = np.resize(tensor["values"], dims)
        else:
            values = tensor["mean"] + tensor["deviation"] * noise
        tensors[tensor["name"]] = values.astype(np.float16 if tensor["narrow"] else np.float32)
    return tensors

"""What "as exact as upstream" means.

The truth is upstream's logits on the model widened to F32, with an f32 cache and no flash attention. Our error against
it may be at most twice upstream's own, plus a floor, both in one batch and token by token.
"""

from dataclasses import dataclass
from itertools import groupby

import numpy as np
from gguf import GGMLQuantizationType as Type

FLOOR = 1e-5
TRUTH_CONTEXT = {"type_k": Type.F32.value, "type_v": Type.F32.value, "flash_attn_type": 0}


def error(logits, truth):
    """The median over positions of the squared error, relative to the truth's squared size, with means taken out."""
    logits, truth = (rows - rows.mean(axis=1, keepdims=True, dtype=np.float64) for rows in (logits, truth))
    assert np.isfinite(logits).all()
    return np.median(((logits - truth) ** 2).sum(axis=1) / (truth**2).sum(axis=1))


def random_tokens(count=45, vocab_size=128):
    return np.random.default_rng(count).integers(vocab_size, size=count).tolist()


@dataclass
class Picture:
    """Embedding rows, which may stand among the tokens of an input."""

    rows: np.ndarray
    columns: int
    # With M-RoPE a picture takes as many positions as its longer side, else one for each row.
    positions: int
    causal: bool = True


def _batches(inputs, stepwise):
    """The commands that decode each batch, and its length. A picture is never split."""
    position = 0
    for is_picture, group in groupby(inputs, lambda item: isinstance(item, Picture)):
        items = list(group)
        for batch in ([item] for item in items) if stepwise or is_picture else [items]:
            if is_picture:
                [picture] = batch
                decode = ("decode_picture", position, picture.columns, picture.rows.ravel())
                yield [decode] if picture.causal else [("set_causal", 0), decode, ("set_causal", 1)], len(picture.rows)
                position += picture.positions
            else:
                yield [("decode", [f"{token}@{at}!" for at, token in enumerate(batch, position)])], len(batch)
                position += len(batch)


def read_logits(library, path, tokens, *, stepwise=False, load=None, context=None, setup=()):
    """The logits at every position. `setup` holds commands for the new context, each of which must answer 0."""
    steps = list(setup)
    for commands, length in _batches(tokens, stepwise):
        steps += [*commands, ("logits", range(length))]
    loaded, created, *answers = library.script(
        ("model", path, *([load] if load else [])), ("context", {"n_ctx": 1024} | (context or {})), *steps
    )
    answered = list(zip(steps, answers, strict=True))
    logits = [answer for step, answer in answered if step[0] == "logits"]
    statuses = {answer for step, answer in answered if step[0] not in ("logits", "set_causal")}
    assert (loaded, created, statuses) == (1, 1, {0}), library.log
    return np.vstack(logits)


class Reference:
    """The truth for one model and way of running it, and the errors that upstream's own allow us."""

    def __init__(self, upstream, path, widened, tokens, context=None, setup=()):
        self.path, self.tokens, self.context, self.setup = path, tokens, context or {}, setup
        self.truth = read_logits(upstream, widened, tokens, context=self.context | TRUTH_CONTEXT, setup=setup)
        self.limits = 2 * self.errors(upstream) + FLOOR

    def errors(self, library, path=None, load=None):
        """A library's error in one batch and token by token."""
        options = {"load": load, "context": self.context, "setup": self.setup}
        runs = (read_logits(library, path or self.path, self.tokens, stepwise=s, **options) for s in (False, True))
        return np.array([error(logits, self.truth) for logits in runs])

    def check(self, library, path=None, load=None):
        errors = self.errors(library, path, load)
        assert (errors <= self.limits).all(), f"errors {errors} exceed {self.limits} (batch, stepwise) with {load}"

    def assert_refuses(self, library, path):
        """Shows that passing proves something: a spoiled copy of the model fails."""
        found = error(read_logits(library, path, self.tokens, context=self.context, setup=self.setup), self.truth)
        assert found > self.limits.max(), f"{path.name} passes: error {found}, limits {self.limits}"

    def assert_tells_apart(self, other):
        """Shows that passing proves something: another reference's truth would fail here."""
        assert error(other.truth, self.truth) > 10 * self.limits.max()

"""What "as exact as upstream" means.

The truth is upstream's logits on the model widened to F32, with an f32 cache and no flash attention. Our error against
it may be at most twice upstream's own, plus a floor, both in one batch and token by token.
"""

import numpy as np
from gguf import GGMLQuantizationType as Type

FLOOR = 1e-5
TRUTH_CONTEXT = {"type_k": Type.F32.value, "type_v": Type.F32.value, "flash_attn_type": 0}


def error(logits, truth):
    """The median over positions of the squared error, relative to the truth's squared size, with means taken out."""
    logits, truth = (rows - rows.mean(axis=1, keepdims=True, dtype=np.float64) for rows in (logits, truth))
    assert np.isfinite(logits).all()
    return np.median(((logits - truth) ** 2).sum(axis=1) / (truth**2).sum(axis=1))


def read_logits(library, path, tokens, *, stepwise=False, load=None, context=None, setup=()):
    """The logits at every position. `setup` holds commands for the new context, each of which must answer 0."""
    if stepwise:
        steps = [command for token in tokens for command in (("decode", token), "logits -1")]
    else:
        steps = [("decode", [f"{token}!" for token in tokens]), ("logits", range(len(tokens)))]
    loaded, created, *answers = library.script(
        ("model", path, *([load] if load else [])), ("context", {"n_ctx": 1024} | (context or {})), *setup, *steps
    )
    statuses = answers[: len(setup)] + answers[len(setup) :: 2]
    assert (loaded, created, set(statuses)) == (1, 1, {0}), library.log
    return np.reshape(answers[len(setup) + 1 :: 2], (len(tokens), -1))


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

    def assert_tells_apart(self, other):
        """Shows that passing proves something: another reference's truth would fail here."""
        assert error(other.truth, self.truth) > 10 * self.limits.max()

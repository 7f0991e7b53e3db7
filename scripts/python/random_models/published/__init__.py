"""Small models with the head sizes, rope settings, routing and layer patterns of published ones.

Widths, depths, vocabularies and windows are cut down. A model has the published head counts unless `few_heads` made it
or its entry says otherwise.
"""

from . import deepseek, gemma, llama, mamba, others, qwen

PUBLISHED = llama.models() | deepseek.models() | qwen.models() | gemma.models() | mamba.models() | others.models()


def smallest(architecture: str) -> str | None:
    """The name of the architecture's smallest model, leaving aside those that are there for their depth."""
    names = (name for name, shape in PUBLISHED.items() if shape.architecture == architecture and shape.layers < 10)
    return min(names, key=lambda name: PUBLISHED[name].weight_count(), default=None)

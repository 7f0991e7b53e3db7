"""Comparing the two libraries' answers."""

import numpy as np


def assert_agree(both, commands, tolerance=1e-3):
    """Returns upstream's answers."""
    ours, theirs = both(*commands)
    for index, (found, expected) in enumerate(zip(ours, theirs, strict=True)):
        where = f"command {index} of {commands[max(0, index - 6) : index + 1]}"
        if isinstance(expected, np.ndarray):
            assert np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected), where
        else:
            assert found == expected, where
    return theirs


def assert_close(found, expected, tolerance=0.01):
    assert np.linalg.norm(np.subtract(found, expected)) <= tolerance * np.linalg.norm(expected)

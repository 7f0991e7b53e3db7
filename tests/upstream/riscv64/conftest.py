from itertools import count

import pytest
from support.emulated import library


@pytest.fixture
def emulated(tmp_path_factory):
    """Gives our library on a core, with C files preloaded and variables set."""
    folder, numbers = tmp_path_factory.mktemp("launchers"), count()
    return lambda core, *preloads, **env: library(folder / str(next(numbers)), core, *preloads, **env)

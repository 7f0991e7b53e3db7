"""The installed llama-rs-check."""

import re

import pytest
from support import run


def test_report(prefix):
    report = run(prefix / "bin/llama-rs-check", "-t", 1).stdout
    assert re.search(r"^\S+ +(passed|not offered by this CPU)$", report, re.MULTILINE)
    assert re.search(r"^Reading memory, all threads: [\d.]+ GB/s$", report, re.MULTILINE)
    rows = re.findall(r"^\| (\w+) +\|(?: +\d+\.\d \|)+$", report, re.MULTILINE)
    assert [row.upper() for row in rows] == ["Q4_0", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS", "F16", "F16", "Q8_0"]
    assert report.endswith("All checks passed.\n")


@pytest.mark.parametrize(
    "arguments", [["-t"], ["-t", "0"], ["-t", "2x"], ["-t", "4294967297"], ["model.gguf"]], ids=str
)
def test_bad_arguments(prefix, arguments):
    done = run(prefix / "bin/llama-rs-check", *arguments, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("usage:")

"""libggml-rs against the stock ggml."""

import gguf
import pytest
from support import UPSTREAM_SOURCE

VOCABULARY = UPSTREAM_SOURCE / "models/ggml-vocab-llama-spm.gguf"


@pytest.fixture
def ggml_rs(ours):
    """Runs a script with libggml-rs in front of the stock ggml."""
    preload = f"{ours.path}:{ours.path.with_name('libggml_rs.so')}"
    return lambda *commands: ours.script(*commands, env={"LD_PRELOAD": preload})


def test_types_and_devices(ggml_rs, upstream):
    script = [("ggml_type", int(kind)) for kind in gguf.GGMLQuantizationType] + ["ggml_devices"]
    *types, (devices, backends, *cpu) = upstream.script(*script)
    # The stock build also has the RPC back end, with no device.
    assert ggml_rs(*script) == [*types, [devices, backends - 1, *cpu]]


def test_metadata(ggml_rs, upstream, real_model, tmp_path):
    every_type = tmp_path / "every-type.gguf"
    writer = gguf.GGUFWriter(every_type, "none")
    writer.add_custom_alignment(256)
    for kind in gguf.GGUFValueType:
        if kind != gguf.GGUFValueType.ARRAY:
            value = {"STRING": "é %s", "BOOL": True}.get(kind.name, 100 if kind.name[0] == "U" else -100)
            writer.add_key_value(f"one.{kind.name}", value, kind)
            writer.add_key_value(f"many.{kind.name}", [value] * 3, gguf.GGUFValueType.ARRAY, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()

    script = [("gguf_dump", path) for path in (every_type, VOCABULARY, real_model("smollm2-q4_k_m.gguf"))]
    answers = ggml_rs(*script)
    assert all(answers)
    assert answers == upstream.script(*script)


@pytest.mark.parametrize(
    ("command", "answer", "cause"),
    [
        (("gguf_dump", "/no/such.gguf"), [], "No such file"),
        (("gguf_dump", __file__), [], "not a GGUF file"),
        (("gguf_u32", VOCABULARY, 0), 0, "general.architecture"),
        (("gguf_u32", VOCABULARY, -1), 0, "no key has the id -1"),
        (("gguf_u32", __file__, 0), 0, "NULL"),
        (("ggml_type", 1000), ["NONE", 0, 0, 0, 0], ""),
    ],
)
def test_mistakes_are_named_and_do_not_abort(ggml_rs, ours, command, answer, cause):
    assert ggml_rs(command) == [answer]
    assert cause in ours.log

"""Where tensors lie, as the RPC servers log it, and what the library says that they take."""

import re
from dataclasses import replace

import pytest
from random_models.files import write_hollow
from random_models.published import PUBLISHED
from support.cases import FAMILIES

SHAPE = FAMILIES["qwen3moe"].but(layers=7, experts=4)
# `upstream_offloaded` would share out by free memory, which changes from one run to the next.
EVEN = {"share": [1, 1]}
LOADS = {
    "all": EVEN,
    "some": EVEN | {"n_gpu_layers": 4},
    "only the output": EVEN | {"n_gpu_layers": 1},
    "none": {"n_gpu_layers": 0},
    "uneven": {"share": [1, 3]},
    "reversed": EVEN | {"device": [1, 0]},
    "main": {"split_mode": 0, "main_gpu": 1},
    "overrides": EVEN | {"override": [r"1:blk\.[01]\.ffn_up", "CPU:_exps", "0:attn_q"]},
}


def matrices_received(library, own_servers, command):
    """For each server, the matrices that it was sent."""
    servers, env = own_servers(env={"GGML_RPC_DEBUG": "2"})
    for server in servers:
        server.log.write_text("")
    # Once it has an answer, the servers have logged all that came before.
    assert replace(library, device_env=env).script(command, "context", "decode 1", "logits 0")[:3] == [1, 1, 0]
    sent = r"set_tensor\] tensor: (\S+\.weight) \[NONE, \w+, \[\d+, (?!1, 1)"
    return [set(re.findall(sent, server.log.read_text())) for server in servers]


@pytest.mark.parametrize(
    ("shape", "load"),
    [
        *(pytest.param(SHAPE, load, id=name) for name, load in LOADS.items()),
        pytest.param(PUBLISHED["gemma4-e2b"], EVEN, id="tied, with a projection before the layers"),
        pytest.param(PUBLISHED["glm-4.7-flash-predicting"], EVEN | {"n_gpu_layers": 4}, id="with a draft layer"),
    ],
)
def test_each_matrix_lies_where_upstream_puts_it(ours, upstream, own_servers, model, shape, load):
    command = ("model", model(shape, "Q8_0"), load)
    found, expected = (matrices_received(library, own_servers, command) for library in (ours, upstream))
    if shape.architecture == "gemma4":
        # Upstream also sends the unused matrices of the layers that share an earlier one's cache.
        expected = [{name for name in names if not re.match(r"blk.[345].attn_[kv]", name)} for names in expected]
    assert found == expected
    assert any(found) == (load.get("n_gpu_layers") != 0)


def test_each_gpu_has_its_share_of_a_split_tensor(ours, own_servers, model):
    servers, env = own_servers(env={"GGML_RPC_DEBUG": "2"})
    path = model(SHAPE.but(kv_heads=4, feed_forward=128), "Q8_0")
    replace(ours, device_env=env).script(("model", path, {"split_mode": 3, "share": [1, 3]}), "context", "decode 1")
    for server, share in zip(servers, (1, 3), strict=True):
        held = re.findall(
            r"init_tensor\] tensor: \S*blk\.0\.(\w+)\S* \[NONE, q8_0, \[(\d+), (\d+)", server.log.read_text()
        )
        assert {name: (int(columns), int(rows)) for name, columns, rows in held} == {
            **dict.fromkeys(["attn_q", "attn_k", "attn_v"], (256, 64 * share)),
            **dict.fromkeys(["ffn_gate_exps", "ffn_up_exps"], (256, 32 * share)),
            "attn_output": (64 * share, 256),
            "ffn_down_exps": (32 * share, 256),
        }


def breakdown(library, path, load, context=None):
    """The bytes for the model, the cache and computing, on each GPU and then on the host."""
    commands = [("model", path, load), ("context", {"n_ctx": 2048} | (context or {}))]
    loaded, created, *sizes = library.script(*commands, "breakdown 0", "breakdown 1", "breakdown CPU")
    assert (loaded, created) == (1, 1), library.log
    return sizes


@pytest.mark.parametrize("load", ["all", "some", "overrides"])
@pytest.mark.parametrize("offload_kqv", [0, 1])
def test_the_breakdown_is_upstreams_and_needs_no_weights(offloaded, upstream_offloaded, model, load, offload_kqv):
    path, context = model(SHAPE, "Q8_0"), {"offload_kqv": offload_kqv}
    found, expected = (breakdown(library, path, LOADS[load], context) for library in (offloaded, upstream_offloaded))
    for (weights, cache, _), (their_weights, their_cache, _) in zip(found, expected, strict=True):
        assert weights == pytest.approx(their_weights, rel=0.02, abs=50_000)
        assert cache == pytest.approx(their_cache, rel=0.001)
    assert sum(sizes[2] for sizes in found[:2]) <= 1.25 * sum(sizes[2] for sizes in expected[:2])
    measured = breakdown(offloaded, path, LOADS[load] | {"no_alloc": 1, "load_mode": 0}, context)
    assert measured[:2] == found[:2]


def test_weights_on_a_gpu_are_not_also_in_ram(ours, own_servers, tmp_path):
    path = write_hollow(tmp_path / "hollow.gguf", FAMILIES["llama"].but(layers=24, width=1024, feed_forward=1024))
    commands = [("model", path), "context", "decode 1 2 3", "peak", ("estimate", path, 1, 3)]
    *_, peak, estimate = replace(ours, device_env=own_servers()[1]).script(*commands)
    assert peak < path.stat().st_size / 5
    assert estimate[0] == 0


def test_a_joined_deepseek_takes_a_fiftieth_of_upstreams_cache(offloaded, upstream_offloaded, tmp_path):
    shape = PUBLISHED["deepseek-r1-joined"].but(heads=128, kv_heads=128)
    path, load = write_hollow(tmp_path / "r1.gguf", shape), EVEN | {"no_alloc": 1, "load_mode": 0}
    found, expected = (breakdown(library, path, load) for library in (offloaded, upstream_offloaded))
    assert found[2][1] == 0 < sum(sizes[1] for sizes in found) <= sum(sizes[1] for sizes in expected) / 50


def test_r1_fits_four_gpus_with_64_slots(ours, own_servers, tmp_path):
    """The figures of docs/devices.md. Run with -rP to see them."""

    def kind(name):
        parts = {"_exps": "IQ1_S", "_inp": "F32", "ffn_down": "Q6_K", "shexp": "Q5_K", "^output": "Q6_K", "": "Q4_K"}
        return next(kind for part, kind in parts.items() if re.search(part, name))

    sizes = {"leading_dense_block_count": 3, "attention.q_lora_rank": 1536, "expert_feed_forward_length": 2048}
    shape = PUBLISHED["deepseek-r1-joined"].but(
        sizes, layers=61, width=7168, feed_forward=18432, heads=128, kv_heads=128, experts=256, vocab_size=129280
    )
    path, load = write_hollow(tmp_path / "r1.gguf", shape, kind), {"share": [1] * 4, "no_alloc": 1, "load_mode": 0}
    context = {"n_ctx": 64 * 5120, "n_seq_max": 64, "n_outputs_max": 64}
    library = replace(ours, device_env=own_servers(count=4)[1])
    _, _, *gpus = library.script(("model", path, load), ("context", context), *(("breakdown", n) for n in range(4)))
    print(f"{path.stat().st_size / 2**30:.1f} GiB:", [[round(size / 2**30, 1) for size in sizes] for sizes in gpus])
    assert sum(sizes[0] for sizes in gpus) == pytest.approx(path.stat().st_size, rel=0.01)
    assert max(map(sum, gpus)) < 44 << 30


def test_the_next_ubatch_starts_on_the_first_gpu_before_the_second_is_done(ours, own_servers, model):
    """The client logs what it asks of each server, in order."""
    servers, env = own_servers()
    library = replace(ours, device_env=env | {"GGML_RPC_DEBUG": "2"})
    library.script(("model", model(SHAPE, "Q8_0"), EVEN), ("context", {"n_ubatch": 8}), ("decode", range(32)))
    events = re.findall(r"(graph_compute)\] device|get_tensor\] tensor", library.log)
    started = "".join("s" if event else "r" for event in events)
    # Two graphs are started between one reading of the first GPU's result and the next.
    assert re.fullmatch(r"s(r+ss){3}r+sr+", started), started

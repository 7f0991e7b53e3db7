"""A folder's embeddings and scores are those of sentence-transformers, and a reranker's under the stock programs."""

import json
import random

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.cross_encoder.modules import LogitScore
from sentence_transformers.sentence_transformer import modules
from support.publisher import CONTEXT, SIZES, WIDTH, edit_json, load, randomize, relative_error, write_folder
from support.server import serve
from torch import nn
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

LIMIT = 1e-3
TEXTS = ["q : a b c d e f g h", "d : x y", "k l m n"]
BODIES = [
    {"model_type": "bert"},
    {"model_type": "qwen3", "num_key_value_heads": 2},
    # As EmbeddingGemma.
    {"model_type": "gemma3_text", "head_dim": 16, "use_bidirectional_attention": True, "sliding_window": 6},
]
FUNCTIONS = [nn.Tanh, nn.Identity, nn.ReLU, nn.GELU, nn.SiLU, nn.Sigmoid, nn.ELU, nn.Softplus, nn.LeakyReLU]
MODES = modules.Pooling.POOLING_MODES


def pooled(library, path, texts, **context):
    """For texts in one batch, which are given as tokens or as strings."""
    if isinstance(texts[0], str):
        texts = library.script(("model", path, {"vocab_only": True}), *[("tokenize", text, 1, 1) for text in texts])[1:]
    batch = [f"{token}/{sequence}" for sequence, text in enumerate(texts) for token in text]
    context = CONTEXT | {"embeddings": 1, "n_seq_max": 4, "n_ubatch": 128, "kv_unified": 1} | context
    *statuses, rows = library.script(
        ("model", path), ("context", context), ("decode", batch), ("pooled", range(len(texts)))
    )
    assert statuses == [1, 1, 0], library.log
    return rows


def transformer(tmp_path, body, **options):
    folder = write_folder(tmp_path / "body", SIZES | body, AutoModel)
    return modules.Transformer(str(folder), **options)


def save(model, folder):
    for module in list(model)[1:]:
        randomize(module)
    model.save(str(folder), create_model_card=False)
    return folder


def random_modules(generator, seed):
    width, chosen = WIDTH, []
    if generator.random() < 0.25:
        chosen.append(modules.Dense(width, width := 32, module_input_name="token_embeddings"))
    modes = [MODES[seed % len(MODES)], *generator.sample(MODES, generator.choice([0, 0, 2]))]
    chosen.append(modules.Pooling(width, modes))
    width *= len(modes)
    for _ in range(generator.randrange(3)):
        inputs, width = width, generator.choice([width, 24, 96])
        options = {"bias": generator.random() < 0.5, "use_residual": generator.random() < 0.3}
        chosen.append(modules.Dense(inputs, width, activation_function=generator.choice(FUNCTIONS)(), **options))
    return chosen + generator.sample([modules.LayerNorm(width), modules.Normalize(), modules.Dropout()], seed % 4)


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=pytest.mark.slow if seed >= 12 else ()) for seed in range(60)]
)
def test_pipeline(ours, upstream, tmp_path, seed):
    generator = random.Random(seed)
    chosen = [transformer(tmp_path, generator.choice(BODIES)), *random_modules(generator, seed)]
    model = SentenceTransformer(modules=chosen, truncate_dim=generator.choice([None, None, 16]))
    folder, file = save(model, tmp_path / "model"), tmp_path / "model.gguf"
    truth = SentenceTransformer(str(folder)).encode(TEXTS, batch_size=1)
    ours.tool("llama-quantize", folder, file, "F32")
    for path in folder, file:
        assert relative_error(pooled(ours, path, TEXTS), truth) < LIMIT
    if upstream.script(("model", file)) == [1]:
        # Its programs normalize.
        directions = (rows / np.linalg.norm(rows, axis=1)[:, None] for rows in (pooled(upstream, file, TEXTS), truth))
        assert relative_error(*directions) < 1e-2


def test_older_files_flag_their_pooling_modes(ours, tmp_path):
    chosen = [transformer(tmp_path, BODIES[0]), modules.Pooling(WIDTH)]
    folder = save(SentenceTransformer(modules=chosen), tmp_path / "model")
    flags = {f"pooling_mode_{name}": True for name in ("lasttoken", "mean_tokens", "cls_token", "max_tokens")}
    (folder / "1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": WIDTH} | flags))
    assert relative_error(pooled(ours, folder, TEXTS), SentenceTransformer(str(folder)).encode(TEXTS)) < LIMIT


@pytest.mark.parametrize("body", BODIES[:2], ids=lambda body: body["model_type"])
def test_a_prompt_that_is_not_pooled(ours, tmp_path, body):
    chosen = [transformer(tmp_path, body), modules.Pooling(WIDTH, ["mean", "weightedmean"], include_prompt=False)]
    model = SentenceTransformer(modules=chosen, prompts={"query": "q : "})
    truth = [model.encode("a b c", prompt_name="query"), model.encode("d e f")]
    assert relative_error(pooled(ours, save(model, tmp_path / "model"), ["q : a b c", "d e f"]), truth) < LIMIT


@pytest.mark.parametrize("body", BODIES[:2], ids=lambda body: body["model_type"])
def test_the_transformer_modules_own_settings(ours, tmp_path, body):
    folder = save(
        SentenceTransformer(modules=[transformer(tmp_path, body), modules.Pooling(WIDTH)]), tmp_path / "model"
    )
    edit_json(folder / "sentence_bert_config.json", do_lower_case=True, config_args={"hidden_act": "relu"})
    texts = ["A b C", "D e"]
    truth = SentenceTransformer(str(folder)).encode(texts, batch_size=1)
    assert relative_error(pooled(ours, folder, texts), truth) < LIMIT


def test_tokens_have_the_width_of_the_embedding(ours, tmp_path):
    chosen = [transformer(tmp_path, BODIES[0]), modules.Pooling(WIDTH, "max"), modules.Dense(WIDTH, 24)]
    model = SentenceTransformer(modules=chosen)
    folder, tokens = save(model, tmp_path / "model"), model.tokenizer(TEXTS[0]).input_ids
    truth = model[2]({"sentence_embedding": model.encode(TEXTS[0], output_value="token_embeddings")})
    context = "context", {"embeddings": 1, "pooling_type": 0}
    *_, rows = ours.script(("model", folder), context, ("decode", tokens), ("embeddings", range(len(tokens))))
    assert relative_error(rows, truth["sentence_embedding"]) < LIMIT


def test_the_server_keeps_the_texts_of_a_bidirectional_decoder_whole(ours, tmp_path):
    chosen = [transformer(tmp_path, BODIES[2]), modules.Pooling(WIDTH, "lasttoken"), modules.Normalize()]
    model, texts = SentenceTransformer(modules=chosen), [TEXTS[0] + end for end in " xyz"]
    options = "--embeddings", "--parallel", 2, "-b", 32, "-ub", 32, "-c", 512, "-t", 1
    with serve(ours, tmp_path, "-m", save(model, tmp_path / "model"), *options) as server:
        rows = [row["embedding"] for row in server.post("/v1/embeddings", input=texts)["data"]]
    assert relative_error(rows, model.encode(texts, batch_size=1)) < LIMIT


def test_cross_encoders_made_of_modules(ours, tmp_path):
    head = modules.Dense(WIDTH, 2, activation_function=None, module_output_name="scores")
    model = CrossEncoder(modules=[transformer(tmp_path, BODIES[0]), modules.Pooling(WIDTH), head])
    folder, tokens = save(model, tmp_path / "pooling"), model.tokenizer(*TEXTS[:2]).input_ids
    truth = model.predict([TEXTS[:2]], activation_fn=nn.Identity())
    assert relative_error(pooled(ours, folder, [tokens], pooling_type=4), truth) < LIMIT

    language_model = write_folder(tmp_path / "lm", SIZES | {"model_type": "llama"})
    chosen = [modules.Transformer(str(language_model), transformer_task="text-generation"), LogitScore(7, 9)]
    folder = save(CrossEncoder(modules=chosen), tmp_path / "logits")
    last = load(language_model)(torch.tensor([tokens])).logits[0, -1]
    assert relative_error(pooled(ours, folder, [tokens]), [last[7] - last[9]]) < LIMIT


def test_a_trained_embedding_model(ours, real_model):
    folder, texts = real_model("all-MiniLM-L6-v2"), ["The cat sat on the mat.", "Stock markets fell sharply today"]
    assert relative_error(pooled(ours, folder, texts), SentenceTransformer(str(folder)).encode(texts)) < LIMIT


QUERY = "how long do cats sleep"
DOCUMENTS = ["Cats sleep twelve to sixteen hours a day.", "Dogs sleep about ten hours.", "The train leaves at noon."]


@pytest.fixture(params=["folder", "our file", "the converter's file"])
def reranker(request, ours, real_model, tmp_path):
    """A trained reranker's path, and its scores for DOCUMENTS."""
    path = real_model("ms-marco-MiniLM-L6-v2")
    model = load(path, AutoModelForSequenceClassification)
    pairs = AutoTokenizer.from_pretrained(path)([QUERY] * 3, DOCUMENTS, padding=True, return_tensors="pt")
    if request.param == "the converter's file":
        # It lacks the pooler.
        return real_model("reranker-f16.gguf"), model.classifier(model.bert(**pairs).last_hidden_state[:, 0])[:, 0]
    if request.param == "our file":
        ours.tool("llama-quantize", path, path := tmp_path / "reranker.gguf", "F16")
    return path, model(**pairs).logits[:, 0]


def test_the_stock_programs_rank_pairs(ours, reranker, tmp_path):
    path, truth = reranker
    pairs = "\n".join(f"{QUERY}\t{document}" for document in DOCUMENTS)
    options = "--pooling", "rank", "--embd-normalize", -1, "--embd-output-format", "array", "-t", 1
    scores = json.loads(ours.tool("llama-embedding", "-m", path, "-p", pairs, *options).stdout)
    assert relative_error([row[0] for row in scores], truth) < 1e-2
    assert not np.any([row[1:] for row in scores])
    with serve(ours, tmp_path, "-m", path, "--reranking", "--parallel", 4, "-t", 1) as server:
        results = server.post("/rerank", query=QUERY, documents=DOCUMENTS)["results"]
    scores = [result["relevance_score"] for result in sorted(results, key=lambda result: result["index"])]
    assert relative_error(scores, truth) < 1e-2


@pytest.mark.parametrize("processor", ["TemplateProcessing", "BertProcessing"])
def test_the_server_frames_a_pair_as_the_tokenizer_does(ours, tmp_path, processor):
    folder = write_folder(tmp_path / "model", SIZES | BODIES[0] | {"num_labels": 1}, AutoModelForSequenceClassification)
    if processor == "BertProcessing":
        edit_json(
            folder / "tokenizer.json", post_processor={"type": processor, "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]}
        )
    pair = AutoTokenizer.from_pretrained(folder)(*TEXTS[:2], return_tensors="pt")
    with serve(ours, tmp_path, "-m", folder, "--reranking", "-t", 1) as server:
        [result] = server.post("/rerank", query=TEXTS[0], documents=TEXTS[1:2])["results"]
    truth = load(folder, AutoModelForSequenceClassification)(**pair).logits
    assert relative_error([result["relevance_score"]], truth) < LIMIT

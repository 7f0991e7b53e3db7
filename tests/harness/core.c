// Loading a model, making a context, decoding and reading the outputs.
#include "harness.h"

#include <stdlib.h>
#include <string.h>

// llama_batch and llama_decode are deprecated, and still what most programs use.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

struct llama_model * model;
const struct llama_vocab * vocab;
struct llama_context * ctx;

void use_context(struct llama_context * created) {
    if (ctx) llama_free(ctx);
    ctx = created;
    put_int(ctx != NULL);
}

void use_model(struct llama_model * loaded) {
    if (ctx) llama_free(ctx);
    if (model) llama_model_free(model);
    ctx = NULL;
    model = loaded;
    vocab = model ? llama_model_get_vocab(model) : NULL;
    put_int(model != NULL);
}

struct llama_batch arg_batch(void) {
    size_t count = args_left();
    llama_token * tokens = scratch(count, sizeof *tokens);
    llama_pos * positions = scratch(count, sizeof *positions);
    int32_t * n_sequences = scratch(count, sizeof *n_sequences);
    llama_seq_id ** sequences = scratch(count, sizeof *sequences);
    int8_t * outputs = scratch(count, sizeof *outputs);

    struct llama_batch batch = { .n_tokens = (int32_t) count, .token = tokens };
    for (size_t i = 0; i < count; i++) {
        char * at = arg_text();
        sequences[i] = scratch(strlen(at), sizeof **sequences);
        tokens[i] = (llama_token) strtol(at, &at, 10);
        positions[i] = i > 0 ? positions[i - 1] + 1 : 0;
        if (*at == '@') {
            positions[i] = (llama_pos) strtol(at + 1, &at, 10);
            batch.pos = positions;
        }
        while (*at == '/' || *at == ',') {
            sequences[i][n_sequences[i]++] = (llama_seq_id) strtol(at + 1, &at, 10);
            batch.n_seq_id = n_sequences;
            batch.seq_id = sequences;
        }
        if (n_sequences[i] == 0) n_sequences[i] = 1;
        if (*at == '!') {
            outputs[i] = 1;
            batch.logits = outputs;
            at++;
        }
        if (*at) script_error("token %zu of the batch ends in %s", i, at);
    }
    return batch;
}

COMMAND(system_info) {
    put_text(llama_print_system_info());
}

// model PATH [FIELD=VALUE...]
COMMAND(model) {
    llama_backend_init();
    const char * path = arg_text();
    use_model(llama_model_load_from_file(path, arg_model_params()));
}

// context [FIELD=VALUE...]
COMMAND(context) {
    use_context(llama_init_from_model(model, arg_context_params()));
}

// decode TOKEN[@POSITION][/SEQUENCE,...][!]...
COMMAND(decode) {
    put_int(llama_decode(ctx, arg_batch()));
}

// encode TOKEN[@POSITION][/SEQUENCE,...][!]...
COMMAND(encode) {
    put_int(llama_encode(ctx, arg_batch()));
}

// logits INDEX...
COMMAND(logits) {
    do {
        put_floats(llama_get_logits_ith(ctx, (int32_t) arg_int()), (size_t) llama_vocab_n_tokens(vocab));
    } while (has_arg());
}

// embeddings INDEX...
COMMAND(embeddings) {
    do {
        put_floats(llama_get_embeddings_ith(ctx, (int32_t) arg_int()), (size_t) llama_model_n_embd_out(model));
    } while (has_arg());
}

// pooled SEQUENCE...
COMMAND(pooled) {
    bool ranks = llama_pooling_type(ctx) == LLAMA_POOLING_TYPE_RANK;
    size_t width = ranks ? llama_model_n_cls_out(model) : (size_t) llama_model_n_embd_out(model);
    do {
        put_floats(llama_get_embeddings_seq(ctx, (llama_seq_id) arg_int()), width);
    } while (has_arg());
}

// The least that a program needs to continue a text. It uses only llama.h, so it builds against llama.cpp too.
#include <llama.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The library has already logged the cause.
static void require(bool succeeded, const char * step) {
    if (succeeded) return;
    fprintf(stderr, "cannot %s\n", step);
    exit(1);
}

static void log_errors(enum ggml_log_level level, const char * text, void * unused) {
    (void) unused;
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

// Runs the model on the tokens at positions first, first + 1, ... and keeps the logits of the last.
static void feed(struct llama_context * ctx, const llama_token * tokens, int32_t count, llama_pos first) {
    struct llama_batch_ext * batch = llama_batch_ext_init(ctx);
    for (int32_t i = 0; i < count; i++) {
        llama_pos position = first + i;
        llama_batch_ext_set_pos(batch, llama_batch_ext_add_token(batch, 0, tokens[i]), &position);
    }
    llama_batch_ext_set_output_logits(batch, count - 1, true);
    require(llama_process(ctx, LLAMA_PROCESS_TYPE_DECODE, batch) == 0, "decode");
    llama_batch_ext_free(batch);
}

int main(int argc, char ** argv) {
    int n_generate = argc == 4 ? atoi(argv[3]) : 64;
    if (argc < 3 || argc > 4 || n_generate <= 0) {
        fprintf(stderr, "usage: %s MODEL TEXT [TOKENS]\n", argv[0]);
        return 2;
    }

    llama_log_set(log_errors, NULL);
    llama_backend_init();
    struct llama_model * model = llama_model_load_from_file(argv[1], llama_model_default_params());
    require(model, "load the model");
    const struct llama_vocab * vocab = llama_model_get_vocab(model);

    // Given no room, llama_tokenize returns minus the number of tokens.
    const char * text = argv[2];
    int32_t n_prompt = -llama_tokenize(vocab, text, (int32_t) strlen(text), NULL, 0, true, false);
    require(n_prompt > 0, "continue an empty text");
    llama_token * prompt = malloc((size_t) n_prompt * sizeof *prompt);
    require(prompt, "allocate the prompt");
    llama_tokenize(vocab, text, (int32_t) strlen(text), prompt, n_prompt, true, false);

    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = (uint32_t) n_prompt + (uint32_t) n_generate;
    params.n_batch = (uint32_t) n_prompt;
    struct llama_context * ctx = llama_init_from_model(model, params);
    require(ctx, "make a context");
    struct llama_sampler * sampler = llama_sampler_init_greedy();

    fputs(text, stdout);
    feed(ctx, prompt, n_prompt, 0);
    for (int i = 0; i < n_generate; i++) {
        llama_token token = llama_sampler_sample(sampler, ctx, -1);
        require(token != LLAMA_TOKEN_NULL, "sample");
        if (llama_vocab_is_eog(vocab, token)) break;
        char piece[1024];
        int32_t length = llama_token_to_piece(vocab, token, piece, sizeof piece, 0, false);
        require(length >= 0, "print a token");
        fwrite(piece, 1, (size_t) length, stdout);
        fflush(stdout);
        feed(ctx, &token, 1, n_prompt + i);
    }
    putchar('\n');

    free(prompt);
    llama_sampler_free(sampler);
    llama_free(ctx);
    llama_model_free(model);
    llama_backend_free();
    return 0;
}

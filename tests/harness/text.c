// The vocabulary, tokenizing and chat templates.
#include "harness.h"
#include "sampling.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

// vocab_info: its type and size, the token of each role, the add-token flags and the suppressed tokens
COMMAND(vocab_info) {
    llama_token (*roles[])(const struct llama_vocab *) = {
        llama_vocab_bos,     llama_vocab_eos,     llama_vocab_eot,     llama_vocab_sep,     llama_vocab_nl,
        llama_vocab_pad,     llama_vocab_mask,    llama_vocab_fim_pre, llama_vocab_fim_suf, llama_vocab_fim_mid,
        llama_vocab_fim_pad, llama_vocab_fim_rep, llama_vocab_fim_sep,
    };
    put_int(llama_vocab_type(vocab));
    put_int(llama_vocab_n_tokens(vocab));
    for (size_t i = 0; i < sizeof roles / sizeof *roles; i++) put_int(roles[i](vocab));
    put_int(llama_vocab_get_add_bos(vocab));
    put_int(llama_vocab_get_add_eos(vocab));
    put_int(llama_vocab_get_add_sep(vocab));
    int32_t count = -1;
    const llama_token * suppressed = llama_vocab_get_suppress_tokens(vocab, &count);
    put_ints(count ? suppressed : NULL, (size_t) count);
}

static int32_t hash_bytes(int32_t hash, const void * data, size_t size) {
    for (size_t i = 0; i < size; i++) hash = mix(hash, ((const uint8_t *) data)[i]);
    return hash;
}

static int32_t hash_token(llama_token token) {
    static char piece[1 << 16];
    const char * text = llama_vocab_get_text(vocab, token);
    float facts[] = { llama_vocab_get_score(vocab, token), (float) llama_vocab_get_attr(vocab, token),
                      llama_vocab_is_eog(vocab, token), llama_vocab_is_control(vocab, token),
                      (float) llama_token_to_piece(vocab, token, piece, 0, 0, true) };
    int32_t hash = hash_bytes(hash_bytes(1, text, strlen(text)), facts, sizeof facts);
    for (int special = 0; special < 2; special++) {
        int32_t length = llama_token_to_piece(vocab, token, piece, sizeof piece, special ? 0 : 2, special);
        if (length < 0) script_error("the piece of token %d is too long", token);
        hash = hash_bytes(hash, piece, (size_t) length);
    }
    return hash;
}

// token_hashes: for each token, a hash of its text, score, attributes and pieces
COMMAND(token_hashes) {
    size_t count = (size_t) llama_vocab_n_tokens(vocab);
    int32_t * hashes = scratch(count, sizeof *hashes);
    for (size_t i = 0; i < count; i++) hashes[i] = hash_token((llama_token) i);
    put_ints(hashes, count);
}

struct tokenizing {
    const char * text;
    size_t size;
    bool add_special, parse_special;
    llama_token * tokens;
    int32_t count;
};

static void * tokenize(void * argument) {
    struct tokenizing * job = argument;
    job->count = llama_tokenize(vocab, job->text, (int32_t) job->size, job->tokens, job->count, job->add_special,
                                job->parse_special);
    return NULL;
}

// With room for nearly any outcome.
static struct tokenizing new_job(const char * text, size_t size) {
    size_t room = 8 * size + 16;
    return (struct tokenizing) {
        .text = text, .size = size, .tokens = scratch(room, sizeof(llama_token)), .count = (int32_t) room
    };
}

// tokenize TEXT ADD_SPECIAL PARSE_SPECIAL
COMMAND(tokenize) {
    size_t size;
    const char * text = arg_bytes(&size);
    struct tokenizing job = new_job(text, size);
    job.add_special = arg_int();
    job.parse_special = arg_int();
    tokenize(&job);
    put_ints(job.count < 0 ? NULL : job.tokens, (size_t) abs(job.count));
}

// tokenize_run UNIT TIMES: tokenizes a repeated text on a 128 KiB stack and answers the number of tokens
COMMAND(tokenize_run) {
    size_t size;
    const char * unit = arg_bytes(&size);
    size_t times = (size_t) arg_int();
    char * text = scratch(times, size);
    for (size_t i = 0; i < times; i++) memcpy(text + i * size, unit, size);
    struct tokenizing job = new_job(text, times * size);
    pthread_attr_t small_stack;
    pthread_t thread;
    if (pthread_attr_init(&small_stack) || pthread_attr_setstacksize(&small_stack, 128 << 10) ||
        pthread_create(&thread, &small_stack, tokenize, &job) || pthread_join(thread, NULL)) {
        script_error("cannot run a thread");
    }
    pthread_attr_destroy(&small_stack);
    put_int(job.count);
}

// detokenize REMOVE_SPECIAL UNPARSE_SPECIAL TOKEN...: the size that it asks for, and the text
COMMAND(detokenize) {
    bool remove_special = arg_int();
    bool unparse_special = arg_int();
    int32_t count;
    const llama_token * tokens = arg_ints(&count);
    int32_t size = -llama_detokenize(vocab, tokens, count, scratch(1, 1), 0, remove_special, unparse_special);
    char * text = scratch((size_t) size + 1, 1);
    put_int(size);
    put_bytes(text, (size_t) llama_detokenize(vocab, tokens, count, text, size, remove_special, unparse_special));
}

// time_tokenize PATH: microseconds for each KiB of the first 256 KiB of a file, as the best of five rounds
COMMAND(time_tokenize) {
    enum { MOST = 256 << 10, ROUNDS = 5 };
    const char * path = arg_text();
    char * text = scratch(MOST, 1);
    FILE * file = fopen(path, "rb");
    size_t size = file ? fread(text, 1, MOST, file) : 0;
    if (size == 0) script_error("cannot read %s", path);
    fclose(file);
    double best = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        struct tokenizing job = new_job(text, size);
        job.parse_special = true;
        double start = now_us();
        tokenize(&job);
        best = fmin(best, now_us() - start);
        if (job.count <= 0) script_error("%s gave no tokens", path);
    }
    put_float(best * 1024 / (double) size);
}

// chat_names: the built-in templates
COMMAND(chat_names) {
    size_t count = (size_t) llama_chat_builtin_templates(NULL, 0);
    const char ** names = scratch(count, sizeof *names);
    llama_chat_builtin_templates(names, count);
    for (size_t i = 0; i < count; i++) put_text(names[i]);
}

// chat TEMPLATE ADD_ASSISTANT BUFFER_SIZE [ROLE CONTENT]...: the result, and the whole buffer with a byte after it
COMMAND(chat) {
    const char * template = arg_text();
    bool add_assistant = arg_int();
    size_t size = (size_t) arg_int();
    size_t count = args_left() / 2;
    llama_chat_message * messages = scratch(count, sizeof *messages);
    for (size_t i = 0; i < count; i++) {
        messages[i].role = arg_text();
        messages[i].content = arg_text();
    }
    char * buffer = memset(scratch(size + 1, 1), '#', size + 1);
    put_int(llama_chat_apply_template(template, messages, count, add_assistant, buffer, (int32_t) size));
    put_bytes(buffer, size + 1);
}

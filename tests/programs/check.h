// What the programs in this folder share. tests/upstream/support/programs.py builds them.
#pragma once

#define _GNU_SOURCE
#include <llama-rs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

// Most programs still decode with llama_decode.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define MIB (1L << 20)
#define COUNT(array) ((int) (sizeof(array) / sizeof *(array)))

#define CHECK(condition)                                                        \
    do {                                                                        \
        if (!(condition)) {                                                     \
            fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition); \
            _exit(1);                                                           \
        }                                                                       \
    } while (0)

static inline void ignore_log(enum ggml_log_level level, const char * text, void * data) {
    (void) level, (void) text, (void) data;
}

// The number after a name such as "Threads:" in /proc/self/status. Sizes are in KiB.
static inline long status_of(const char * name) {
    FILE * file = fopen("/proc/self/status", "r");
    char line[256];
    long value = -1;
    while (value < 0 && fgets(line, sizeof line, file)) {
        if (strncmp(line, name, strlen(name)) == 0) value = atol(line + strlen(name));
    }
    fclose(file);
    CHECK(value >= 0);
    return value;
}

// Sets the soft limit, which can be raised again.
static inline void set_limit(int resource, rlim_t value) {
    struct rlimit limit;
    CHECK(getrlimit(resource, &limit) == 0);
    limit.rlim_cur = value < limit.rlim_max ? value : limit.rlim_max;
    CHECK(setrlimit(resource, &limit) == 0);
}

static inline void allow_more_memory(long bytes) {
    set_limit(RLIMIT_AS, status_of("VmSize:") * 1024 + bytes);
}

// `unit` over and over, to at most `size` bytes, between two other strings.
static inline char * repeated(const char * before, const char * unit, size_t size, const char * after) {
    char * text = malloc(strlen(before) + size + strlen(after) + 1);
    CHECK(text);
    char * end = stpcpy(text, before);
    for (size_t count = size / strlen(unit); count > 0; count--) end = stpcpy(end, unit);
    strcpy(end, after);
    return text;
}

static inline struct llama_model * load_vocabulary(const char * path) {
    struct llama_model_params params = llama_model_default_params();
    params.vocab_only = true;
    struct llama_model * model = llama_model_load_from_file(path, params);
    CHECK(model);
    return model;
}

static inline struct llama_context * new_context(struct llama_model * model, int threads) {
    struct llama_context_params params = llama_context_default_params();
    params.n_threads = params.n_threads_batch = threads;
    params.n_seq_max = 2;
    return llama_init_from_model(model, params);
}

// Continues sequence 0.
static inline int decode(struct llama_context * ctx, int count) {
    llama_token tokens[64];
    for (int index = 0; index < count; index++) tokens[index] = 5 + index;
    return llama_decode(ctx, llama_batch_get_one(tokens, count));
}

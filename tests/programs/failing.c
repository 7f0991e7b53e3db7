// Makes each large allocation of a whole life fail in turn, in a process of its own. The call must then succeed, or say
// that it is out of memory and succeed when it is made again.
//
// usage: failing vocabulary|life MODEL
#include "check.h"

#include <errno.h>
#include <execinfo.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { NONE_LEFT = 3, TOKENS = 70000 };

static atomic_long until_failure = -1;

static bool fails(size_t size) {
    if (size < MIB || until_failure < 0 || until_failure-- != 0) return false;
    void * frames[24];
    backtrace_symbols_fd(frames, backtrace(frames, COUNT(frames)), STDERR_FILENO);
    errno = ENOMEM;
    return true;
}

void * __libc_malloc(size_t), * __libc_calloc(size_t, size_t), * __libc_realloc(void *, size_t), * __libc_memalign(size_t, size_t);
size_t malloc_usable_size(void *);

void * malloc(size_t size) { return fails(size) ? NULL : __libc_malloc(size); }

void * calloc(size_t count, size_t size) { return fails(count * size) ? NULL : __libc_calloc(count, size); }

void * realloc(void * old, size_t size) {
    return size > malloc_usable_size(old) && fails(size) ? NULL : __libc_realloc(old, size);
}

int posix_memalign(void ** result, size_t alignment, size_t size) {
    return !fails(size) && (*result = __libc_memalign(alignment, size)) ? 0 : ENOMEM;
}

void * mmap64(void * address, size_t size, int protection, int flags, int file, off64_t offset) {
    return fails(size) ? MAP_FAILED : (void *) syscall(SYS_mmap, address, size, protection, flags, file, offset);
}

static bool is_out_of_memory(void) {
    bool is = strstr(llama_rs_last_error(), "out of memory");
    if (!is && *llama_rs_last_error()) fprintf(stderr, "%s\n", llama_rs_last_error());
    llama_rs_report_error("");
    return is;
}

// Forks until a child's call makes fewer large allocations than are to pass. True in a child.
static bool is_next_child(int line, int * passing) {
    for (int status;; ++*passing) {
        fprintf(stderr, "allocation %d of line %d\n", *passing, line);
        if (fork() == 0) {
            until_failure = *passing;
            return true;
        }
        CHECK(wait(&status) > 0);
        bool is_last = WIFEXITED(status) && WEXITSTATUS(status) == NONE_LEFT;
        dprintf(STDOUT_FILENO, "%s\n", is_last ? "done" : status == 0 ? "survived" : "died");
        if (is_last) return false;
    }
}

#define SUCCEEDS(call)                                             \
    do {                                                           \
        int passing = 0;                                           \
        if (is_next_child(__LINE__, &passing)) {                   \
            CHECK((call) || (is_out_of_memory() && (call)));       \
            _exit(until_failure < 0 ? 0 : NONE_LEFT);              \
        }                                                          \
        CHECK(call);                                               \
    } while (0)

// For calls that return nothing.
#define RUNS(call) SUCCEEDS((llama_rs_report_error(""), call, !*llama_rs_last_error()))

static const char * path;
static struct llama_model * model;
static struct llama_context * ctx;
static llama_token tokens[TOKENS];

static void vocabulary(void) {
    struct llama_model_params params = llama_model_default_params();
    params.vocab_only = true;
    SUCCEEDS(model = llama_model_load_from_file(path, params));
}

static void writing(void) {
    struct llama_model_quantize_params params = llama_model_quantize_default_params();
    params.ftype = LLAMA_FTYPE_MOSTLY_Q8_0, params.nthread = 1;
    SUCCEEDS(llama_model_quantize(path, "/dev/null", &params) == 0);
    RUNS(llama_model_save_to_file(model, "/dev/null"));
}

static void prompt(int n_ubatch) {
    struct llama_context_params params = llama_context_default_params();
    params.n_batch = params.n_ubatch = n_ubatch;
    params.n_ctx = 2 * TOKENS, params.n_seq_max = 2, params.swa_full = false, params.n_threads_batch = 1;
    llama_free(ctx);
    SUCCEEDS(ctx = llama_init_from_model(model, params));
    llama_memory_seq_pos_min(llama_get_memory(ctx), 0);
    SUCCEEDS(llama_decode(ctx, llama_batch_get_one(tokens, TOKENS)) == 0);
}

static void visit(int32_t cell, llama_pos pos, llama_seq_id seq, void * data) {
    (void) cell, (void) pos, (void) seq, (void) data;
}

static void editing(void) {
    llama_memory_t memory = llama_get_memory(ctx);
    RUNS(llama_memory_seq_cp(memory, 0, 1, -1, -1));
    RUNS(llama_rs_memory_visit(memory, visit, NULL));
    RUNS(llama_memory_seq_add(memory, 1, -1, -1, 5));
    size_t size, count;
    SUCCEEDS(size = llama_state_get_size(ctx));
    uint8_t * state = __libc_malloc(size);
    SUCCEEDS(llama_state_get_data(ctx, state, size) == size);
    SUCCEEDS(llama_state_set_data(ctx, state, size) == size);
    SUCCEEDS(llama_state_seq_save_file(ctx, "state", 0, tokens, TOKENS));
    SUCCEEDS(llama_state_seq_load_file(ctx, "state", 1, tokens, TOKENS, &count));
    CHECK(llama_memory_seq_pos_max(memory, 1) == TOKENS - 1);
}

static void sample(struct llama_sampler * sampler) {
    struct llama_sampler * chain = llama_sampler_chain_init(llama_sampler_chain_default_params()), * clone;
    llama_sampler_chain_add(chain, sampler);
    llama_sampler_chain_add(chain, llama_sampler_init_dist(1));
    SUCCEEDS(llama_sampler_sample(chain, ctx, -1) != LLAMA_TOKEN_NULL);
    SUCCEEDS(clone = llama_sampler_clone(chain));
    llama_sampler_free(clone);
    llama_sampler_free(chain);
}

#define SAMPLES(init)                      \
    do {                                   \
        struct llama_sampler * sampler;    \
        SUCCEEDS(sampler = init);          \
        sample(sampler);                   \
    } while (0)

static void sampling(void) {
    const struct llama_vocab * vocab = llama_model_get_vocab(model);
    const char * breakers[] = { "\n", "a" };
    int count = llama_vocab_n_tokens(vocab);
    SAMPLES(llama_sampler_init_top_k(count - 1));
    SAMPLES(llama_sampler_init_top_p(0.999f, 1));
    SAMPLES(llama_sampler_init_min_p(1e-9f, 1));
    SAMPLES(llama_sampler_init_typical(0.999f, 1));
    SAMPLES(llama_sampler_init_temp_ext(1, 0.5f, 1));
    SAMPLES(llama_sampler_init_xtc(1, 1e-9f, 1, 1));
    SAMPLES(llama_sampler_init_top_n_sigma(9));
    SAMPLES(llama_sampler_init_mirostat(count, 1, 5, 0.1f, 100));
    SAMPLES(llama_sampler_init_mirostat_v2(1, 5, 0.1f));
    SAMPLES(llama_sampler_init_adaptive_p(0.5f, 0.9f, 1));
    SAMPLES(llama_sampler_init_penalties(count, 64, 1.1f, 0.1f, 0.1f));
    SAMPLES(llama_sampler_init_dry(vocab, 1, 1.5f, 2, 64, breakers, COUNT(breakers)));
    SAMPLES(llama_sampler_init_infill(vocab));
    SAMPLES(llama_sampler_init_grammar(vocab, "root ::= [^x]+", "root"));
}

int main(int argc, char ** argv) {
    CHECK(argc == 3);
    path = argv[2];
    llama_log_set(ignore_log, NULL);
    // The first trace loads the unwinder.
    void * frame;
    backtrace(&frame, 1);
    if (strcmp(argv[1], "vocabulary") == 0) return vocabulary(), 0;
    SUCCEEDS(model = llama_model_load_from_file(path, llama_model_default_params()));
    writing();
    prompt(TOKENS);
    prompt(512);
    sampling();
    editing();
    return 0;
}

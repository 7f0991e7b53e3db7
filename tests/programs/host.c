// What the library does to the process that it is in.
//
// usage: host CASE MODEL
#include "check.h"

#include <dirent.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

static const char * path;

static struct llama_model * load(void) {
    struct llama_model * model = llama_model_load_from_file(path, llama_model_default_params());
    CHECK(model);
    return model;
}

static int entries_in(const char * folder) {
    DIR * listing = opendir(folder);
    int count = -2;
    while (readdir(listing)) count++;
    closedir(listing);
    return count;
}

// Goes through every kind of object: a chat in a grammar, then its state in a buffer and in a file.
static void * converse(void * model) {
    const struct llama_vocab * vocab = llama_model_get_vocab(model);
    struct llama_context * ctx = new_context(model, 2);
    struct llama_sampler * sampler = llama_sampler_chain_init(llama_sampler_chain_default_params());
    const char * breakers[] = { "\n", ": " };
    const char * patterns[] = { "((((((((((((((((((((((()?)?)?)?)?)?)?)?)?)?)?)?)?)?)?)?)?)?)?)?)?)?)?", "a(?=b)" };
    const char * grammar = "r ::= ([a-z]{1,9} \" \")+ [0-9]{99}";
    llama_sampler_chain_add(sampler, llama_sampler_init_grammar(vocab, grammar, "r"));
    llama_sampler_chain_add(sampler, llama_sampler_init_dry(vocab, 1, 2, 1, 16, breakers, 2));
    llama_sampler_chain_add(sampler, llama_sampler_init_min_p(0.01f, 1));
    llama_sampler_chain_add(sampler, llama_sampler_init_dist(1));
    struct llama_sampler * lazy =
        llama_sampler_init_grammar_lazy_patterns(vocab, "r ::= .*", "r", patterns, 2, NULL, 0);
    CHECK(ctx && lazy && llama_sampler_chain_n(sampler) == 4);

    char prompt[128], file[32];
    llama_token tokens[128];
    struct llama_chat_message message = { "user", "hello" };
    int size = llama_chat_apply_template("chatml", &message, 1, true, prompt, sizeof prompt);
    int count = llama_tokenize(vocab, prompt, size, tokens, COUNT(tokens), true, true);
    CHECK(count > 8 && llama_decode(ctx, llama_batch_get_one(tokens, count)) == 0);
    for (int step = 0; step < 3; step++) {
        llama_token token = llama_sampler_sample(sampler, ctx, -1);
        llama_sampler_accept(lazy, token);
        CHECK(llama_token_to_piece(vocab, token, prompt, sizeof prompt, 0, true) > 0);
        CHECK(llama_decode(ctx, llama_batch_get_one(&token, 1)) == 0);
    }
    CHECK(llama_memory_seq_rm(llama_get_memory(ctx), 0, 6, -1) && decode(ctx, 2) == 0);
    CHECK(llama_decode(ctx, llama_batch_get_one(&(llama_token){ -1 }, 1)) == -1 && *llama_rs_last_error());

    size_t state_size = llama_state_seq_get_size(ctx, 0), saved;
    uint8_t * state = malloc(state_size);
    CHECK(llama_state_seq_get_data(ctx, state, state_size, 0) == state_size);
    CHECK(llama_state_seq_set_data(ctx, state, state_size / 2, 1) == 0);
    CHECK(llama_state_seq_set_data(ctx, state, state_size, 1) == state_size);
    snprintf(file, sizeof file, "state-%d", gettid());
    CHECK(llama_state_save_file(ctx, file, tokens, 8) && llama_state_load_file(ctx, file, tokens, 8, &saved));
    CHECK(decode(ctx, 1) == 0 && unlink(file) == 0);

    free(state);
    llama_sampler_free(lazy);
    llama_sampler_free(sampler);
    llama_free(ctx);
    return NULL;
}

static void * whole_life(void * unused) {
    struct llama_model * model = load();
    converse(model);
    llama_model_free(model);
    return unused;
}

static pthread_t start(void * (*work)(void *), void * data) {
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, 128 << 10) == 0);
    CHECK(pthread_create(&thread, &attributes, work, data) == 0);
    pthread_attr_destroy(&attributes);
    return thread;
}

// Two share a model while a third loads its own, each on a stack of 128 KiB.
static void threads(void) {
    struct llama_model * model = load();
    pthread_t running[] = { start(converse, model), start(converse, model), start(whole_life, NULL) };
    for (int index = 0; index < COUNT(running); index++) CHECK(pthread_join(running[index], NULL) == 0);
    llama_model_free(model);
}

// Prints the bytes on the heap, KiB resident, KiB of addresses and open files, after 100 lives and after 1,100.
static void cycles(void) {
    for (int cycle = 1; cycle <= 1100; cycle++) {
        whole_life(NULL);
        if (cycle % 1000 != 100) continue;
        struct mallinfo2 heap = mallinfo2();
        long resident = status_of("VmRSS:"), addresses = status_of("VmSize:");
        int files = entries_in("/proc/self/fd");
        dprintf(STDOUT_FILENO, "%zu %ld %ld %d\n", heap.uordblks + heap.hblkhd, resident, addresses, files);
    }
}

// Prints the threads that the process has when asked for far too many, after its own was pinned to one core.
static void crowd(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    struct llama_context * ctx = new_context(load(), 10000);
    CHECK(decode(ctx, 64) == 0);
    printf("%ld\n", status_of("Threads:"));
}

// The limit on a file's size makes a write fail, or with the signal's default action kills the writer there.
static void interrupted_saves(void) {
    struct llama_context * ctx = new_context(load(), 1);
    llama_token tokens[] = { 5 };
    size_t count;
    CHECK(mkdir("saves", 0700) == 0 && decode(ctx, 2) == 0 && llama_state_save_file(ctx, "saves/old", tokens, 1));
    CHECK(decode(ctx, 30) == 0);
    size_t size = llama_state_get_size(ctx);
    for (int killed = 0; killed < 2; killed++) {
        for (size_t room = 0; room < size; room += size / 5) {
            int status;
            if (fork() == 0) {
                signal(SIGXFSZ, killed ? SIG_DFL : SIG_IGN);
                set_limit(RLIMIT_CORE, 0);
                set_limit(RLIMIT_FSIZE, room);
                CHECK(!llama_state_save_file(ctx, "saves/old", tokens, 1));
                CHECK(strstr(llama_rs_last_error(), "saves/old") && strstr(llama_rs_last_error(), "too large"));
                CHECK(room > size / 2 || llama_state_seq_save_file(ctx, "saves/new", 0, tokens, 1) == 0);
                _exit(decode(ctx, 1));
            }
            CHECK(wait(&status) > 0 && (killed ? WIFSIGNALED(status) : status == 0));
            CHECK(access("saves/new", F_OK) != 0 && (killed || entries_in("saves") == 1));
        }
    }
    CHECK(llama_state_load_file(ctx, "saves/old", tokens, 1, &count));
    CHECK(llama_memory_seq_pos_max(llama_get_memory(ctx), 0) == 1);
}

static struct llama_model * shared;

static void * keep_busy(void * unused) {
    for (;; whole_life(NULL)) converse(shared);
    return unused;
}

// A child has a life of its own and goes on with its parent's context, whatever another thread was doing.
static void forks(void) {
    struct llama_context * ctx = new_context(shared = load(), 2);
    CHECK(decode(ctx, 40) == 0);
    start(keep_busy, NULL);
    for (int child = 0, status; child < 150; child++) {
        usleep(rand() % 2000);
        if (fork() == 0) {
            alarm(60);
            llama_rs_report_error("");
            CHECK(child % 2 || decode(ctx, 40) == 0);
            llama_free(ctx);
            CHECK(!*llama_rs_last_error());
            converse(shared);
            _exit(0);
        }
        CHECK(wait(&status) > 0 && status == 0);
    }
    _exit(0);
}

static sigjmp_buf after_fault;

static void on_own_fault(int signal) { siglongjmp(after_fault, signal); }

static bool fault(void * page) { return sigsetjmp(after_fault, 1) == 0 && (*(volatile char *) page, true); }

// A SIGBUS of the host's own reaches its handler, or kills it, also while the library guards its mapped weights.
static void own_faults(void) {
    struct llama_model_params params = llama_model_default_params();
    params.use_extra_bufts = false;
    struct llama_context * ctx = new_context(llama_model_load_from_file(path, params), 1);
    llama_set_abort_callback(ctx, fault, mmap(NULL, 1, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0));
    int status;
    if (fork() == 0) set_limit(RLIMIT_CORE, 0), _exit(decode(ctx, 1));
    CHECK(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGBUS);
    signal(SIGBUS, on_own_fault);
    CHECK(decode(ctx, 1) == 0 && signal(SIGBUS, SIG_DFL) == on_own_fault);
}

int main(int argc, char ** argv) {
    CHECK(argc == 3);
    path = argv[2];
    llama_log_set(ignore_log, NULL);
    llama_backend_init();
    if (strcmp(argv[1], "threads") == 0) threads();
    else if (strcmp(argv[1], "cycles") == 0) cycles();
    else if (strcmp(argv[1], "crowd") == 0) crowd();
    else if (strcmp(argv[1], "interrupted_saves") == 0) interrupted_saves();
    else if (strcmp(argv[1], "forks") == 0) forks();
    else if (strcmp(argv[1], "own_faults") == 0) own_faults();
    else return 2;
    return 0;
}

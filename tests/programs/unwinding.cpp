// Callbacks that throw or end their thread.
//
// usage: unwinding MODEL
#include <llama-rs.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <exception>
#include <functional>
#include <stdexcept>
#include <vector>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "line %d: not %s\n", __LINE__, #condition), _exit(1)

static const char * path;
static llama_model * model;
static llama_context * ctx;
static llama_sampler * chain;
// What every callback does.
static std::function<void()> escape = [] {};

static int decode() {
    llama_token tokens[] = { 5, 6, 7, 8 };
    return llama_decode(ctx, llama_batch_get_one(tokens, 4));
}

static std::vector<float> logits() {
    llama_memory_clear(llama_get_memory(ctx), true);
    CHECK(decode() == 0);
    const float * row = llama_get_logits_ith(ctx, -1);
    return { row, row + llama_vocab_n_tokens(llama_model_get_vocab(model)) };
}

static llama_model * load() {
    llama_model_params params = llama_model_default_params();
    params.progress_callback = [](float, void *) { return escape(), true; };
    return llama_model_load_from_file(path, params);
}

// Each reaches a callback, and lets its exception through.
static const std::function<void()> calls[] = {
    decode,
    [] { llama_sampler_sample(chain, ctx, -1); },
    [] { llama_sampler_accept(chain, 5); },
    [] { llama_sampler_reset(chain); },
    [] { llama_sampler_clone(chain); },
    [] { llama_n_ctx(nullptr); },
    [] { llama_rs_memory_visit(llama_get_memory(ctx), [](int32_t, llama_pos, llama_seq_id, void *) { escape(); }, nullptr); },
};

static void with(std::function<void()> way, const std::function<void()> & trial) {
    std::vector<float> before = logits();
    escape = way;
    trial();
    escape = [] {};
    CHECK(std::uncaught_exceptions() == 0 && logits() == before);
}

static void throwing() { throw std::runtime_error("mine"); }

static std::atomic<bool> is_waiting, was_unwound;

static void * run(void * call) {
    struct Witness {
        ~Witness() { was_unwound = true; }
    } witness;
    (*static_cast<std::function<void()> *>(call))();
    CHECK(!"the call returned");
    return nullptr;
}

static void ends_its_thread(std::function<void()> call, bool is_cancelled) {
    pthread_t thread;
    void * result;
    is_waiting = was_unwound = false;
    CHECK(pthread_create(&thread, nullptr, run, &call) == 0);
    if (is_cancelled) {
        while (!is_waiting) usleep(100);
        pthread_cancel(thread);
    }
    CHECK(pthread_join(thread, &result) == 0 && was_unwound && result == (is_cancelled ? PTHREAD_CANCELED : &ctx));
}

static void thread_ends_in(const std::function<void()> & call) {
    with([] { pthread_exit(&ctx); }, [&] { ends_its_thread(call, false); });
    with([] { for (is_waiting = true;;) pause(); }, [&] { ends_its_thread(call, true); });
}

int main(int argc, char ** argv) {
    CHECK(argc == 2);
    path = argv[1];
    llama_log_set([](ggml_log_level level, const char *, void *) { if (level == GGML_LOG_LEVEL_ERROR) escape(); }, nullptr);
    llama_context_params params = llama_context_default_params();
    params.abort_callback = [](void *) { return escape(), false; };
    CHECK((model = load()) && (ctx = llama_init_from_model(model, params)));

    static llama_sampler_i own = {};
    own.apply = [](llama_sampler *, llama_token_data_array *) { escape(); };
    own.accept = [](llama_sampler *, llama_token) { escape(); };
    own.reset = [](llama_sampler *) { escape(); };
    own.clone = [](const llama_sampler *) { return escape(), llama_sampler_init(&own, nullptr); };
    chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    llama_sampler_chain_add(chain, llama_sampler_init(&own, nullptr));
    llama_sampler_chain_add(chain, llama_sampler_init_greedy());

    for (const auto & call : calls) {
        with(throwing, [&] {
            try {
                call();
                CHECK(!"the call returned");
            } catch (const std::runtime_error & error) {
                CHECK(strcmp(error.what(), "mine") == 0);
            }
        });
        // With nobody to catch it.
        with(throwing, call);
        thread_ends_in(call);
    }

    thread_ends_in(load);
    bool has_thrown = false;
    with([&] { if (!has_thrown) has_thrown = true, throwing(); }, [] {
        try {
            CHECK(!load() && strstr(llama_rs_last_error(), "threw an exception"));
        } catch (...) {
            CHECK(!"llama.cpp catches it");
        }
    });

    // A cancellation waits for the host's own code, though a load reads files.
    with([] {}, [] {
        ends_its_thread([] {
            for (is_waiting = true;; pthread_testcancel()) llama_model_free(load());
        }, true);
    });
    return 0;
}

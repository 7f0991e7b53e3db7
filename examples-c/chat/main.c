// A chat in the terminal.
#include <llama.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "conversation.h"
#include "options.h"
#include "terminal.h"

enum { PENALTY_WINDOW = 64, EXIT_INTERRUPTED = 130 };

struct chat {
    struct options options;
    struct llama_model * model;
    struct llama_context * ctx;
    struct llama_batch_ext * batch;
    struct llama_sampler * sampler;
    struct conversation conversation;
    struct tokens cached; // What the context has computed.
    int32_t n_ctx;
};

// Tokens and the time that they took.
struct tally {
    int32_t tokens;
    int64_t microseconds;
};

static double per_second(struct tally tally) {
    return tally.microseconds > 0 ? tally.tokens * 1e6 / (double) tally.microseconds : 0;
}

static void log_line(enum ggml_log_level level, const char * text, void * verbose) {
    static bool shown;
    // After Ctrl-C the library reports the cancellation, which is no news.
    bool is_problem = (level == GGML_LOG_LEVEL_WARN || level == GGML_LOG_LEVEL_ERROR) && !interrupted();
    if (level != GGML_LOG_LEVEL_CONT) shown = is_problem || *(bool *) verbose;
    if (!shown) return;
    hide_progress();
    fputs(text, stderr);
}

static bool should_abort(void * unused) {
    (void) unused;
    return interrupted();
}

static struct llama_sampler * make_sampler(const struct options * options, const struct llama_vocab * vocab) {
    struct llama_sampler * chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    int32_t n_vocab = llama_vocab_n_tokens(vocab);
    llama_sampler_chain_add(chain, llama_sampler_init_penalties(n_vocab, PENALTY_WINDOW, options->repeat_penalty, 0, 0));
    llama_sampler_chain_add(chain, llama_sampler_init_top_k(options->top_k));
    llama_sampler_chain_add(chain, llama_sampler_init_top_p(options->top_p, 1));
    llama_sampler_chain_add(chain, llama_sampler_init_min_p(options->min_p, 1));
    llama_sampler_chain_add(chain, llama_sampler_init_temp(options->temperature));
    llama_sampler_chain_add(chain, llama_sampler_init_dist(options->seed));
    return chain;
}

static const char * choose_template(const struct chat * chat) {
    if (chat->options.chat_template) return chat->options.chat_template;
    const char * own = llama_model_chat_template(chat->model, NULL);
    if (own && is_known_template(own)) return own;
    note("The model has no chat template that is built in, so chatml is used. --template chooses another.");
    return "chatml";
}

// The library logs the cause of a failure.
static bool start(struct chat * chat) {
    const struct options * options = &chat->options;
    if (options->chat_template && !is_known_template(options->chat_template)) {
        const char * names[256];
        int32_t count = llama_chat_builtin_templates(names, 256);
        fputs("--template takes one of:", stderr);
        for (int32_t i = 0; i < count && i < 256; i++) fprintf(stderr, " %s", names[i]);
        fputc('\n', stderr);
        return false;
    }

    struct llama_model_params model_params = llama_model_default_params();
    model_params.progress_callback = show_progress;
    chat->model = llama_model_load_from_file(options->model, model_params);
    hide_progress();
    if (!chat->model) return false;
    const struct llama_vocab * vocab = llama_model_get_vocab(chat->model);

    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = (uint32_t) options->context;
    params.n_threads = params.n_threads_batch = options->threads;
    params.abort_callback = should_abort;
    chat->ctx = llama_init_from_model(chat->model, params);
    if (!chat->ctx) return false;
    if (!llama_get_memory(chat->ctx) || llama_vocab_type(vocab) == LLAMA_VOCAB_TYPE_NONE) {
        note("%s is not a model that writes text.", options->model);
        return false;
    }

    // The library rounds the size up.
    chat->n_ctx = options->context ? options->context : (int32_t) llama_n_ctx(chat->ctx);
    chat->batch = llama_batch_ext_init(chat->ctx);
    chat->sampler = make_sampler(options, vocab);
    chat->conversation = (struct conversation) { .vocab = vocab, .chat_template = choose_template(chat) };
    if (options->system) add_message(&chat->conversation, "system", options->system);
    chat->conversation.n_system = chat->conversation.count;
    return true;
}

static void finish(struct chat * chat) {
    remove_messages(&chat->conversation, 0, chat->conversation.count);
    free(chat->conversation.messages);
    free(chat->cached.ids);
    llama_sampler_free(chat->sampler);
    llama_batch_ext_free(chat->batch);
    llama_free(chat->ctx);
    llama_model_free(chat->model);
}

// Makes the context hold exactly these tokens and the logits of the last. What it already has is not computed again.
static bool compute(struct chat * chat, struct tokens tokens, struct tally * tally) {
    struct tokens * cached = &chat->cached;
    int32_t shared = 0;
    while (shared < cached->count && shared < tokens.count - 1 && cached->ids[shared] == tokens.ids[shared]) shared++;
    if (!llama_memory_seq_rm(llama_get_memory(chat->ctx), 0, shared, -1)) {
        llama_memory_clear(llama_get_memory(chat->ctx), false);
        shared = 0;
    }
    cached->count = shared;

    int64_t start_time = llama_time_us();
    while (cached->count < tokens.count) {
        int32_t end = cached->count + (int32_t) llama_n_batch(chat->ctx);
        if (end > tokens.count) end = tokens.count;
        llama_batch_ext_clear(chat->batch);
        for (llama_pos position = cached->count; position < end; position++) {
            int32_t index = llama_batch_ext_add_token(chat->batch, 0, tokens.ids[position]);
            llama_batch_ext_set_pos(chat->batch, index, &position);
            llama_batch_ext_set_output_logits(chat->batch, index, position == tokens.count - 1);
        }
        if (llama_process(chat->ctx, LLAMA_PROCESS_TYPE_DECODE, chat->batch) != 0) return false;
        while (cached->count < end) push_token(cached, tokens.ids[cached->count]);
    }
    tally->tokens += tokens.count - shared;
    tally->microseconds += llama_time_us() - start_time;
    return true;
}

// The prompt followed by the answer so far. When that does not fit, old exchanges are left out until a quarter of
// the context is free or none is left: each cut makes the rest be computed again, so it should not come soon.
static struct tokens fit(const struct chat * chat, struct tokens reply, size_t * n_skipped) {
    const struct conversation * conversation = &chat->conversation;
    for (int32_t limit = chat->n_ctx - 1;; limit = chat->n_ctx - chat->n_ctx / 4, *n_skipped += 2) {
        struct tokens tokens = to_prompt(conversation, *n_skipped);
        for (int32_t i = 0; i < reply.count; i++) push_token(&tokens, reply.ids[i]);
        bool only_the_question = conversation->n_system + *n_skipped + 1 == conversation->count;
        if (tokens.count <= limit || only_the_question) return tokens;
        free(tokens.ids);
    }
}

static void print_token(const struct llama_vocab * vocab, llama_token token, struct text * text) {
    int32_t lstrip = text->length == 0;
    int32_t length = abs(llama_token_to_piece(vocab, token, NULL, 0, lstrip, false));
    char * piece = resize(NULL, (size_t) length, 1);
    llama_token_to_piece(vocab, token, piece, length, lstrip, false);
    fwrite(piece, 1, (size_t) length, stdout);
    fflush(stdout);
    append(text, piece, (size_t) length);
    free(piece);
}

// Streams the answer to a question. Returns false if it failed or was stopped. A question that got no word in
// answer leaves the conversation as it was.
static bool answer(struct chat * chat, const char * question) {
    struct conversation * conversation = &chat->conversation;
    add_message(conversation, "user", question);

    struct tokens reply = { 0 };
    struct text text = { 0 };
    struct tally reading = { 0 }, writing = { 0 };
    size_t n_skipped = 0;
    struct tokens tokens = fit(chat, reply, &n_skipped);
    bool too_long = tokens.count >= chat->n_ctx;
    bool succeeded = !too_long && compute(chat, tokens, &reading);
    const char * ending = "";
    while (succeeded) {
        int64_t start_time = llama_time_us();
        llama_token token = llama_sampler_sample(chat->sampler, chat->ctx, -1);
        writing.microseconds += llama_time_us() - start_time;
        succeeded = token != LLAMA_TOKEN_NULL;
        if (!succeeded || llama_vocab_is_eog(conversation->vocab, token)) break;
        print_token(conversation->vocab, token, &text);
        push_token(&reply, token);
        push_token(&tokens, token);

        bool is_full = tokens.count >= chat->n_ctx;
        if (is_full) {
            free(tokens.ids);
            tokens = fit(chat, reply, &n_skipped);
        }
        if (tokens.count >= chat->n_ctx || reply.count == chat->options.max_tokens) {
            ending = tokens.count >= chat->n_ctx ? "; cut off, the context is full" : "; cut off at --max-tokens";
            break;
        }
        succeeded = compute(chat, tokens, is_full ? &reading : &writing) && !interrupted();
    }

    if (text.length > 0 || interrupted()) putchar('\n');
    fflush(stdout);
    if (too_long) {
        note("That takes %d tokens, and the context has room for %d. Shorten it or raise --context.", tokens.count,
             chat->n_ctx - 1);
    } else if (reply.count > 0 || succeeded) {
        note("[read %d tokens at %.1f tokens/s; wrote %d at %.1f tokens/s; context %d/%d%s]", reading.tokens,
             per_second(reading), reply.count, per_second(writing), tokens.count, chat->n_ctx,
             interrupted() ? "; stopped" : ending);
    }

    if (text.length == 0) {
        remove_messages(conversation, conversation->count - 1, 1);
    } else {
        add_message(conversation, "assistant", text.bytes);
        remove_messages(conversation, conversation->n_system, n_skipped);
        if (n_skipped > 0) note("[the context was full: forgot the %zu oldest messages]", n_skipped);
    }
    free(tokens.ids);
    free(reply.ids);
    free(text.bytes);
    return succeeded;
}

// Forgets up to `count` of the latest messages.
static void forget(struct conversation * conversation, size_t count) {
    size_t available = conversation->count - conversation->n_system;
    if (count > available) count = available;
    remove_messages(conversation, conversation->count - count, count);
    note("[forgot %zu messages]", count);
}

static bool is_blank(const char * text) {
    return text[strspn(text, " \t\r\n")] == '\0';
}

static void converse(struct chat * chat) {
    if (isatty(STDIN_FILENO)) {
        char description[128];
        llama_model_desc(chat->model, description, sizeof description);
        note("%s, context of %d tokens. /help lists the commands.", description, chat->n_ctx);
    }
    char * message;
    while ((message = read_message()) && strcmp(message, "/exit") != 0 && strcmp(message, "/quit") != 0) {
        if (strcmp(message, "/help") == 0) {
            fputs(chat_help, stderr);
        } else if (strcmp(message, "/clear") == 0) {
            forget(&chat->conversation, SIZE_MAX);
        } else if (strcmp(message, "/undo") == 0) {
            forget(&chat->conversation, 2);
        } else if (!is_blank(message)) {
            answer(chat, message);
        }
        free(message);
        // Only someone at a terminal can ask something else after Ctrl-C.
        if (isatty(STDIN_FILENO)) forget_interrupt();
    }
    free(message);
}

static bool answer_once(struct chat * chat) {
    char * piped = strcmp(chat->options.prompt, "-") == 0 ? read_all() : NULL;
    const char * prompt = piped ? piped : chat->options.prompt;
    if (is_blank(prompt)) note("The prompt is empty.");
    bool succeeded = !is_blank(prompt) && answer(chat, prompt);
    free(piped);
    return succeeded;
}

int main(int argc, char ** argv) {
    struct chat chat = { .options = parse_options(argc, argv) };
    catch_interrupts();
    llama_log_set(log_line, &chat.options.verbose);
    llama_backend_init();

    bool succeeded = start(&chat);
    if (succeeded && chat.options.prompt) {
        succeeded = answer_once(&chat);
    } else if (succeeded) {
        converse(&chat);
    }
    finish(&chat);
    llama_backend_free();
    return interrupted() ? EXIT_INTERRUPTED : succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}

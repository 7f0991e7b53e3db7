// Making and freeing contexts, and the list of their sessions.
#include "session.h"

#include <pthread.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct session * sessions;

// The link that leads to the session of `ctx`, or else the one that ends the list. Needs the lock.
static struct session ** link_to(const struct llama_context * ctx) {
    struct session ** link = &sessions;
    while (*link && (*link)->ctx != ctx) link = &(*link)->next;
    return link;
}

struct session * session_of(const struct llama_context * ctx) {
    pthread_mutex_lock(&lock);
    struct session * session = *link_to(ctx);
    pthread_mutex_unlock(&lock);
    if (!session) llama_rs_report_error(ctx ? "the context has been freed" : "the context is NULL");
    return session;
}

void for_each_session(void (*visit)(struct session * session, void * data), void * data) {
    pthread_mutex_lock(&lock);
    for (struct session * session = sessions; session; session = session->next) visit(session, data);
    pthread_mutex_unlock(&lock);
}

struct bridge_context_params bridge_context_default_params(void) {
    struct bridge_context_params params = { .current = llama_context_default_params(), .defrag_thold = -1 };
    if (!has_llama_model_is_hybrid) {
        params.current.yarn_attn_factor = 1;
        params.current.yarn_beta_fast = 32;
        params.current.yarn_beta_slow = 1;
    }
    return params;
}

struct llama_context_params lower_context_params(struct bridge_context_params params) {
    if (!has_llama_flash_attn_type) {
        params.current.flash_attn_type =
            params.flash_attn ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    }
    // Before there was a choice, all sequences shared one cache.
    if (!has_kv_unified) params.current.kv_unified = true;
    return params.current;
}

struct llama_context * bridge_init_from_model(struct llama_model * model, struct bridge_context_params params) {
    struct session * session = layer_allocate(1, sizeof *session);
    struct llama_context * ctx = session ? llama_init_from_model(model, lower_context_params(params)) : NULL;
    if (!ctx) {
        free(session);
        return NULL;
    }
    llama_rs_set_batch_rules(ctx, positions_are_free(), !has_llama_process);
    *session = (struct session) { .ctx = ctx, .params = params, .last.token = LLAMA_TOKEN_NULL };

    pthread_mutex_lock(&lock);
    session->next = sessions;
    sessions = session;
    pthread_mutex_unlock(&lock);
    return ctx;
}

void bridge_free(struct llama_context * ctx) {
    pthread_mutex_lock(&lock);
    struct session ** link = link_to(ctx);
    struct session * session = *link;
    if (session) *link = session->next;
    pthread_mutex_unlock(&lock);

    if (session) {
        free(session->adapters);
        free(session->scales);
        free(session);
    }
    llama_free(ctx);
}

// A warm-up batch ran every expert in order to page it in. Here loading decides what is resident.
void bridge_set_warmup(struct llama_context * ctx, bool warmup) {
    (void) ctx, (void) warmup;
}

void bridge_set_embeddings_nextn__unmasked(struct llama_context * ctx, bool value) {
    llama_set_embeddings_nextn(ctx, value, false);
}

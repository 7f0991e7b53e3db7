// The messages so far, and their form as the model's tokens.
#pragma once

#include <llama.h>

struct tokens {
    llama_token * ids;
    int32_t count;
};

void push_token(struct tokens * tokens, llama_token id);

struct conversation {
    const struct llama_vocab * vocab;
    const char * chat_template;
    llama_chat_message * messages;
    size_t count;
    size_t n_system; // Messages at the start that are never forgotten. Questions and answers follow in turn.
};

bool is_known_template(const char * chat_template);

// Copies the text.
void add_message(struct conversation * conversation, const char * role, const char * text);
void remove_messages(struct conversation * conversation, size_t first, size_t count);

// The prompt for the next answer, without the first n_skipped messages after the system's. The caller frees `ids`.
struct tokens to_prompt(const struct conversation * conversation, size_t n_skipped);

#include "conversation.h"

#include <stdlib.h>
#include <string.h>

#include "terminal.h"

void push_token(struct tokens * tokens, llama_token id) {
    tokens->ids = resize(tokens->ids, (size_t) tokens->count + 1, sizeof id);
    tokens->ids[tokens->count++] = id;
}

static struct tokens tokenize(const struct llama_vocab * vocab, const char * text, bool add_special) {
    int32_t length = (int32_t) strlen(text);
    int32_t needed = llama_tokenize(vocab, text, length, NULL, 0, add_special, true);
    struct tokens tokens = { .count = needed == INT32_MIN ? 0 : -needed };
    tokens.ids = resize(NULL, (size_t) tokens.count, sizeof *tokens.ids);
    llama_tokenize(vocab, text, length, tokens.ids, tokens.count, add_special, true);
    return tokens;
}

// The whole prompt is tokenized with control tokens on, for the template's sake. So that a message which mentions
// one, such as <|im_end|>, stays text, a zero-width space goes after the token's first character.
static char * as_plain_text(const struct llama_vocab * vocab, const char * text) {
    struct text plain = { 0 };
    struct tokens tokens = tokenize(vocab, text, false);
    for (int32_t i = 0; i < tokens.count; i++) {
        if (!llama_vocab_is_control(vocab, tokens.ids[i])) continue;
        const char * at = strstr(text, llama_vocab_get_text(vocab, tokens.ids[i]));
        if (!at || !*at) continue;
        do at++;
        while ((*at & 0xC0) == 0x80);
        append(&plain, text, (size_t) (at - text));
        append(&plain, "\xE2\x80\x8B", 3);
        text = at;
    }
    append(&plain, text, strlen(text));
    free(tokens.ids);
    return plain.bytes;
}

bool is_known_template(const char * chat_template) {
    return llama_chat_apply_template(chat_template, &(llama_chat_message) { "user", "" }, 1, true, NULL, 0) >= 0;
}

void add_message(struct conversation * conversation, const char * role, const char * text) {
    conversation->messages = resize(conversation->messages, conversation->count + 1, sizeof(llama_chat_message));
    conversation->messages[conversation->count++] =
        (llama_chat_message) { role, as_plain_text(conversation->vocab, text) };
}

void remove_messages(struct conversation * conversation, size_t first, size_t count) {
    if (count == 0) return;
    llama_chat_message * removed = conversation->messages + first;
    for (size_t i = 0; i < count; i++) free((char *) removed[i].content);
    conversation->count -= count;
    memmove(removed, removed + count, (conversation->count - first) * sizeof *removed);
}

struct tokens to_prompt(const struct conversation * conversation, size_t n_skipped) {
    size_t count = conversation->count - n_skipped;
    llama_chat_message * kept = resize(NULL, count, sizeof *kept);
    for (size_t i = 0; i < count; i++) kept[i] = conversation->messages[i < conversation->n_system ? i : i + n_skipped];

    int32_t length = llama_chat_apply_template(conversation->chat_template, kept, count, true, NULL, 0);
    if (length < 0) length = 0;
    char * text = resize(NULL, (size_t) length + 1, 1);
    llama_chat_apply_template(conversation->chat_template, kept, count, true, text, length);
    text[length] = '\0';

    struct tokens tokens = tokenize(conversation->vocab, text, true);
    free(text);
    free(kept);
    return tokens;
}

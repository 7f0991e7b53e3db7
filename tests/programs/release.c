// A stand-in for another release, to be compiled against its header: the library with -DLIBRARY, or else a program
// that asks for the default parameters and prints the files that it has mapped. -DVENDOR adds a function to both.
#include <llama.h>
#include <stdio.h>

int llama_vendor_pin(void);

#ifdef LIBRARY

struct llama_batch llama_batch_get_one(llama_token * tokens, int32_t n_tokens) {
    return (struct llama_batch) { .n_tokens = n_tokens, .token = tokens };
}

struct llama_model_params llama_model_default_params(void) {
    return (struct llama_model_params) {
        .n_gpu_layers = -1,
        .split_mode = LLAMA_SPLIT_MODE_LAYER,
        .load_mode = LLAMA_LOAD_MODE_AUTO,
        .lazy_mode = LLAMA_LAZY_MODE_AUTO,
        .use_extra_bufts = true,
    };
}

struct llama_context_params llama_context_default_params(void) {
    return (struct llama_context_params) { .n_ctx = 512, .n_batch = 2048, .n_ubatch = 512 };
}

// As in upstream, one export calls another.
uint32_t llama_n_batch(const struct llama_context * ctx) {
    return ctx ? 0 : llama_context_default_params().n_batch;
}

#    ifdef VENDOR
int llama_vendor_pin(void) {
    return 0;
}
#    endif

#else

int main(void) {
    llama_model_default_params();
    llama_context_default_params();
#    ifdef VENDOR
    llama_vendor_pin();
#    endif
    FILE * maps = fopen("/proc/self/maps", "r");
    for (char line[4096]; fgets(line, sizeof line, maps);) fputs(line, stdout);
    return 0;
}

#endif

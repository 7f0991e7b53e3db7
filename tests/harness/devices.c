// ggml's devices, and what a context has on them.
#define _GNU_SOURCE
#include "harness.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

// As the stock tools do: loads the plug-in in GGML_BACKEND_PATH, and adds the servers in LLAMA_ARG_RPC.
__attribute__((constructor)) static void add_devices(void) {
    if (getenv("GGML_BACKEND_PATH")) ggml_backend_load_all();
    if (!getenv("LLAMA_ARG_RPC")) return;
    ggml_backend_reg_t (*add_server)(const char *) = (ggml_backend_reg_t(*)(const char *))
        ggml_backend_reg_get_proc_address(ggml_backend_reg_by_name("RPC"), "ggml_backend_rpc_add_server");
    char * servers = strdup(getenv("LLAMA_ARG_RPC"));
    for (char * server = strtok(servers, ","); server; server = strtok(NULL, ",")) {
        ggml_backend_register(add_server(server));
    }
    free(servers);
}

// NAME is CPU, or the number of a GPU.
static ggml_backend_dev_t find_device(const char * name) {
    if (strcmp(name, "CPU") == 0) return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    int before = atoi(name);
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
        ggml_backend_dev_t device = ggml_backend_dev_get(i);
        if (ggml_backend_dev_type(device) != GGML_BACKEND_DEVICE_TYPE_CPU && before-- == 0) return device;
    }
    script_error("there is no device %s", name);
}

// Each of the fields device=DEVICE|none, share=NUMBER and override=DEVICE:PATTERN may be repeated.
bool add_to_device_list(struct llama_model_params * params, const char * name, char * value) {
    static size_t n_devices, n_shares, n_overrides;
    static float * shares;
    static struct llama_model_tensor_buft_override * overrides;
    if (strcmp(name, "device") == 0) {
        if (!params->devices) n_devices = 0, params->devices = scratch(args_left() + 1, sizeof *params->devices);
        params->devices[n_devices++] = strcmp(value, "none") ? find_device(value) : NULL;
    } else if (strcmp(name, "share") == 0) {
        if (!params->tensor_split) n_shares = 0, shares = scratch(llama_max_devices(), sizeof *shares);
        shares[n_shares++] = strtof(value, NULL);
        params->tensor_split = shares;
    } else if (strcmp(name, "override") == 0) {
        if (!params->tensor_buft_overrides) n_overrides = 0, overrides = scratch(args_left() + 1, sizeof *overrides);
        overrides[n_overrides].buft = ggml_backend_dev_buffer_type(find_device(strsep(&value, ":")));
        overrides[n_overrides++].pattern = value;
        params->tensor_buft_overrides = overrides;
    } else {
        return false;
    }
    return true;
}

// libstdc++'s std::map from a buffer type to llama_memory_breakdown_data.
struct entry {
    int colour;
    struct entry *parent, *left, *right;
    ggml_backend_buffer_type_t type;
    size_t bytes[3];
};

struct map {
    size_t comparator;
    int colour;
    struct entry *root, *first, *last;
    size_t count;
};

static void add_up(const struct entry * entry, ggml_backend_dev_t device, size_t sums[3]) {
    if (!entry) return;
    bool is_host = ggml_backend_buft_is_host(entry->type);
    if (is_host ? device == find_device("CPU") : device == ggml_backend_buft_get_device(entry->type)) {
        for (int i = 0; i < 3; i++) sums[i] += entry->bytes[i];
    }
    add_up(entry->left, device, sums);
    add_up(entry->right, device, sums);
}

// breakdown DEVICE: its bytes for the model, for the context's memory and for computing
COMMAND(breakdown) {
    struct map (*breakdown)(const struct llama_context *) =
        (struct map(*)(const struct llama_context *)) dlsym(RTLD_DEFAULT, "_Z26llama_get_memory_breakdownPK13llama_context");
    size_t sums[3] = { 0 };
    add_up(breakdown(ctx).root, find_device(arg_text()), sums);
    for (int i = 0; i < 3; i++) put_int((int64_t) sums[i]);
}

static bool count_down(void * calls) {
    return (*(int64_t *) calls)-- == 0;
}

// abort_after CALLS: the abort callback says yes once, after so many noes
COMMAND(abort_after) {
    static int64_t calls;
    calls = arg_int();
    llama_set_abort_callback(ctx, count_down, &calls);
}

// supports: GPU offload, and RPC
COMMAND(supports) {
    put_int(llama_supports_gpu_offload());
    put_int(llama_supports_rpc());
}

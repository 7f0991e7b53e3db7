// Model and context parameters, given by the names of their fields. Enums are given as integers.
#include "harness.h"

#include <stdlib.h>
#include <string.h>

// Splits FIELD=VALUE in place and returns the value.
static char * split_value(char * argument) {
    char * equals = strchr(argument, '=');
    if (!equals) script_error("%s is not FIELD=VALUE", argument);
    *equals = '\0';
    return equals + 1;
}

#define SET_FIELD(field)                                                                                      \
    if (strcmp(name, #field) == 0) {                                                                          \
        params.field = _Generic(params.field, float: strtof(value, NULL), default: strtoll(value, NULL, 10)); \
        continue;                                                                                             \
    }

// VALUE is int:N, float:X, bool:0, bool:1 or str:TEXT.
static void parse_override(const char * key, const char * value, struct llama_model_kv_override * entry) {
    snprintf(entry->key, sizeof entry->key, "%s", key);
    if (strncmp(value, "int:", 4) == 0) {
        entry->tag = LLAMA_KV_OVERRIDE_TYPE_INT;
        entry->val_i64 = strtoll(value + 4, NULL, 10);
    } else if (strncmp(value, "float:", 6) == 0) {
        entry->tag = LLAMA_KV_OVERRIDE_TYPE_FLOAT;
        entry->val_f64 = strtod(value + 6, NULL);
    } else if (strncmp(value, "bool:", 5) == 0) {
        entry->tag = LLAMA_KV_OVERRIDE_TYPE_BOOL;
        entry->val_bool = value[5] == '1';
    } else if (strncmp(value, "str:", 4) == 0) {
        entry->tag = LLAMA_KV_OVERRIDE_TYPE_STR;
        snprintf(entry->val_str, sizeof entry->val_str, "%s", value + 4);
    } else {
        script_error("the override %s has no type", value);
    }
}

// A name with a dot in it overrides that metadata key.
struct llama_model_params arg_model_params(void) {
    struct llama_model_params params = llama_model_default_params();
    struct llama_model_kv_override * overrides = scratch(args_left() + 1, sizeof *overrides);
    size_t n_overrides = 0;
    while (has_arg()) {
        char * name = arg_text();
        char * value = split_value(name);
        if (add_to_device_list && add_to_device_list(&params, name, value)) continue;
        SET_FIELD(n_gpu_layers)
        SET_FIELD(split_mode)
        SET_FIELD(load_mode)
        SET_FIELD(lazy_mode)
        SET_FIELD(main_gpu)
        SET_FIELD(vocab_only)
        SET_FIELD(check_tensors)
        SET_FIELD(use_extra_bufts)
        SET_FIELD(no_host)
        SET_FIELD(no_alloc)
        SET_FIELD(load_mtp)
        if (!strchr(name, '.')) script_error("llama_model_params has no field %s", name);
        parse_override(name, value, &overrides[n_overrides++]);
        params.kv_overrides = overrides;
    }
    return params;
}

// Contexts get one thread unless the script asks for more, so that tests do not compete for cores.
struct llama_context_params arg_context_params(void) {
    struct llama_context_params params = llama_context_default_params();
    params.n_threads = params.n_threads_batch = 1;
    while (has_arg()) {
        char * name = arg_text();
        const char * value = split_value(name);
        SET_FIELD(n_ctx)
        SET_FIELD(n_batch)
        SET_FIELD(n_ubatch)
        SET_FIELD(n_seq_max)
        SET_FIELD(n_rs_seq)
        SET_FIELD(n_outputs_max)
        SET_FIELD(n_outputs_max_per_seq)
        SET_FIELD(n_threads)
        SET_FIELD(n_threads_batch)
        SET_FIELD(ctx_type)
        SET_FIELD(rope_scaling_type)
        SET_FIELD(pooling_type)
        SET_FIELD(attention_type)
        SET_FIELD(flash_attn_type)
        SET_FIELD(rope_freq_base)
        SET_FIELD(rope_freq_scale)
        SET_FIELD(yarn_ext_factor)
        SET_FIELD(yarn_attn_factor)
        SET_FIELD(yarn_beta_fast)
        SET_FIELD(yarn_beta_slow)
        SET_FIELD(yarn_orig_ctx)
        SET_FIELD(type_k)
        SET_FIELD(type_v)
        SET_FIELD(moe_cache_size)
        SET_FIELD(moe_cache_cpu_share)
        SET_FIELD(embeddings)
        SET_FIELD(offload_kqv)
        SET_FIELD(no_perf)
        SET_FIELD(op_offload)
        SET_FIELD(swa_full)
        SET_FIELD(kv_unified)
        script_error("llama_context_params has no field %s", name);
    }
    return params;
}

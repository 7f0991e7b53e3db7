// Owning pointers for C++: llama_model_ptr, llama_context_ptr and so on.
#pragma once

#ifndef __cplusplus
#    error "llama-cpp.h needs C++; C programs include llama.h"
#endif

#include <memory>

#include "llama.h"

#define LLAMA_RS_OWNER(type, release)                                   \
    struct type##_deleter {                                             \
        void operator()(type * object) const { release(object); }       \
    };                                                                  \
    using type##_ptr = std::unique_ptr<type, type##_deleter>

LLAMA_RS_OWNER(llama_adapter_lora, llama_adapter_lora_free);
LLAMA_RS_OWNER(llama_batch_ext, llama_batch_ext_free);
LLAMA_RS_OWNER(llama_context, llama_free);
LLAMA_RS_OWNER(llama_model, llama_model_free);
LLAMA_RS_OWNER(llama_sampler, llama_sampler_free);

#undef LLAMA_RS_OWNER

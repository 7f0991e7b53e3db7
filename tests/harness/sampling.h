// What the sampler and grammar commands share.
#pragma once

#include "harness.h"

// Takes the next argument as the number of a slot that `sampler` has filled.
struct llama_sampler * arg_sampler(void);

// Numbers that are the same on every run and with either library.
uint32_t next_random(uint64_t * state);

// Lists the tokens from 0 to `count` in `data`, with logits of zero.
llama_token_data_array list_tokens(llama_token_data * data, int32_t count);

// Folds a value into a checksum.
int32_t mix(int32_t checksum, uint32_t value);

double now_us(void);

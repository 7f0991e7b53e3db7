// The comparison harness: reads one command a line and prints what the library answered.
//
// A line is a command's name and its arguments, separated by spaces. In an argument, %XX stands for a byte and a
// lone % for the empty string. Each command prints one line: the values it passed to put_*(), as a JSON array.
//
// To add commands, add a .c file to this folder and define them with COMMAND.
#pragma once

#include "llama.h"

// Defines a command. Its body takes arguments with arg_*() and answers with put_*().
#define COMMAND(name)                                                    \
    static void command_##name(void);                                    \
    __attribute__((constructor)) static void register_##name(void) {     \
        register_command(#name, command_##name);                         \
    }                                                                    \
    static void command_##name(void)

void register_command(const char * name, void (*run)(void));

// What the commands work on. Each is NULL until `model` or `context` has succeeded.
extern struct llama_model * model;
extern const struct llama_vocab * vocab;
extern struct llama_context * ctx;

// Ends the run. For mistakes in a script, not for errors that the library reports.
__attribute__((noreturn, format(printf, 1, 2))) void script_error(const char * format, ...);

// Zeroed memory that is freed when the command returns.
void * scratch(size_t count, size_t size);

// Each call takes the next argument. C leaves the order of a call's arguments open, so read them into variables.
bool has_arg(void);
size_t args_left(void);
int64_t arg_int(void);
double arg_float(void);
char * arg_text(void);           // ends in a NUL; valid until the command returns
char * arg_bytes(size_t * size); // the same, for text that may hold NULs
int32_t * arg_ints(int32_t * count); // all remaining arguments
float * arg_floats(int32_t * count); // all remaining arguments

void put_int(int64_t value);
void put_float(double value);
void put_text(const char * text);                // NULL becomes None
void put_bytes(const void * data, size_t size);  // a str with one character for each byte
void put_ints(const int32_t * values, size_t count); // a list; NULL becomes None
void put_floats(const float * values, size_t count); // a numpy array; NULL becomes None

// Take all remaining arguments as FIELD=VALUE over the defaults. See params.c.
// Builds for other releases go without devices.c.
__attribute__((weak)) bool add_to_device_list(struct llama_model_params * params, const char * name, char * value);
struct llama_model_params arg_model_params(void);
struct llama_context_params arg_context_params(void);

// Takes all remaining arguments as TOKEN[@POSITION][/SEQUENCE,...][!], where ! asks for the token's output.
// Positions, sequences or output flags that no token gives are left NULL, so the library fills them in.
struct llama_batch arg_batch(void);

// Replace the current object, freeing it first, and answer 1, or 0 for NULL.
void use_model(struct llama_model * loaded);
void use_context(struct llama_context * created);

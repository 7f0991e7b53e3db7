// What libggml-rs serves. With it preloaded, these commands ask it instead of the stock ggml.
#include "harness.h"

// ggml_type TYPE
COMMAND(ggml_type) {
    enum ggml_type type = (enum ggml_type) arg_int();
    put_text(ggml_type_name(type));
    put_int(ggml_blck_size(type));
    put_int((int64_t) ggml_type_size(type));
    put_int((int64_t) ggml_row_size(type, 512));
    put_int(ggml_is_quantized(type));
}

COMMAND(ggml_devices) {
    ggml_backend_load_all();
    ggml_backend_dev_t device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    struct ggml_backend_dev_props props;
    ggml_backend_dev_get_props(device, &props);
    put_int((int64_t) ggml_backend_dev_count());
    put_int((int64_t) ggml_backend_reg_count());
    put_int(device == ggml_backend_dev_get(0) && device == ggml_backend_dev_by_name("cpu"));
    put_int(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_GPU) == NULL);
    put_text(ggml_backend_reg_name(ggml_backend_dev_backend_reg(device)));
    put_text(ggml_backend_buft_name(ggml_backend_dev_buffer_type(device)));
    put_text(props.name);
    put_text(props.description);
    put_int(props.type);
    put_int((int64_t) props.memory_total);
}

static void put_array(const struct gguf_context * file, int64_t id) {
    static const size_t sizes[GGUF_TYPE_COUNT] = { 1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8 };
    enum gguf_type type = gguf_get_arr_type(file, id);
    size_t count = gguf_get_arr_n(file, id);
    put_text(gguf_type_name(type));
    if (type != GGUF_TYPE_STRING) {
        put_bytes(gguf_get_arr_data(file, id), count * sizes[type]);
        return;
    }
    for (size_t i = 0; i < count; i++) put_text(gguf_get_arr_str(file, id, i));
}

static void put_value(const struct gguf_context * file, int64_t id) {
    switch (gguf_get_kv_type(file, id)) {
        case GGUF_TYPE_UINT8: put_int(gguf_get_val_u8(file, id)); break;
        case GGUF_TYPE_INT8: put_int(gguf_get_val_i8(file, id)); break;
        case GGUF_TYPE_UINT16: put_int(gguf_get_val_u16(file, id)); break;
        case GGUF_TYPE_INT16: put_int(gguf_get_val_i16(file, id)); break;
        case GGUF_TYPE_UINT32: put_int(gguf_get_val_u32(file, id)); break;
        case GGUF_TYPE_INT32: put_int(gguf_get_val_i32(file, id)); break;
        case GGUF_TYPE_UINT64: put_int((int64_t) gguf_get_val_u64(file, id)); break;
        case GGUF_TYPE_INT64: put_int(gguf_get_val_i64(file, id)); break;
        case GGUF_TYPE_FLOAT32: put_float(gguf_get_val_f32(file, id)); break;
        case GGUF_TYPE_FLOAT64: put_float(gguf_get_val_f64(file, id)); break;
        case GGUF_TYPE_BOOL: put_int(gguf_get_val_bool(file, id)); break;
        case GGUF_TYPE_STRING: put_text(gguf_get_val_str(file, id)); break;
        default: put_array(file, id);
    }
}

// gguf_dump PATH: all that gguf.h tells about a file, or nothing if it cannot be read.
COMMAND(gguf_dump) {
    struct gguf_context * file = gguf_init_from_file(arg_text(), (struct gguf_init_params) { .no_alloc = true });
    if (!file) return;
    put_int(gguf_get_version(file));
    put_int((int64_t) gguf_get_alignment(file));
    put_int((int64_t) gguf_get_data_offset(file));
    put_int(gguf_find_key(file, "no such key"));
    for (int64_t id = 0; id < gguf_get_n_kv(file); id++) {
        put_text(gguf_get_key(file, id));
        put_int(gguf_find_key(file, gguf_get_key(file, id)));
        put_text(gguf_type_name(gguf_get_kv_type(file, id)));
        put_value(file, id);
    }
    for (int64_t id = 0; id < gguf_get_n_tensors(file); id++) {
        put_text(gguf_get_tensor_name(file, id));
        put_int(gguf_find_tensor(file, gguf_get_tensor_name(file, id)));
        put_int(gguf_get_tensor_type(file, id));
        put_int((int64_t) gguf_get_tensor_offset(file, id));
        put_int((int64_t) gguf_get_tensor_size(file, id));
        for (int i = 0; i < GGML_MAX_DIMS; i++) put_int(gguf_get_tensor_ne(file, id)[i]);
    }
    gguf_free(file);
}

// gguf_u32 PATH ID: asks without looking at the type first.
COMMAND(gguf_u32) {
    struct gguf_context * file = gguf_init_from_file(arg_text(), (struct gguf_init_params) { .no_alloc = true });
    put_int(gguf_get_val_u32(file, arg_int()));
    gguf_free(file);
}

//! The reading half of `gguf.h`. Where stock ggml aborts, on a bad id or the wrong type, these log and return
//! zero, NULL or an empty string.

use std::ffi::{CStr, c_char, c_void};
use std::fs::File;
use std::io::Read;
use std::ptr;

use llama_rs_gguf::ValueType;

use super::log::guard;
use super::pointers::{path, slice, text};
use crate::error::{Result, Within};
use crate::gguf::{GgufContext, GgufTensor, KeyValue, type_name};

const GGUF_TYPE_COUNT: u32 = ValueType::ALL.len() as u32;
const GGML_TYPE_COUNT: u32 = 44;

/// A `const struct gguf_context *`.
type Handle<'a> = Option<&'a GgufContext>;

#[repr(C)]
struct gguf_init_params {
    no_alloc: bool,
    ctx: *mut c_void,
}

fn init(input: &mut dyn Read, size: u64, params: &gguf_init_params) -> Result<Option<Box<GgufContext>>> {
    if !params.ctx.is_null() {
        return Err(unsupported!("only metadata can be read: gguf_init_params.ctx must be NULL"));
    }
    GgufContext::read(input, size).map(|header| Some(Box::new(header)))
}

fn header(ctx: Handle<'_>) -> Result<&GgufContext> {
    ctx.ok_or_else(|| invalid!("the gguf_context is NULL"))
}

fn item<'a, T>(items: &'a [T], id: i64, what: &str) -> Result<&'a T> {
    usize::try_from(id).ok().and_then(|at| items.get(at)).ok_or_else(|| invalid!("no {what} has the id {id}"))
}

fn pair(ctx: Handle<'_>, id: i64) -> Result<&KeyValue> {
    item(&header(ctx)?.pairs, id, "key")
}

fn tensor(ctx: Handle<'_>, id: i64) -> Result<&GgufTensor> {
    item(&header(ctx)?.tensors, id, "tensor")
}

unsafe fn find<'a>(mut names: impl Iterator<Item = &'a CStr>, wanted: *const c_char) -> Result<i64> {
    // SAFETY: the caller's contract.
    let wanted = unsafe { text(wanted, "the name") }?;
    Ok(names.position(|name| name.to_bytes() == wanted).map_or(-1, |at| at as i64))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gguf_init_from_file(
    fname: *const c_char,
    params: gguf_init_params,
) -> Option<Box<GgufContext>> {
    guard(None, || {
        // SAFETY: the caller's contract.
        let path = unsafe { path(fname, "fname") }?;
        // Opening a pipe would wait for a writer.
        let status = path.metadata().within(|| path.display())?;
        ensure!(status.is_file(), "{}: not a regular file", path.display());
        let mut file = File::open(path).within(|| path.display())?;
        init(&mut file, status.len(), &params).within(|| path.display())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gguf_init_from_buffer(
    data: *const u8,
    size: usize,
    params: gguf_init_params,
) -> Option<Box<GgufContext>> {
    // SAFETY: the caller's contract.
    guard(None, || init(&mut unsafe { slice(data, size, "data") }?, size as u64, &params))
}

#[unsafe(no_mangle)]
extern "C" fn gguf_free(ctx: Option<Box<GgufContext>>) {
    drop(ctx);
}

#[unsafe(no_mangle)]
extern "C" fn gguf_type_name(ty: u32) -> *const c_char {
    ValueType::ALL.get(ty as usize).map_or(ptr::null(), |&ty| type_name(ty).as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gguf_find_key(ctx: Handle, key: *const c_char) -> i64 {
    // SAFETY: the caller's contract.
    guard(-1, || unsafe { find(header(ctx)?.pairs.iter().map(|pair| &*pair.key), key) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gguf_find_tensor(ctx: Handle, name: *const c_char) -> i64 {
    // SAFETY: the caller's contract.
    guard(-1, || unsafe { find(header(ctx)?.tensors.iter().map(|tensor| &*tensor.name), name) })
}

#[unsafe(no_mangle)]
extern "C" fn gguf_get_arr_str(ctx: Handle, key_id: i64, index: usize) -> *const c_char {
    guard(c"", || pair(ctx, key_id)?.string(index)).as_ptr()
}

/// `name(item = lookup(arguments)) -> type, failure => value;`
macro_rules! getters {
    ($($name:ident($item:ident = $lookup:ident($($id:ident)?)) -> $type:ty, $failure:expr => $value:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(ctx: Handle $(, $id: i64)?) -> $type {
            guard($failure, || {
                let $item = $lookup(ctx $(, $id)?)?;
                Ok($value)
            })
        }
    )*};
}

getters! {
    gguf_get_version(it = header()) -> u32, 0 => it.version;
    gguf_get_alignment(it = header()) -> usize, 0 => it.alignment;
    gguf_get_data_offset(it = header()) -> usize, 0 => it.data_offset;
    gguf_get_n_kv(it = header()) -> i64, 0 => it.pairs.len() as i64;
    gguf_get_n_tensors(it = header()) -> i64, 0 => it.tensors.len() as i64;

    gguf_get_key(it = pair(id)) -> *const c_char, c"".as_ptr() => it.key.as_ptr();
    gguf_get_kv_type(it = pair(id)) -> u32, GGUF_TYPE_COUNT => if it.is_array { ValueType::Array } else { it.element_type } as u32;
    gguf_get_arr_type(it = pair(id)) -> u32, GGUF_TYPE_COUNT => it.element_type as u32;
    gguf_get_arr_n(it = pair(id)) -> usize, 0 => it.len;
    gguf_get_arr_data(it = pair(id)) -> *const u64, ptr::null() => numbers(it)?;
    gguf_get_val_data(it = pair(id)) -> *const u64, ptr::null() => numbers(it)?;
    gguf_get_val_str(it = pair(id)) -> *const c_char, c"".as_ptr() => it.string(0)?.as_ptr();
    gguf_get_val_bool(it = pair(id)) -> bool, false => it.number::<u8>(ValueType::Bool)? != 0;
    gguf_get_val_u8(it = pair(id)) -> u8, 0 => it.number(ValueType::U8)?;
    gguf_get_val_i8(it = pair(id)) -> i8, 0 => it.number(ValueType::I8)?;
    gguf_get_val_u16(it = pair(id)) -> u16, 0 => it.number(ValueType::U16)?;
    gguf_get_val_i16(it = pair(id)) -> i16, 0 => it.number(ValueType::I16)?;
    gguf_get_val_u32(it = pair(id)) -> u32, 0 => it.number(ValueType::U32)?;
    gguf_get_val_i32(it = pair(id)) -> i32, 0 => it.number(ValueType::I32)?;
    gguf_get_val_u64(it = pair(id)) -> u64, 0 => it.number(ValueType::U64)?;
    gguf_get_val_i64(it = pair(id)) -> i64, 0 => it.number(ValueType::I64)?;
    gguf_get_val_f32(it = pair(id)) -> f32, 0.0 => it.number(ValueType::F32)?;
    gguf_get_val_f64(it = pair(id)) -> f64, 0.0 => it.number(ValueType::F64)?;

    gguf_get_tensor_name(it = tensor(id)) -> *const c_char, c"".as_ptr() => it.name.as_ptr();
    gguf_get_tensor_ne(it = tensor(id)) -> *const i64, ptr::null() => it.dims.as_ptr();
    gguf_get_tensor_type(it = tensor(id)) -> u32, GGML_TYPE_COUNT => it.ty as u32;
    gguf_get_tensor_offset(it = tensor(id)) -> usize, 0 => it.offset;
    gguf_get_tensor_size(it = tensor(id)) -> usize, 0 => it.size;
}

fn numbers(pair: &KeyValue) -> Result<*const u64> {
    ensure!(pair.element_type != ValueType::Text, "key {:?} holds strings, not numbers", pair.key);
    Ok(pair.numbers.as_ptr())
}

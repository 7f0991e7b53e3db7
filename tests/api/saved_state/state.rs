//! Saving and restoring state, and states that must be refused.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::ptr::null_mut;

use llama::capi::c_enum::CEnum;
use llama::capi::context_params::llama_context_params;
use llama::capi::context_params::llama_flash_attn_type::LLAMA_FLASH_ATTN_TYPE_DISABLED;
use llama::capi::memory::*;
use llama::capi::state::*;
use llama::quant::TensorType;

use crate::support::session::{Item, Session, assert_cause, text, text_number};
use crate::support::states::*;
use crate::support::{Tiny, c_path, last_error};

const SMALL: Tiny = Tiny { n_layer: 1, ..Tiny::new("llama") };

fn layout(unified: bool, transposed: bool) -> impl FnOnce(&mut llama_context_params) {
    move |params| {
        (params.n_seq_max, params.kv_unified) = (3, unified);
        if transposed {
            params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED.into();
        }
    }
}

/// Sequences 0 and 2 share their first four tokens.
fn fill(session: &Session) {
    session.run(&text(0, 0..7));
    unsafe { llama_memory_seq_cp(session.memory, 0, 2, 0, 4) };
    session.run(&text_number(1, 2, 4..9));
}

fn next() -> Vec<Item> {
    [text(0, 7..8), text(2, 9..10)].concat()
}

#[test]
fn a_state_passes_between_all_layouts() {
    let layouts = [(false, false), (false, true), (true, false), (true, true)];
    for (unified, transposed) in layouts {
        let source = Session::new(layout(unified, transposed));
        fill(&source);
        let (all, one) = (whole(&source), sequence(&source, 2));
        let expected = source.run(&next());
        for (unified, transposed) in layouts {
            let target = Session::new(layout(unified, transposed));
            target.run(&text(1, 0..3));
            assert_eq!(set_whole(&target, &all), all.len(), "{}", last_error());
            assert_eq!((target.run(&next()), target.bounds(1)), (expected.clone(), (-1, -1)));
            assert_eq!(set_sequence(&target, &one, 0), one.len());
            assert_eq!(target.run(&text(0, 9..10))[0], expected[1]);
        }
    }
}

#[test]
fn every_cache_type_is_restored_exactly() {
    use TensorType::*;
    for ty in [F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, IQ4_NL] {
        let session = Session::on(Tiny { head_dim: 64, ..SMALL }, |params| {
            layout(true, true)(params);
            (params.type_k, params.type_v) = (CEnum::from_raw(ty as i32), CEnum::from_raw(ty as i32));
        });
        fill(&session);
        let state = whole(&session);
        let expected = session.run(&next());
        session.clear();
        assert_eq!(unsafe { llama_state_set_data(session.ctx, state.as_ptr(), usize::MAX) }, state.len());
        assert!(whole(&session) == state && session.run(&next()) == expected, "{ty}");
    }
}

#[test]
fn a_state_saved_right_after_a_shift_has_the_keys_rotated() {
    let (source, target) = (Session::new(|_| ()), Session::new(|_| ()));
    source.run(&text(0, 0..8));
    unsafe { llama_memory_seq_add(source.memory, 0, 4, -1, -2) };
    assert_ne!(set_whole(&target, &whole(&source)), 0);
    assert_eq!(target.run(&text(0, 6..7)), source.run(&text(0, 6..7)));
}

#[test]
fn a_state_cut_anywhere_changes_nothing() {
    let (source, target) = (Session::on(SMALL, layout(false, true)), Session::on(SMALL, layout(false, true)));
    source.run(&[text(0, 0..1), text(2, 0..1)].concat());
    target.run(&text_number(1, 0, 0..3));
    let (all, one, before) = (whole(&source), sequence(&source, 2), whole(&target));
    assert!((0..all.len()).all(|len| set_whole(&target, &all[..len]) == 0));
    assert!((0..one.len()).all(|len| set_sequence(&target, &one[..len], 0) == 0));
    assert_cause("cut short");
    assert_eq!(whole(&target), before);
}

#[test]
fn a_damaged_state_is_refused_or_restored_whole() {
    let session = Session::on(SMALL, layout(true, false));
    session.run(&[text(0, 0..1), text(2, 0..1)].concat());
    let state = whole(&session);
    for (at, flip) in (0..state.len()).flat_map(|at| [(at, 0x01), (at, 0xff)]) {
        let mut damaged = state.clone();
        damaged[at] ^= flip;
        if set_whole(&session, &damaged) == 0 {
            assert!(
                !last_error().contains("internal error") && whole(&session) == state,
                "byte {at}: {}",
                last_error()
            );
        } else {
            assert_eq!(set_whole(&session, &state), state.len());
        }
    }
}

#[test]
fn a_foreign_state_is_refused_with_its_cause() {
    let target = Session::new(|params| (params.n_ctx, params.n_seq_max) = (512, 2));
    target.run(&text(0, 0..3));
    let before = whole(&target);
    let llama = Tiny::new("llama");
    let quantized =
        |params: &mut llama_context_params| params.type_v = CEnum::from_raw(TensorType::Q8_0 as i32);
    let cases = [
        (Session::on(Tiny::new("qwen2"), |_| ()), text(0, 0..1), "of a qwen2 model, not of a llama one"),
        (Session::on(SMALL, |_| ()), text(0, 0..1), "layer count is 1 there and 2 here"),
        (
            Session::on(Tiny { n_head_kv: 2, ..llama }, |_| ()),
            text(0, 0..1),
            "keys' row size is 128 there and 64 here",
        ),
        (Session::new(quantized), text(0, 0..1), "values' type is q8_0 there and f16 here"),
        (Session::new(layout(true, false)), text(2, 0..1), "sequence 2 is out of range"),
        (Session::new(|_| ()), text(0, 0..257), "needs 257 cells, but the cache has room for 256"),
    ];
    for (source, items, cause) in cases {
        source.run(&items);
        assert_eq!(set_whole(&target, &whole(&source)), 0);
        assert_cause(cause);
    }
    assert_eq!([set_whole(&target, &sequence(&target, 0)), set_sequence(&target, &before, 0)], [0, 0]);
    assert_eq!(set_sequence(&target, &sequence(&target, 0), 2), 0);
    assert_eq!(unsafe { llama_state_seq_get_size(target.ctx, 2) }, 0);
    assert_eq!(unsafe { llama_state_get_data(target.ctx, [0; 64].as_mut_ptr(), 64) }, 0);
    assert_eq!(whole(&target), before);
}

#[test]
fn several_sequences_do_not_go_into_one() {
    let session = Session::new(layout(true, false));
    fill(&session);
    let all = sequence(&session, -1);
    assert_eq!(set_sequence(&session, &all, 1), 0);
    assert_cause("holds 2 sequences");
    session.clear();
    assert_eq!((set_sequence(&session, &all, -1), session.bounds(2)), (all.len(), (0, 8)));
}

#[test]
fn an_empty_state_empties_and_a_partial_one_changes_nothing() {
    let session = Session::new(layout(true, false));
    fill(&session);
    assert_eq!(set_partial(&session, &partial(&session, 0), 0), 8);
    assert_eq!(session.bounds(0), (0, 6));
    assert_ne!(set_sequence(&session, &sequence(&session, 1), 0), 0);
    assert_eq!((session.bounds(0), session.bounds(2)), ((-1, -1), (0, 8)));
}

#[test]
fn a_session_file_is_loaded_whole_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("session %s");
    let (source, target) = (Session::new(layout(true, false)), Session::new(layout(true, false)));
    fill(&source);
    assert!(save_file(&source, &path, &[5, -1, 7]));
    let good = fs::read(&path).unwrap();
    let cases = [
        (good.clone(), 2, "has 3 tokens"),
        ([&good[..], b"x"].concat(), 3, "1 bytes follow"),
        (good[..good.len() - 5].to_vec(), 3, "at least 5 bytes are missing"),
        ([&good[..4], &[10], &good[5..]].concat(), 3, "version 10"),
        (b"<!DOCTYPE html>".to_vec(), 3, "session %s: it starts with"),
    ];
    for (bytes, capacity, cause) in cases {
        fs::write(&path, bytes).unwrap();
        assert_eq!((load_file(&target, &path, capacity), target.bounds(0)), (None, (-1, -1)));
        assert_cause(cause);
    }
    fs::write(&path, good).unwrap();
    assert_eq!(load_file(&target, &path, 9), Some(vec![5, -1, 7]));
    assert_eq!(target.run(&next()), source.run(&next()));
}

#[test]
fn a_sequence_file_gives_its_length_and_tokens() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sequence");
    let (name, session) = (c_path(&path), Session::new(layout(false, false)));
    fill(&session);
    let (mut tokens, mut count) = ([0; 4], 0);
    unsafe {
        let len = llama_state_seq_save_file(session.ctx, name.as_ptr(), 2, [8, 9].as_ptr(), 2);
        assert_eq!(llama_state_seq_save_file(session.ctx, name.as_ptr(), 3, [8, 9].as_ptr(), 2), 0);
        assert_eq!(len as u64, fs::metadata(&path).unwrap().len());
        assert_eq!(llama_state_seq_load_file(session.ctx, name.as_ptr(), 1, null_mut(), 0, &mut count), 12);
        assert_eq!((count, session.bounds(1)), (2, (-1, -1)));
        assert_eq!(
            llama_state_seq_load_file(session.ctx, name.as_ptr(), 1, tokens.as_mut_ptr(), 4, &mut count),
            len
        );
    }
    assert_eq!(tokens, [8, 9, 0, 0]);
    assert_eq!(session.run(&text(1, 9..10)), session.run(&text(2, 9..10)));
}

#[test]
fn saving_keeps_links_and_permissions_and_leaves_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let (file, link) = (folder.path().join("file"), folder.path().join("link"));
    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    symlink(&file, &link).unwrap();
    let session = Session::new(|_| ());
    assert!(save_file(&session, &link, &[1]) && link.is_symlink());
    assert_eq!(load_file(&session, &file, 1), Some(vec![1]));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(
        !save_file(&session, &folder.path().join("missing/file"), &[])
            && !save_file(&session, folder.path(), &[])
    );
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

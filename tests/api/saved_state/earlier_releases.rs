//! State files that earlier releases wrote. They lie in `files/`, named after the commit.

use std::fs;
use std::path::{Path, PathBuf};

use llama::capi::model::load::llama_model_load_from_file;
use llama::capi::model::params::llama_model_default_params;
use llama::capi::state::llama_state_seq_load_file;

use crate::support::history::Picture;
use crate::support::session::{Session, distance, text};
use crate::support::states::{load_file, save_file};
use crate::support::{Loaded, Tiny, c_path, last_error};

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/api/saved_state/files").join(name)
}

fn session(tiny: Tiny, model: Loaded) -> Session {
    Session::of_model(tiny, model, |params| {
        (params.n_seq_max, params.kv_unified, params.n_ubatch, params.swa_full) = (2, true, 4, false);
    })
}

fn tokens(len: i32) -> Vec<i32> {
    text(0, 0..len).iter().map(|item| item.token).collect()
}

fn load_sequence(session: &Session, name: &str, sequence: i32) -> Vec<i32> {
    let (path, mut found, mut count) = (c_path(&stored(name)), [0; 32], 0);
    let size = unsafe {
        llama_state_seq_load_file(
            session.ctx,
            path.as_ptr(),
            sequence,
            found.as_mut_ptr(),
            found.len(),
            &mut count,
        )
    };
    assert_ne!(size, 0, "{name}: {}", last_error());
    found[..count].to_vec()
}

/// Both were written after `text(0, 0..5)`, with a model of these sizes and other weights.
#[test]
fn the_files_of_20f82ff_open() {
    let (folder, tiny) = (tempfile::tempdir().unwrap(), Tiny { n_layer: 1, ..Tiny::new("llama") });
    let (old, new) = (stored("20f82ff.session"), folder.path().join("session"));
    let session = session(tiny, Loaded::new(&tiny.gguf()));
    assert_eq!(load_file(&session, &old, 9), Some(tokens(5)), "{}", last_error());
    assert!(save_file(&session, &new, &tokens(5)));
    assert_eq!(fs::read(new).unwrap(), fs::read(old).unwrap());

    assert_eq!((load_sequence(&session, "20f82ff.sequence", 1), session.bounds(1)), (tokens(5), (0, 4)));
    assert_eq!(session.run(&text(0, 5..6)), session.run(&text(1, 5..6)));
}

/// Each pair was written after `text(0, 0..14)`, with the model beside it. With M-RoPE, a picture of 2 by 2 followed.
#[test]
fn sequences_go_on_and_back_from_the_files_of_146d2b7() {
    for architecture in ["llama", "gemma3", "qwen35", "lfm2", "qwen2vl"] {
        let name = |extension: &str| format!("146d2b7-{architecture}.{extension}");
        let [fresh, restored] = [(); 2].map(|()| {
            let path = c_path(&stored(&name("gguf")));
            let model = unsafe { llama_model_load_from_file(path.as_ptr(), llama_model_default_params()) };
            session(Tiny::new(architecture), Loaded::adopt(model).unwrap())
        });
        let (early, mut next) = (fresh.run(&text(0, 0..14)).swap_remove(3), 14);
        if architecture == "qwen2vl" {
            let picture = Picture::new(&fresh, next, 2, 2);
            let values: Vec<f32> = (0..4 * fresh.row_len()).map(|index| (index % 7) as f32 - 3.0).collect();
            assert_eq!(fresh.decode_rows(0, &picture.places, &values), 0);
            next = picture.end();
        }
        let late = fresh.run(&text(0, next..next + 1)).remove(0);

        assert_eq!(load_file(&restored, &stored(&name("session")), 14), Some(tokens(14)), "{}", last_error());
        assert_eq!(load_sequence(&restored, &name("sequence"), 1), tokens(14));
        for sequence in [0, 1] {
            // The files come from one tier of kernels, and others round differently.
            let check = |position, expected| {
                let found = restored.run(&text(sequence, position..position + 1));
                assert!(
                    distance(&found[0], expected) < 5e-3,
                    "{architecture}, sequence {sequence} at {position}"
                );
            };
            check(next, &late);
            restored.cut(sequence, 3);
            check(3, &early);
        }
    }
}

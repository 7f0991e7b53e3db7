//! A model's file that changes while the model is loaded.

use std::cell::RefCell;
use std::ffi::c_void;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::time::SystemTime;

use llama::capi::context::llama_set_abort_callback;
use llama::capi::memory::{llama_memory_seq_add, llama_memory_seq_rm};
use llama::capi::model::load::llama_model_load_from_file;
use llama::capi::model::params::{llama_model_default_params, llama_model_params};
use tempfile::TempDir;

use crate::support::history::{lean, prompt};
use crate::support::session::{Session, assert_cause, text};
use crate::support::states::{sequence, set_sequence, whole};
use crate::support::{Loaded, c_path};

/// On weights that stay in the file.
fn mapped(architecture: &'static str, folder: &TempDir) -> (Session, PathBuf) {
    let path = lean(architecture).gguf().write(folder, "model.gguf");
    let params = llama_model_params { use_extra_bufts: false, ..llama_model_default_params() };
    let model = Loaded::adopt(unsafe { llama_model_load_from_file(c_path(&path).as_ptr(), params) }).unwrap();
    let session = Session::of_model(lean(architecture), model, |params| {
        (params.n_ctx, params.n_ubatch, params.swa_full, params.n_threads_batch) = (2048, 8, false, 2);
    });
    (session, path)
}

fn open(path: &Path) -> File {
    File::options().write(true).open(path).unwrap()
}

fn touch(path: &Path) {
    assert_eq!(unsafe { libc::utimensat(libc::AT_FDCWD, c_path(path).as_ptr(), null(), 0) }, 0);
}

/// Runs `work` while `meddle` is called before each layer.
fn meddling<T>(session: &Session, mut meddle: impl FnMut(), work: impl FnOnce() -> T) -> T {
    unsafe extern "C-unwind" fn call(data: *mut c_void) -> bool {
        unsafe { &*data.cast::<RefCell<&mut dyn FnMut()>>() }.borrow_mut()();
        false
    }
    let meddle = RefCell::new(&mut meddle as &mut dyn FnMut());
    unsafe { llama_set_abort_callback(session.ctx, Some(call), (&raw const meddle).cast_mut().cast()) };
    let result = work();
    unsafe { llama_set_abort_callback(session.ctx, None, null_mut()) };
    result
}

#[test]
fn a_write_fails_the_batch_whether_it_comes_before_or_during_it() {
    let changes: [(fn(&Path), _); 2] = [
        (|path| open(path).set_len(0).unwrap(), "cut short"),
        (|path| open(path).write_all_at(&[7], fs::metadata(path).unwrap().len() - 99).unwrap(), "changed"),
    ];
    for ((change, cause), is_during) in changes.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let folder = tempfile::tempdir().unwrap();
        let (session, path) = mapped("llama", &folder);
        session.run(&text(0, 0..3));
        let before = whole(&session);
        if !is_during {
            change(&path);
        }
        assert_eq!(meddling(&session, || change(&path), || session.decode(&text(0, 3..9))), -3);
        assert_cause(cause);
        assert_cause("model.gguf");
        assert!(session.logits(-1).is_none() && whole(&session) == before);
    }
}

#[test]
fn touching_renaming_and_deleting_change_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (session, path) = mapped("llama", &folder);
    let expected = session.run(&text(0, 0..3));
    let replace = |path: &Path| fs::rename(lean("qwen3").gguf().write(&folder, "new"), path).unwrap();
    let link = |path: &Path| fs::hard_link(path, path.with_extension("link")).unwrap();
    let delete = |path: &Path| fs::remove_file(path.with_extension("link")).unwrap();
    for change in [&touch as &dyn Fn(&Path), &link, &replace, &delete] {
        change(&path);
        session.clear();
        assert_eq!(session.run(&text(0, 0..3)), expected);
    }
}

/// A time that is set back fails a batch, until the file is touched.
#[test]
fn a_batch_that_fails_late_leaves_windows_and_recurrent_states_as_they_were() {
    let restore = |session: &Session| assert_ne!(set_sequence(session, &sequence(session, 0), 0), 0);
    let shift = |session: &Session| unsafe {
        assert!(llama_memory_seq_rm(session.memory, 0, 4, 20));
        llama_memory_seq_add(session.memory, 0, 20, -1, -16);
    };
    for architecture in ["gemma3", "lfm2"] {
        for prepare in [|_: &Session| (), restore, shift] {
            let [expected, found] = [false, true].map(|fails| {
                let folder = tempfile::tempdir().unwrap();
                let (session, path) = mapped(architecture, &folder);
                session.run(&prompt(text(0, 0..40)));
                prepare(&session);
                let next = session.bounds(0).1 + 1;
                if fails {
                    let spoil = || {
                        if session.bounds(0).1 > next + 40 {
                            open(&path).set_modified(SystemTime::UNIX_EPOCH).unwrap();
                        }
                    };
                    assert_eq!(
                        meddling(&session, spoil, || session.decode(&prompt(text(0, next..next + 99)))),
                        -3
                    );
                    touch(&path);
                }
                (session.bounds(0), session.backlog(0), session.run(&text(0, next..next + 2)))
            });
            assert!(
                found == expected,
                "{architecture}: {:?} and {:?}",
                (found.0, found.1),
                (expected.0, expected.1)
            );
        }
    }
}

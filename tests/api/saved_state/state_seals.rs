//! State files that are damaged, or that another model saved.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use llama::capi::state::{llama_state_seq_load_file, llama_state_seq_save_file};
use llama::os::attribute;

use crate::support::history::lean;
use crate::support::session::{Session, assert_cause, text, text_number};
use crate::support::states::{load_file, save_file, whole};
use crate::support::{Loaded, Random, Tiny, c_path, last_error};

const TOKENS: [i32; 3] = [3, 1, 4];

#[derive(Clone, Copy, Debug)]
enum Kind {
    Whole,
    Sequence,
}

impl Kind {
    fn save(self, session: &Session, path: &Path) {
        let saved = match self {
            Self::Whole => save_file(session, path, &TOKENS),
            Self::Sequence => unsafe {
                llama_state_seq_save_file(session.ctx, c_path(path).as_ptr(), 1, TOKENS.as_ptr(), 3) > 0
            },
        };
        assert!(saved, "{}", last_error());
    }

    fn loads(self, session: &Session, path: &Path) -> bool {
        match self {
            Self::Whole => load_file(session, path, 99).is_some(),
            Self::Sequence => unsafe {
                llama_state_seq_load_file(
                    session.ctx,
                    c_path(path).as_ptr(),
                    0,
                    [0; 99].as_mut_ptr(),
                    99,
                    &mut 0,
                ) > 0
            },
        }
    }
}

fn filled(session: Session, tokens: i32) -> Session {
    session.run(&text(1, 0..tokens));
    session
}

fn session(tiny: Tiny) -> Session {
    Session::on(tiny, |params| params.n_seq_max = 2)
}

/// The kinds that can be checked in a folder.
#[allow(clippy::explicit_write, reason = "the test runner would capture a print")]
fn kinds(folder: &Path) -> Vec<Kind> {
    let file = tempfile::tempfile_in(folder).unwrap();
    attribute::set(&file, c"user.trial", b"1");
    if attribute::get(&file, c"user.trial").is_none() {
        writeln!(io::stderr(), "NOT TESTED: seals of whole files, which need extended attributes").unwrap();
        return vec![Kind::Sequence];
    }
    vec![Kind::Whole, Kind::Sequence]
}

#[test]
fn no_flipped_bit_is_accepted() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut random) = (folder.path().join("state"), Random(0));
    for architecture in ["llama", "gemma3", "qwen35"] {
        let session = filled(session(lean(architecture)), 9);
        for kind in kinds(folder.path()) {
            kind.save(&session, &path);
            let (good, before) = (fs::read(&path).unwrap(), whole(&session));
            let file = fs::File::options().write(true).open(&path).unwrap();
            for at in
                (0..240).chain(good.len() - 40..good.len()).chain([0; 60].map(|_| random.below(good.len())))
            {
                file.write_all_at(&[good[at] ^ 1 << random.below(8)], at as u64).unwrap();
                assert!(!kind.loads(&session, &path), "{architecture}, {kind:?}, byte {at}");
                file.write_all_at(&good[at..=at], at as u64).unwrap();
            }
            assert!(whole(&session) == before && kind.loads(&session, &path), "{}", last_error());
        }
    }
}

#[test]
fn other_weights_and_other_rope_settings_are_named() {
    let (folder, tiny) = (tempfile::tempdir().unwrap(), lean("llama"));
    let (path, mut tuned) = (folder.path().join("state"), tiny.gguf());
    tuned.tensors.last_mut().unwrap().data[0] ^= 1;
    let others = [
        (Session::of_model(tiny, Loaded::new(&tuned), |params| params.n_seq_max = 2), "another model"),
        (Session::on(tiny, |params| (params.n_seq_max, params.rope_freq_base) = (2, 123.0)), "RoPE"),
    ];
    for kind in kinds(folder.path()) {
        kind.save(&filled(session(tiny), 9), &path);
        assert!(kind.loads(&session(tiny), &path));
        for (other, cause) in &others {
            assert!(!kind.loads(other, &path));
            assert_cause(cause);
        }
    }
}

#[test]
fn the_seal_of_a_sequence_survives_copying() {
    let (folder, session) = (tempfile::tempdir().unwrap(), filled(session(lean("llama")), 9));
    let [path, copy] = ["state", "copy"].map(|name| folder.path().join(name));
    Kind::Sequence.save(&session, &path);
    let mut bytes = fs::read(&path).unwrap();
    fs::write(&copy, [&bytes[..], b"the caller's own"].concat()).unwrap();
    assert!(Kind::Sequence.loads(&session, &copy));
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&copy, bytes).unwrap();
    assert!(!Kind::Sequence.loads(&session, &copy));
    assert_cause("damaged");
}

#[test]
fn a_state_that_another_program_writes_over_ours_is_not_taken_for_damage() {
    let (folder, ours) = (tempfile::tempdir().unwrap(), filled(session(lean("llama")), 9));
    let [path, new] = ["state", "new"].map(|name| folder.path().join(name));
    for len in [8, 9, 10] {
        let other = session(lean("llama"));
        other.run(&text_number(1, 1, 0..len));
        Kind::Whole.save(&ours, &path);
        Kind::Whole.save(&other, &new);
        fs::write(&path, fs::read(&new).unwrap()).unwrap();
        assert!(Kind::Whole.loads(&session(lean("llama")), &path), "{}", last_error());
    }
}

/// Files record it, so a change would make every stored state one of another model.
#[test]
fn the_fingerprint_of_weights_never_changes() {
    let mut source = llama::source::Source::default();
    for (name, len) in [("short", 8_u64), ("long", 50_000)] {
        let bytes = (0..4 * len).map(|index| (index % 251) as u8).collect();
        source.add_tensor(name, llama::quant::TensorType::F32, &[len], bytes).unwrap();
    }
    assert_eq!(source.fingerprint().unwrap(), 7_029_787_569_053_143_610);
}

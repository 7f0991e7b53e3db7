//! The limits in `docs/promises.md`: one more than each is refused, before the rest of the input is read.

use llama::error::Result;
use llama::grammar::{Grammar, IndexedVocab, Triggers};
use llama::source::{Access, Source};

use crate::support::Gguf;
use crate::support::tokenizers::WithTokenizer;

#[track_caller]
fn assert_refused<T>(result: Result<T>, cause: &str) {
    let message = result.err().expect("it was accepted").to_string();
    assert!(message.contains(cause), "{message:?} lacks {cause:?}");
}

#[test]
fn of_a_gguf_header() {
    let clean = Gguf::default().key("k", vec!["text"]).bytes();
    for (offset, limit, what) in [
        (8, 1_u64 << 20, "tensors"),
        (16, 1 << 16, "keys"),
        (24, (1 << 16) - 1, "bytes in a name"),
        (41, 1 << 24, "elements"),
        (49, 1 << 28, "bytes in a string"),
    ] {
        let claiming = |count: u64| {
            let mut bytes = clean[..61].to_vec();
            bytes[offset..offset + 8].copy_from_slice(&count.to_le_bytes());
            Source::from_bytes(bytes, Access::default())
        };
        assert_refused(claiming(limit), "cut short");
        assert_refused(claiming(limit + 1), &format!("{what}, and the limit is {limit}"));
    }
}

#[test]
fn of_files_that_are_large_but_hold_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let open_sparse = |name: &str, start: &[u8], opened: &str| {
        let path = folder.path().join(name);
        std::fs::write(&path, start).unwrap();
        std::fs::File::options().append(true).open(&path).unwrap().set_len(1 << 30).unwrap();
        Source::open(&folder.path().join(opened), Access::default())
    };
    assert_refused(open_sparse("config.json", b"{", ""), "limit of 256 MiB");
    let mut header = Gguf::default().key("k", "").bytes();
    header[37..45].copy_from_slice(&(1_u64 << 28).to_le_bytes());
    assert_refused(open_sparse("m.gguf", &header, "m.gguf"), "limit of 256 MiB");
}

#[test]
fn of_grammars_on_a_small_stack() {
    let check = || {
        let vocab = IndexedVocab::new(Gguf::default().tokenizer("gpt2", "gpt-2").vocab());
        let compile = |source: String| Grammar::new(&vocab, source.as_bytes(), b"r", None);
        let nested = |depth: usize| format!("{}a{}", "(".repeat(depth), ")+".repeat(depth));
        compile(format!("r ::= {}\na ::= \"a\"", nested(256))).unwrap().mask().unwrap();
        assert_refused(compile(format!("r ::= {}", nested(257))), "more than 256 deep");
        assert_refused(compile("(".repeat((16 << 20) + 1)), "the limit is 16777216");

        let triggers = |pattern: &str, count| Triggers::new(&vec![pattern.as_bytes(); count], &[]);
        assert_refused(triggers(&nested(25), 1), "more than 24 deep");
        assert_refused(triggers(&format!("a{}", "{1}".repeat(99)), 1), "more than 24 deep");
        assert_refused(triggers(&"a".repeat((64 << 10) + 1), 1), "the limit is 65536");
        assert_refused(triggers("a", 4097), "the limit is 4096");
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(check).unwrap().join().unwrap();
}

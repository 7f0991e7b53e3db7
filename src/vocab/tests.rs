use super::*;
use crate::metadata::{Array, Value};

const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;
const BYTE: i64 = 6;

/// The keys of a tokenizer whose tokens are normal, and score less the later they come.
struct Keys(Metadata);

impl Keys {
    /// Tokens are separated by commas.
    fn new(model: &str, tokens: &str) -> Self {
        let len = tokens.split(',').count();
        Self(Metadata::default())
            .text("model", model)
            .list("tokens", tokens)
            .with("scores", Value::Array(Array::Floats((1..=len).map(|rank| -(rank as f32)).collect())))
            .with("token_type", Value::Array(Array::Ints(vec![1; len])))
    }

    fn with(mut self, name: &str, value: Value) -> Self {
        self.0.set(&format!("tokenizer.ggml.{name}"), value);
        self
    }

    fn text(self, name: &str, text: &str) -> Self {
        self.with(name, Value::Text(text.into()))
    }

    fn list(self, name: &str, texts: &str) -> Self {
        self.with(name, Value::Array(Array::Texts(texts.split(',').collect())))
    }

    fn typed(self, ids: impl IntoIterator<Item = usize>, token_type: i64) -> Self {
        let mut types: Vec<i64> = self.0.require("tokenizer.ggml.token_type").unwrap();
        ids.into_iter().for_each(|id| types[id] = token_type);
        self.with("token_type", Value::Array(Array::Ints(types)))
    }

    fn load(self) -> Vocab {
        Vocab::load(&self.0).unwrap()
    }

    fn error(self) -> String {
        Vocab::load(&self.0).err().unwrap().to_string()
    }
}

fn cut(vocab: &Vocab, text: &str) -> String {
    let tokens = vocab.tokenize(text.as_bytes(), false, true).unwrap();
    tokens.iter().map(|&token| vocab.text(token).to_str().unwrap()).collect::<Vec<_>>().join(",")
}

fn bpe(pre: &str) -> Keys {
    Keys::new("gpt2", "a,b,c,Ġ,bc,ab,abc,Ġa,aa,Ċ").text("pre", pre).list("merges", "a b,b c,Ġ a,a a,c c,cc c")
}

fn sentence_piece() -> Keys {
    Keys::new("llama", "<unk>,<s>,</s>,bc,ab,▁a,▁,a,b,c,<0x0A>").typed(0..3, CONTROL).typed([10], BYTE)
}

#[test]
fn bpe_merges_by_rank_then_from_the_left() {
    let vocab = bpe("gpt-2").load();
    // The second round meets the words that the first remembered.
    for _ in 0..2 {
        assert_eq!(["abc", "ab", "aaa a\n"].map(|text| cut(&vocab, text)), ["ab,c", "ab", "aa,a,Ġa,Ċ"]);
    }
    assert_eq!(cut(&vocab, "ccc"), "c,c,c");
    assert_eq!(cut(&bpe("llama3").load(), "abc"), "abc");
    assert_eq!(vocab.specials().newline, Some(9));
    assert_eq!(vocab.detokenize(&[8, 7, 9], false, false).unwrap(), b"aa a\n");
}

#[test]
fn sentence_piece_merges_by_score_and_falls_back_on_bytes_then_unknown() {
    let vocab = sentence_piece().load();
    assert_eq!(cut(&vocab, "abc\né"), "▁a,bc,<0x0A>,<unk>");
    assert_eq!(vocab.tokenize(b"a</s>a", true, true).unwrap(), [1, 5, 2, 5]);
    assert_eq!(vocab.detokenize(&[5, 2, 5], false, false).unwrap(), b"a a");
    assert_eq!(vocab.detokenize(&[1, 5, 2], true, true).unwrap(), b" a</s>");
    assert_eq!(vocab.detokenize_into(&[5, 5], false, false, &mut [0; 2]), Err(3));
}

#[test]
fn word_piece_gives_up_on_a_whole_word() {
    let vocab = Keys::new("bert", "[UNK],▁play,ing,▁!,▁e").with("unknown_token_id", Value::Int(0)).load();
    assert_eq!(cut(&vocab, "Playing!É playx"), "▁play,ing,▁!,▁e,[UNK]");
}

#[test]
fn unigram_takes_the_best_sum_and_joins_unknowns() {
    let vocab = Keys::new("t5", "a,bc,<unk>,ab,c,b,▁").typed([2], CONTROL).load();
    assert_eq!(cut(&vocab, "abc xyz"), "a,bc,▁,<unk>");
}

#[test]
fn rwkv_takes_the_longest_and_gets_past_a_dead_end() {
    assert_eq!(cut(&Keys::new("rwkv", r"a,\n\n,\n,a\x62,xyz").load(), "ab\n\n\nxya"), r"a\x62,\n\n,\n,a");
}

#[test]
fn plamo_spells_unknown_characters_in_bytes() {
    let names: Vec<_> = (0..=255).map(bytes::byte_name).collect();
    let keys = |model| Keys::new(model, &format!("aa,a,ab,{}", names.join(","))).typed(3..259, BYTE);
    assert_eq!(cut(&keys("plamo2").load(), "aaaaabé"), "aa,aa,ab,<0xC3>,<0xA9>");
    assert_eq!(cut(&keys("plamo3").load(), "aaaaab"), "aa,aa,a,<0x62>");
    assert!(Keys::new("plamo2", "a").error().contains("<0x00>"));
}

#[test]
fn dna_becomes_kmers() {
    let keys = Keys::new("hybriddna", "a,<dna>,</dna>,<oov>,ACGTAC\u{E000},GAAAAA\u{E000}");
    let vocab = keys.text("pre", "qwen2").list("merges", "").load();
    assert_eq!(cut(&vocab, "a<dna> acgtacXXXXXXG </dna>"), "a,<dna>,ACGTAC,<oov>,GAAAAA,</dna>");
}

#[test]
fn of_two_overlapping_names_the_leftmost_wins_then_the_longer() {
    let vocab = Keys::new("rwkv", "x,y,z,xy,yzz,xyx").typed(3..6, USER_DEFINED).load();
    assert_eq!(cut(&vocab, "xyzzxyx"), "xy,z,z,xyx");
}

#[test]
fn no_tokenizer_builds_a_control_token_from_plain_text() {
    for (model, pre) in [("llama", ""), ("gpt2", "gpt-2"), ("gpt2", "llama3"), ("rwkv", "")] {
        let keys = Keys::new(model, "a,b,ab").text("pre", pre).list("merges", "a b").typed([2], CONTROL);
        let vocab = keys.with("add_space_prefix", Value::Bool(false)).load();
        for (parse_special, expected) in [(true, &[2][..]), (false, &[0, 1])] {
            assert_eq!(vocab.tokenize(b"ab", false, parse_special).unwrap(), expected, "{model} {pre}");
        }
    }
}

#[test]
fn a_normal_token_that_merges_make_is_not_found_by_name() {
    let keys = Keys::new("gpt2", "<,/,s,>,</,</s,</s>,<|im_end|>").text("pre", "qwen2");
    assert_eq!(cut(&keys.list("merges", "< /,</ s,</s >").load(), "</s><|im_end|>"), "</,s,>,<|im_end|>");
}

#[test]
fn bpe_obeys_the_keys_of_its_normalizer() {
    let keys = || Keys::new("gpt2", "e,E,Ì,ģ,Ã,©").text("pre", "qwen2").list("merges", "");
    let with = |switch| keys().with(switch, Value::Bool(true)).load();
    assert_eq!(cut(&keys().load(), "Ee\u{301}"), "E,e,Ì,ģ");
    assert_eq!(cut(&with("normalizer.nfc"), "Ee\u{301}"), "E,Ã,©");
    assert_eq!(cut(&with("normalizer.lowercase"), "EÉ"), "e,Ã,©");
}

#[test]
fn sentence_piece_obeys_the_prepend_scheme() {
    let with = |scheme| sentence_piece().text("metaspace.prepend_scheme", scheme).load();
    assert_eq!(cut(&sentence_piece().load(), " a<s>a"), "▁,▁a,<s>,▁a");
    assert_eq!(cut(&with("always"), " a<s>a"), "▁a,<s>,▁a");
    assert_eq!(cut(&with("first"), "a<s>a"), "▁a,<s>,a");
    assert_eq!(cut(&with("never"), "a<s>a"), "a,<s>,a");
}

#[test]
fn bpe_detokenizes_to_the_very_text() {
    let vocab = Keys::new("gpt2", "a,Ġ,.,中 ,\0").text("pre", "qwen2").list("merges", "").load();
    assert_eq!(vocab.detokenize(&[0, 1, 2, 3, 4], false, false).unwrap(), "a .中 \0".as_bytes());
}

#[test]
fn unigram_normalizes_what_only_begins_like_a_user_defined_token() {
    // One rule: `a` becomes `b`.
    let mut units = [0_u32; 512];
    (units[usize::from(b'a')], units[256]) = ((0x61 ^ 256) << 10 | 1 << 8 | 0x61, 1 << 31);
    let rules = [&2048_u32.to_le_bytes()[..], &units.map(u32::to_le_bytes).concat(), b"b\0"].concat();
    let keys = Keys::new("t5", "a,b,<unk>,c,ac").typed([4], USER_DEFINED);
    assert_eq!(
        cut(&keys.with("precompiled_charsmap", Value::Array(Array::Bytes(rules))).load(), "abac"),
        "b,b,ac"
    );
}

#[test]
fn roles_are_found_by_name() {
    let vocab = Keys::new("test", "a,<|im_end|>,<|end|>,<|call|>,<|return|>,<PRE>")
        .with("eot_token_id", Value::Int(1))
        .load();
    assert_eq!((0..6).filter(|&token| vocab.is_eog(token)).collect::<Vec<_>>(), [1, 3, 4]);
    assert_eq!(vocab.specials().fim_prefix, Some(5));
    assert!(vocab.is_control(5) && !vocab.is_control(2));
}

#[test]
fn odd_files_load() {
    let keys = Keys::new("gpt2", "a,,a").list("merges", "a a,,x").with("bos_token_id", Value::Int(-1));
    let vocab =
        keys.with("eos_token_id", Value::Int(1 << 40)).with("add_bos_token", Value::Bool(true)).load();
    assert_eq!(vocab.piece(1), b"");
    assert_eq!(vocab.tokenize(b"aa", true, true).unwrap(), [0, 0]);
    for token in [-1, 3, i32::MIN, i32::MAX] {
        assert!(vocab.piece(token).is_empty() && vocab.text(token).is_empty() && !vocab.is_eog(token));
    }
}

#[test]
fn a_model_without_a_tokenizer_has_only_a_size() {
    let mut keys = Keys(Metadata::default()).text("model", "no_vocab");
    keys.0.set("general.architecture", Value::Text("llama".into()));
    keys.0.set("llama.vocab_size", Value::Int(i32::MAX.into()));
    assert!(Vocab::load(&keys.0).err().unwrap().to_string().contains("beyond the limit"));
    keys.0.set("llama.vocab_size", Value::Int(1 << 22));
    let vocab = keys.load();
    assert!(
        vocab.contains(1 << 21)
            && vocab.piece(0).is_empty()
            && vocab.tokenize(b"a", true, true).unwrap().is_empty()
    );
}

#[test]
fn bad_files_are_refused_with_the_cause() {
    assert_eq!(Keys::new("klingon", "a").error(), "unknown tokenizer 'klingon'");
    assert_eq!(bpe("klingon").error(), "unknown pre-tokenizer 'klingon'");
    assert!(Keys::new("gpt2", "a").error().contains("tokenizer.ggml.merges"));
    assert!(
        Keys::new("llama", "a").list("tokens", "a,b").error().contains("2 tokens but only 1 token scores")
    );
    let charsmap = Value::Array(Array::Bytes(vec![9, 0, 0, 0, 1]));
    assert!(Keys::new("t5", "a").with("precompiled_charsmap", charsmap).error().contains("cut short"));
}

#[test]
fn long_runs_need_no_deep_stack() {
    let check = || {
        for vocab in split::names::all().map(bpe).chain([sentence_piece()]).map(Keys::load) {
            let text = ["a", " ", "1", "\n", "A", "."].map(|unit| unit.repeat(3000)).concat();
            assert!(vocab.tokenize(text.as_bytes(), false, true).unwrap().len() >= 1500);
        }
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(check).unwrap().join().unwrap();
}

//! Grammars. An input is GBNF, then after a NUL the bytes that choose tokens, then after another a trigger pattern.

use std::sync::LazyLock;

use llama::grammar::{Grammar, IndexedVocab, Triggers};

use crate::support::Gguf;
use crate::support::tokenizers::WithTokenizer;

const MAX_STEPS: usize = 24;

static VOCAB: LazyLock<IndexedVocab> =
    LazyLock::new(|| IndexedVocab::new(Gguf::default().tokenizer("gpt2", "gpt-2").vocab()));

pub fn run(input: &[u8]) -> bool {
    let mut parts = input.splitn(3, |&byte| byte == 0);
    let (source, choices) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let triggers = parts.next().map(|pattern| Triggers::new(&[pattern], &[3])).transpose();
    let Ok(mut grammar) = triggers.and_then(|triggers| Grammar::new(&VOCAB, source, b"root", triggers))
    else {
        return false;
    };
    // A step fails if the grammar is too ambiguous, or if the text that fires a trigger is not the grammar's.
    choices.iter().take(MAX_STEPS).try_for_each(|&choice| step(&mut grammar, choice));
    true
}

/// Takes one token, after checking that the mask and the test of single tokens agree.
fn step(grammar: &mut Grammar, choice: u8) -> Option<()> {
    let tokens = 0..VOCAB.vocab.len() as i32;
    let Some(mask) = grammar.mask().ok()? else {
        return grammar.advance(VOCAB.vocab.tokenize(&[choice], false, false).unwrap()[0]).ok();
    };
    for token in tokens.clone().skip(usize::from(choice % 16)).step_by(16) {
        assert_eq!(mask.contains(token), grammar.allows(token).ok()?, "token {token}");
    }
    let allowed: Vec<_> = tokens.filter(|&token| mask.contains(token)).collect();
    let token = allowed[usize::from(choice).checked_rem(allowed.len())?];
    let is_overwork = |error: &llama::error::Error| error.to_string().contains("too ambiguous");
    grammar.advance(token).inspect_err(|error| assert!(is_overwork(error), "{error}")).ok()
}

const GRAMMARS: [&str; 6] = [
    r#"root ::= "{" pair ("," pair){0,3} "}"
pair ::= "\"" [^"\\\x00-\x1f]{1,8} "\":" (root | [1-9] [0-9]* | "null") # a comment"#,
    "root ::= sum\nsum ::= term ((\"+\" | \"-\") term)*\nterm ::= [a-c]+ | \"(\" sum \")\"",
    r#"root ::= ([a-b]{2,5} "c"?){3,} | [\u00e9\U0001F600-\U0001F64F]+ "中" ."#,
    "root ::= <tool> (!<|im_end|>)* <[3,5-7]> [^é]",
    "root ::= list\nlist ::= \" \"? list | \"a\" |",
    "root ::= (\"a\" | \"a\" root | root2)*\nroot2 ::= \"a\" root \"b\"",
];
const PATTERNS: [&str; 3] = [r"^[\s\S]*?(a+)\b.*$", r"x(?:y|[[:digit:]]{1,2})(?=a)(a)", r"(\w)\1(?!b)\x61"];

pub fn seeds() -> Vec<Vec<u8>> {
    let eager = GRAMMARS.map(|grammar| format!("{grammar}\0the quick brown fox"));
    let lazy = PATTERNS.map(|pattern| format!("root ::= .+\0xx12 xyaa b\0{pattern}"));
    eager.into_iter().chain(lazy).map(String::into_bytes).collect()
}

//! Carbon's hybrid tokenizer: DNA between `<dna>` and `</dna>` becomes one token for every six bases, and other
//! text goes to BPE.

use memchr::memmem;

use super::Session;
use super::bpe::Bpe;
use crate::error::Result;
use crate::os::grow::{Grow, try_collect};
use crate::vocab::settings::VocabSettings;
use crate::vocab::tokens::VocabTokens;
use crate::vocab::unicode::{self, Char};
use crate::vocab::{TOKENIZING, VocabMap, table_for};

const OPEN: &[u8] = b"<dna>";
const CLOSE: &[u8] = b"</dna>";
const K: usize = 6;
/// Ends each k-mer in the file, to tell it from a BPE token of the same letters.
const KMER_MARK: &[u8] = "\u{E000}".as_bytes();

pub struct Dna {
    kmers: VocabMap<[u8; K], i32>,
    open: i32,
    close: i32,
    invalid: i32,
    /// Fills up the last k-mer.
    padding: u8,
    /// Whether untagged text that looks like DNA is taken for it.
    guess: bool,
}

impl Dna {
    /// Takes the marks off the k-mers. `None` if the vocabulary lacks the DNA tokens.
    pub fn new(settings: &VocabSettings, tokens: &mut VocabTokens) -> Result<Option<Self>> {
        let [Some(open), Some(close), Some(invalid)] = [OPEN, CLOSE, b"<oov>"].map(|name| tokens.find(name))
        else {
            return Ok(None);
        };
        let ids = invalid + 1..tokens.len() as i32;
        let mut kmers = table_for(ids.len())?;
        for id in ids {
            let kmer =
                tokens.text(id).strip_suffix(KMER_MARK).and_then(|kmer| <[u8; K]>::try_from(kmer).ok());
            let Some(kmer) = kmer else { continue };
            kmers.insert(kmer, id);
            tokens.truncate_text(id, kmer.iter().rposition(|&base| base != b'N').map_or(K, |last| last + 1));
        }
        let padding = if kmers.contains_key(b"ANNNNN") { b'N' } else { b'A' };
        Ok(Some(Self { kmers, open, close, invalid, padding, guess: settings.tag_dna }))
    }

    pub fn encode(&self, mut text: &[u8], bpe: &Bpe, session: &mut Session) -> Result<()> {
        while !text.is_empty() {
            let close = memmem::find(text, CLOSE);
            let mut content = &text[..close.unwrap_or(text.len())];
            text = close.map_or(&[], |at| &text[at + CLOSE.len()..]);
            match memmem::find(content, OPEN) {
                Some(open) => {
                    self.encode_untagged(&content[..open], bpe, session)?;
                    session.push(Some(self.open))?;
                    content = &content[open + OPEN.len()..];
                }
                None if close.is_none() => return self.encode_untagged(content, bpe, session),
                // A closing tag alone makes all before it DNA.
                None => {}
            }
            self.encode_bases(content, session)?;
            session.extend(close.map(|_| self.close))?;
        }
        Ok(())
    }

    fn encode_untagged(&self, text: &[u8], bpe: &Bpe, session: &mut Session) -> Result<()> {
        if !self.guess {
            return bpe.encode(text, false, session);
        }
        let text = join_spaced_bases(text)?;
        let (mut done, mut at) = (0, 0);
        for run in text.chunk_by(|&one, &other| is_nucleotide_code(one) == is_nucleotide_code(other)) {
            if looks_like_dna(run) {
                bpe.encode(&text[done..at], false, session)?;
                session.push(Some(self.open))?;
                self.encode_bases(run, session)?;
                session.push(Some(self.close))?;
                done = at + run.len();
            }
            at += run.len();
        }
        bpe.encode(&text[done..], false, session)
    }

    fn encode_bases(&self, text: &[u8], session: &mut Session) -> Result<()> {
        let mut chars = try_collect(unicode::chars(text).skip_while(|char| char.is_space()), TOKENIZING)?;
        while chars.pop_if(|char| char.is_space()).is_some() {}
        let token = |chunk: &[Char]| {
            let mut kmer = [self.padding; K];
            for (base, char) in kmer.iter_mut().zip(chunk) {
                *base = Some(char.ascii()?.to_ascii_uppercase()).filter(|&base| is_base(base))?;
            }
            self.kmers.get(&kmer).copied()
        };
        session.extend(chars.chunks(K).map(|chunk| token(chunk).unwrap_or(self.invalid)))
    }
}

fn is_base(byte: u8) -> bool {
    b"ACGT".contains(&byte)
}

/// A base, or one of IUPAC's letters for an uncertain one.
fn is_nucleotide_code(byte: u8) -> bool {
    b"ACGTRYSWKMBDHVN".contains(&byte.to_ascii_uppercase())
}

fn looks_like_dna(run: &[u8]) -> bool {
    let uncertain = run.iter().filter(|byte| !is_base(byte.to_ascii_uppercase())).count();
    is_nucleotide_code(run[0]) && run.len() >= if uncertain == 0 { K } else { (2 * K).max(5 * uncertain) }
}

/// Takes the blanks out of sequences that are printed in groups, such as `ACGTA CGTAC ...`.
fn join_spaced_bases(text: &[u8]) -> Result<Vec<u8>> {
    let mut joined = Vec::new();
    joined.make_room(text.len(), TOKENIZING)?;
    let mut at = 0;
    while at < text.len() {
        let starts_word = at == 0 || !text[at - 1].is_ascii_alphabetic();
        let stretch = &text[at..at + starts_word.then(|| spaced_bases(&text[at..])).flatten().unwrap_or(1)];
        let bases = stretch.iter().copied().filter(|&byte| is_base(byte));
        if bases.clone().count() >= 2 * K {
            joined.extend(bases);
        } else {
            joined.extend_from_slice(stretch);
        }
        at += stretch.len();
    }
    Ok(joined)
}

/// The length of six or more words of one to five bases, with blanks between them.
fn spaced_bases(text: &[u8]) -> Option<usize> {
    let (mut groups, mut end, mut at) = (0, 0, 0);
    loop {
        let len = text[at..].iter().take(5).take_while(|&&byte| is_base(byte)).count();
        if len == 0 || text.get(at + len).is_some_and(u8::is_ascii_alphabetic) {
            return (groups >= 6).then_some(end);
        }
        groups += 1;
        end = at + len;
        at = end + text[end..].iter().take_while(|byte| b" \t".contains(byte)).count();
    }
}

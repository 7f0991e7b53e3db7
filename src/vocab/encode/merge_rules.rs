//! BPE's ranked list of merges.
//!
//! A rule is filed under the token that it makes, with the place where its two strings meet. The vocabulary's own
//! index then finds it, and loading needs no table of pairs.

use std::iter::repeat_n;
use std::num::NonZeroU32;

use super::merge::Merge;
use crate::error::Result;
use crate::metadata::Strings;
use crate::os::grow::{Grow, try_collect};
use crate::vocab::tokens::VocabTokens;
use crate::vocab::{VOCABULARY, VocabMap, bytes, make_room_in, unicode};

/// Counts from 1.
type Rank = NonZeroU32;

struct MergeRule {
    makes: i32,
    left_len: u32,
    /// The rule before this one that makes the same token.
    sibling: Option<Rank>,
}

#[derive(Default)]
pub struct MergeRules {
    by_rank: Vec<MergeRule>,
    /// For each token, the last rule that makes it.
    makers: Vec<Option<Rank>>,
    /// The rule for each two bytes of byte-level BPE, which is what most lookups ask for.
    byte_pairs: Vec<Option<Rank>>,
    /// A merge may make a string that is no token. Those get ids past the vocabulary.
    strays: VocabMap<Vec<u8>, i32>,
}

impl MergeRules {
    /// Each merge is two strings with a space between.
    pub fn new(merges: &Strings, tokens: &VocabTokens) -> Result<Self> {
        ensure!(merges.len() < 1 << 28, "the vocabulary has too many merges ({})", merges.len());
        let mut rules = Self {
            byte_pairs: vec![None; 1 << 16],
            makers: try_collect(repeat_n(None, tokens.len()), VOCABULARY)?,
            ..Self::default()
        };
        rules.by_rank.make_room(merges.len(), VOCABULARY)?;
        let (mut joined, mut id) = (Vec::new(), 0);
        for merge in merges.iter() {
            // The first string may itself be a space.
            let Some(space) = (1..merge.len()).find(|&at| merge[at] == b' ') else { continue };
            joined.clear();
            joined.make_room(merge.len(), VOCABULARY)?;
            joined.extend_from_slice(&merge[..space]);
            joined.extend_from_slice(&merge[space + 1..]);
            // Most vocabularies list their tokens in the order of the merges, which saves a lookup.
            let nearby = [id + 1, id].into_iter().find(|&id| tokens.is_found_as(id, &joined));
            id = nearby.or_else(|| rules.id(&joined, tokens)).map_or_else(|| rules.add_stray(&joined), Ok)?;
            if rules.rank(id, space).is_none() {
                let rank = Rank::MIN.saturating_add(rules.by_rank.len() as u32);
                let sibling = rules.makers[id as usize].replace(rank);
                rules.by_rank.push(MergeRule { makes: id, left_len: space as u32, sibling });
                if let Some(pair) = byte_pair(&joined, space) {
                    rules.byte_pairs[pair] = Some(rank);
                }
            }
        }
        Ok(rules)
    }

    fn add_stray(&mut self, text: &[u8]) -> Result<i32> {
        let id = self.makers.len() as i32;
        self.makers.try_push(None, VOCABULARY)?;
        make_room_in(&mut self.strays, 1)?;
        self.strays.insert(try_collect(text.iter().copied(), VOCABULARY)?, id);
        Ok(id)
    }

    pub fn makes(&self, token: i32) -> bool {
        self.makers.get(token as usize).is_some_and(Option::is_some)
    }

    #[inline]
    fn id(&self, text: &[u8], tokens: &VocabTokens) -> Option<i32> {
        tokens.find(text).or_else(|| self.strays.get(text).copied())
    }

    fn rule(&self, rank: Rank) -> &MergeRule {
        &self.by_rank[rank.get() as usize - 1]
    }

    #[inline]
    fn rank(&self, id: i32, left_len: usize) -> Option<Rank> {
        std::iter::successors(*self.makers.get(id as usize)?, |&rank| self.rule(rank).sibling)
            .find(|&rank| self.rule(rank).left_len as usize == left_len)
    }

    /// The rule that joins the first `left_len` bytes of the text to the rest.
    #[inline]
    pub fn find(&self, text: &[u8], left_len: usize, tokens: &VocabTokens) -> Option<Merge> {
        let rank = match byte_pair(text, left_len) {
            Some(pair) => *self.byte_pairs.get(pair)?,
            None => self.rank(self.id(text, tokens)?, left_len),
        }?;
        Some(Merge { cost: rank.get(), id: self.rule(rank).makes })
    }
}

/// The two bytes as one index, if each side is a single byte-level character.
#[inline]
fn byte_pair(text: &[u8], left_len: usize) -> Option<usize> {
    let byte = |side: &[u8]| {
        let (code, _) = unicode::decode_first(side).filter(|&(_, len)| len == side.len())?;
        bytes::from_byte_level(code).map(usize::from)
    };
    let (left, right) = (text.len() <= 4).then_some(text)?.split_at(left_len);
    Some(byte(left)? << 8 | byte(right)?)
}

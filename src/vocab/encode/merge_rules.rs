//! BPE's ranked list of merges, as ids.

use std::collections::HashMap;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::merge::Merge;
use crate::error::Result;
use crate::source::Strings;
use crate::vocab::tokens::{Tokens, before_nul};

struct Rule {
    pair: (i32, i32),
    merged: i32,
}

#[derive(Default)]
pub struct MergeRules {
    by_rank: Vec<Rule>,
    ranks: HashTable<u32>,
    hasher: RandomState,
    /// A merge may name a string that is no token. Those get ids past the vocabulary.
    strays: HashMap<Vec<u8>, i32>,
}

impl MergeRules {
    /// Each merge is two strings with a space between.
    pub fn new(merges: &Strings, tokens: &Tokens) -> Result<Self> {
        ensure!(merges.len() < 1 << 28, "the vocabulary has too many merges ({})", merges.len());
        let mut rules = Self {
            by_rank: Vec::with_capacity(merges.len()),
            ranks: HashTable::with_capacity(merges.len()),
            ..Self::default()
        };
        let mut joined = Vec::new();
        for merge in merges.iter().map(before_nul) {
            // The first string may itself be a space.
            let Some(space) = (1..merge.len()).find(|&at| merge[at] == b' ') else { continue };
            let (left, right) = (&merge[..space], &merge[space + 1..]);
            joined.clear();
            joined.extend_from_slice(left);
            joined.extend_from_slice(right);
            let pair = (rules.intern(left, tokens), rules.intern(right, tokens));
            // Most vocabularies list their tokens in the order of the merges, which saves a lookup.
            let likely = rules.by_rank.last().map_or(0, |before| before.merged + 1);
            let merged =
                if tokens.is_found_as(likely, &joined) { likely } else { rules.intern(&joined, tokens) };
            rules.add(Rule { pair, merged });
        }
        Ok(rules)
    }

    fn intern(&mut self, text: &[u8], tokens: &Tokens) -> i32 {
        let spare = (tokens.len() + self.strays.len()) as i32;
        tokens.find(text).unwrap_or_else(|| *self.strays.entry(text.to_vec()).or_insert(spare))
    }

    fn add(&mut self, rule: Rule) {
        let pair_at = |&rank: &u32| self.by_rank[rank as usize].pair;
        let hash = |pair| self.hasher.hash_one(pair);
        let entry =
            self.ranks.entry(hash(rule.pair), |rank| pair_at(rank) == rule.pair, |rank| hash(pair_at(rank)));
        if let Entry::Vacant(entry) = entry {
            entry.insert(self.by_rank.len() as u32);
            self.by_rank.push(rule);
        }
    }

    /// The id by which the rules know a string.
    pub fn symbol(&self, text: &[u8], tokens: &Tokens) -> Option<i32> {
        tokens.find(text).or_else(|| self.strays.get(text).copied())
    }

    #[inline]
    pub fn find(&self, pair: (i32, i32)) -> Option<Merge> {
        let rank =
            *self.ranks.find(self.hasher.hash_one(pair), |&rank| self.by_rank[rank as usize].pair == pair)?;
        Some(Merge { cost: rank, id: self.by_rank[rank as usize].merged })
    }
}

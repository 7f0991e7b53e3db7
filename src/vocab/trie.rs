//! Finds the tokens with which a text begins.

use std::ops::Range;

use super::VOCABULARY;
use crate::error::Result;
use crate::os::grow::{Grow, try_collect};

#[derive(Default)]
struct TrieNode {
    children: Range<u32>,
    token: Option<i32>,
}

/// Nodes in breadth-first order, so that siblings lie together, sorted by the byte that leads to them.
#[derive(Default)]
pub struct ByteTrie {
    nodes: Vec<TrieNode>,
    labels: Vec<u8>,
}

impl ByteTrie {
    /// Of two entries with one text, the first counts.
    pub fn new<'a>(entries: impl Iterator<Item = (i32, &'a [u8])>) -> Result<Self> {
        let numbered = entries.zip(0_u32..).map(|((token, text), place)| (text, place, token));
        let mut entries = try_collect(numbered, VOCABULARY)?;
        entries.sort_unstable();
        let mut trie = Self { nodes: Vec::new(), labels: vec![0] };
        let (mut level, mut depth) = (vec![entries.as_slice()], 0);
        while !level.is_empty() {
            for below in std::mem::take(&mut level) {
                let (ending, longer) =
                    below.split_at(below.partition_point(|(text, ..)| text.len() == depth));
                let first_child = trie.labels.len() as u32;
                for branch in longer.chunk_by(|(one, ..), (other, ..)| one[depth] == other[depth]) {
                    trie.labels.try_push(branch[0].0[depth], VOCABULARY)?;
                    level.try_push(branch, VOCABULARY)?;
                }
                let (children, token) =
                    (first_child..trie.labels.len() as u32, ending.first().map(|entry| entry.2));
                trie.nodes.try_push(TrieNode { children, token }, VOCABULARY)?;
            }
            depth += 1;
        }
        Ok(trie)
    }

    /// For each further byte of the text that some entry shares, the token that ends there, if any.
    #[inline]
    pub fn walk(&self, text: &[u8]) -> impl Iterator<Item = Option<i32>> {
        text.iter().scan(0, |at, byte| {
            let Range { start, end } = self.nodes.get(*at)?.children;
            *at = start as usize + self.labels[start as usize..end as usize].binary_search(byte).ok()?;
            Some(self.nodes[*at].token)
        })
    }

    /// The tokens that begin the text, with their lengths, shortest first.
    #[inline]
    pub fn prefixes(&self, text: &[u8]) -> impl Iterator<Item = (i32, usize)> {
        self.walk(text).zip(1..).filter_map(|(token, len)| Some((token?, len)))
    }

    #[inline]
    pub fn longest_prefix(&self, text: &[u8]) -> Option<(i32, usize)> {
        self.prefixes(text).last()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_every_prefix() {
        let trie = ByteTrie::new((0..).zip(["abc", "a", "b", "abcde", "a", ""].map(str::as_bytes))).unwrap();
        assert_eq!(trie.prefixes(b"abcdx").collect::<Vec<_>>(), [(1, 1), (0, 3)]);
        assert_eq!(trie.walk(b"abcdx").count(), 4);
        assert_eq!(trie.longest_prefix(b"c"), None);
        assert_eq!(ByteTrie::default().longest_prefix(b"a"), None);
    }
}

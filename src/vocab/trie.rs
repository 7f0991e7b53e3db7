//! Finds the tokens with which a text begins.

use std::ops::Range;

#[derive(Default)]
struct Node {
    children: Range<u32>,
    token: Option<i32>,
}

/// Nodes in breadth-first order, so that siblings lie together, sorted by the byte that leads to them.
#[derive(Default)]
pub struct Trie {
    nodes: Vec<Node>,
    labels: Vec<u8>,
}

impl Trie {
    /// Of two entries with one text, the first counts.
    pub fn new<'a>(entries: impl Iterator<Item = (i32, &'a [u8])>) -> Self {
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_key(|&(_, text)| text);
        let mut trie = Self { nodes: Vec::new(), labels: vec![0] };
        let mut waiting = std::collections::VecDeque::from([(entries.as_slice(), 0)]);
        while let Some((below, depth)) = waiting.pop_front() {
            let (ending, longer) = below.split_at(below.partition_point(|(_, text)| text.len() == depth));
            let first_child = trie.labels.len() as u32;
            for branch in longer.chunk_by(|(_, one), (_, other)| one[depth] == other[depth]) {
                trie.labels.push(branch[0].1[depth]);
                waiting.push_back((branch, depth + 1));
            }
            let token = ending.first().map(|&(token, _)| token);
            trie.nodes.push(Node { children: first_child..trie.labels.len() as u32, token });
        }
        trie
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
    pub fn prefixes(&self, text: &[u8]) -> impl Iterator<Item = (i32, usize)> {
        self.walk(text).zip(1..).filter_map(|(token, len)| Some((token?, len)))
    }

    pub fn longest_prefix(&self, text: &[u8]) -> Option<(i32, usize)> {
        self.prefixes(text).last()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_every_prefix() {
        let trie = Trie::new((0..).zip(["abc", "a", "b", "abcde", "a", ""].map(str::as_bytes)));
        assert_eq!(trie.prefixes(b"abcdx").collect::<Vec<_>>(), [(1, 1), (0, 3)]);
        assert_eq!(trie.walk(b"abcdx").count(), 4);
        assert_eq!(trie.longest_prefix(b"c"), None);
        assert_eq!(Trie::default().longest_prefix(b"a"), None);
    }
}

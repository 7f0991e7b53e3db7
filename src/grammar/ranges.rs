//! Sets of characters or of token ids, as a grammar writes them.

/// How to judge the first bytes of a character against a negated set.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// They fit if some way of finishing the character is in the set.
    Exact,
    /// They fit only if every way is. Upstream masks so: `[^é]` rules out the lone byte that starts `è`.
    Cautious,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RangeSet {
    /// Inclusive, ascending, neither overlapping nor touching.
    listed: Vec<(u32, u32)>,
    negated: bool,
}

impl RangeSet {
    /// A range that ends before it starts is empty.
    pub fn new(mut listed: Vec<(u32, u32)>, negated: bool) -> Self {
        listed.retain(|(first, last)| first <= last);
        listed.sort_unstable();
        listed.dedup_by(|next, previous| {
            let joins = next.0 <= previous.1.saturating_add(1);
            if joins {
                previous.1 = previous.1.max(next.1);
            }
            joins
        });
        Self { listed, negated }
    }

    pub fn listed(&self) -> &[(u32, u32)] {
        &self.listed
    }

    pub fn is_negated(&self) -> bool {
        self.negated
    }

    fn first_listed_within(&self, low: u32, high: u32) -> Option<(u32, u32)> {
        let index = self.listed.partition_point(|&(_, last)| last < low);
        self.listed.get(index).copied().filter(|&(first, _)| first <= high)
    }

    pub fn contains(&self, value: u32) -> bool {
        self.first_listed_within(value, value).is_some() != self.negated
    }

    /// Whether a character that is known to lie in `low..=high` fits.
    pub fn admits_between(&self, low: u32, high: u32, reading: Reading) -> bool {
        match self.first_listed_within(low, high) {
            None => self.negated,
            Some(_) if !self.negated => true,
            Some((first, last)) => reading == Reading::Exact && (low < first || last < high),
        }
    }
}

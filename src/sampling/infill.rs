//! For filling in the middle of code: stops readily, and otherwise keeps only a few confident tokens.

use std::ffi::CStr;
use std::sync::Arc;

use super::{Candidate, Candidates, PURPOSE, Sampler};
use crate::error::Result;
use crate::os::grow::try_collect;
use crate::vocab::Vocab;

/// The least probability of a text token that is worth going on with.
const CONFIDENT: f32 = 0.2;

pub fn infill(vocab: Arc<Vocab>) -> Box<dyn Sampler> {
    Box::new(Infill { vocab })
}

#[derive(Clone)]
struct Infill {
    vocab: Arc<Vocab>,
}

impl Infill {
    fn ends(&self, item: &Candidate) -> bool {
        self.vocab.is_eog(item.token)
    }

    /// Where one token's text starts another's, the likelier of the two takes the probability of both.
    fn merge_prefixes(&self, items: &mut [Candidate]) -> Result<()> {
        let text_of = |item: &Candidate| match self.vocab.is_hidden(item.token) {
            true => &[][..],
            false => self.vocab.piece(item.token),
        };
        let texts = try_collect(items.iter().map(text_of), PURPOSE)?;
        let mut by_text = try_collect(0..items.len(), PURPOSE)?;
        by_text.sort_unstable_by_key(|&index| texts[index]);

        for (short, prefix) in texts.iter().enumerate().filter(|(_, text)| !text.is_empty()) {
            let from = by_text.partition_point(|&index| texts[index] < prefix);
            let extending =
                by_text[from..].iter().copied().take_while(|&index| texts[index].starts_with(prefix));
            let mut extending = try_collect(extending.filter(|&long| long != short), PURPOSE)?;
            extending.sort_unstable();
            for long in extending {
                if items[short].logit == f32::NEG_INFINITY || items[long].logit == f32::NEG_INFINITY {
                    continue;
                }
                let (winner, loser) =
                    if items[long].p > items[short].p { (long, short) } else { (short, long) };
                items[winner].p += items[loser].p;
                items[loser] = Candidate::new(items[loser].token, f32::NEG_INFINITY);
            }
        }
        Ok(())
    }
}

impl Sampler for Infill {
    fn name(&self) -> &'static CStr {
        c"infill"
    }

    fn apply(&mut self, candidates: &mut Candidates) -> Result<()> {
        candidates.sort()?;
        if !candidates.softmax() {
            return Ok(());
        }
        let mass = |ends| candidates.items.iter().filter(|c| self.ends(c) == ends).map(|c| c.p).sum::<f32>();
        if 3.0 * mass(true) * candidates.items.len() as f32 > mass(false) {
            candidates.retain(|item| self.ends(item));
            candidates.normalize();
            return Ok(());
        }

        self.merge_prefixes(candidates.items)?;
        let confident =
            candidates.items.iter().filter(|item| item.p >= CONFIDENT && !self.ends(item)).count();
        if confident == 0 {
            let specials = self.vocab.specials();
            let stop = specials.eot.or(specials.eos);
            let token =
                stop.ok_or_else(|| invalid!("infill must stop, but the vocabulary has no EOT or EOS"))?;
            let p = candidates.items.iter().find(|item| self.ends(item)).unwrap_or(&candidates.items[0]).p;
            candidates.replace(&[Candidate { token, logit: 1.0, p }], true);
            return Ok(());
        }
        for floor in [CONFIDENT, 1.0 / (confident + 1) as f32] {
            candidates.retain(|item| item.p >= floor || self.ends(item));
            candidates.normalize();
        }
        Ok(())
    }
}

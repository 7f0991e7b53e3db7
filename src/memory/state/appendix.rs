//! What it takes to go back in a restored sequence, where upstream's layout has no place for it: each token's
//! input, a few checkpoints, and the slots that have left a window. It follows a state only if it adds something.

use std::io::{Read, Seek};
use std::ops::RangeInclusive;
use std::sync::Arc;

use zerocopy::IntoBytes;

use super::cache::{self, Listed, NO_ID, SavedCache, content_of};
use super::fields::{Field, expect_fields};
use super::recurrent::{rows, write_row};
use super::{Reader, Scope, Writer};
use crate::error::Result;
use crate::memory::recurrent::{RecurrentState, Snapshot, SnapshotRole, StateShape};
use crate::memory::retention::{MAX_MARKS, Marks};
use crate::memory::{ALL_POSITIONS, Content, KvStore, MemoryLayout, RopeFactors, Sight, Token};
use crate::os::memory::claim;

const MAGIC: [u8; 8] = *b"llama-rs";
/// The first version ends after the checkpoints, and the second goes on with kept slots.
const VERSIONS: RangeInclusive<u32> = 1..=2;

/// Stands for a token's id where an embedding follows.
const EMBEDDING: i32 = -2;
/// In the order of their numbers.
const SIGHTS: [Sight; 3] = [Sight::Causal, Sight::StartOfBlock, Sight::InBlock];
const FACTORS: [RopeFactors; 3] = [RopeFactors::OfContext, RopeFactors::Short, RopeFactors::Stale];
/// Likewise. A state has at most one checkpoint of each.
pub const ROLES: [SnapshotRole; 3] = [SnapshotRole::Checkpoint, SnapshotRole::PromptEnd, SnapshotRole::Fork];

/// Of a state's one sequence.
pub struct Appendix {
    pub checkpoints: Vec<Snapshot>,
    pub kept: Option<KeptSlots>,
}

pub struct KeptSlots {
    pub slots: SavedCache,
    pub marks: Marks,
}

/// The same, to be written.
pub type ListedSlots<'a> = (Vec<Listed<'a>>, &'a dyn KvStore, &'a Marks);

/// `cells` are those of a model without a KV cache, which the state itself does not list.
pub fn write(
    out: &mut Writer,
    cells: Option<(&[Vec<Listed>], &dyn KvStore)>,
    tokens: &[&Token],
    checkpoints: &[&Snapshot],
    kept: Option<ListedSlots>,
    layout: &MemoryLayout,
    scope: Scope,
) -> Result<()> {
    out.bytes(&MAGIC)?;
    out.count(*if kept.is_some() { VERSIONS.end() } else { VERSIONS.start() } as usize)?;
    if let Some((streams, store)) = cells {
        cache::write(out, streams, store, layout, scope)?;
    }
    out.fields(&header(tokens.len(), scope))?;
    for token in tokens {
        out.i32(token.place[3])?;
        out.count(token.sight as usize | (token.factors as usize) << 8)?;
        match &token.content {
            Content::Unknown => out.i32(NO_ID)?,
            Content::Id(id) => out.i32(*id)?,
            Content::Embedding(values) => out.i32(EMBEDDING).and_then(|()| out.bytes(values.as_bytes()))?,
        }
    }
    out.count(checkpoints.len())?;
    for Snapshot { len, role, state } in checkpoints {
        out.count(*len)?;
        out.count(ROLES.iter().position(|known| known == role).unwrap_or(0))?;
        layout.recurrent.iter().flat_map(rows).try_for_each(|row| write_row(out, state, row))?;
    }
    let Some((slots, store, marks)) = kept else { return Ok(()) };
    cache::write(out, &[slots], store, layout, scope)?;
    out.count(marks.positions.len())?;
    marks.positions.iter().try_for_each(|&position| out.i32(position))?;
    out.i32(marks.missed.unwrap_or(-1))
}

/// Completes the tokens, if an appendix follows.
pub fn parse(
    reader: &mut Reader<impl Read + Seek>,
    full: &mut SavedCache,
    layout: &MemoryLayout,
    scope: Scope,
) -> Result<Option<Appendix>> {
    if full.needs_appendix {
        let mut magic = [0; MAGIC.len()];
        reader.read(&mut magic)?;
        ensure!(magic == MAGIC, "the state is damaged: its appendix is missing");
    } else if !reader.skip_if_next(&MAGIC)? {
        return Ok(None);
    }
    let version = reader.u32()?;
    ensure!(
        VERSIONS.contains(&version),
        "the state's appendix has version {version}, which is not known here"
    );
    if !layout.has_kv() {
        *full = SavedCache::parse(reader, &layout.full, layout, scope)?;
    }
    let tokens = &mut full.tokens;
    expect_fields(reader, &header(tokens.len(), scope), "the appendix's")?;
    for token in tokens.iter_mut() {
        token.place[3] = reader.i32()?;
        let kinds = reader.u32()? as usize;
        let kinds = SIGHTS.get(kinds & 0xff).copied().zip(FACTORS.get(kinds >> 8).copied());
        (token.sight, token.factors) =
            kinds.ok_or_else(|| invalid!("the state is damaged: a token has no valid mask"))?;
        token.content = match reader.i32()? {
            EMBEDDING => Content::Embedding(parse_embedding(reader, scope.embedding_len)?),
            id => content_of(id, scope)?,
        };
        let can_go_on = token.factors == RopeFactors::OfContext || token.content.is_known();
        ensure!(can_go_on, "the state is damaged: it does not name a token with LongRoPE's short factors");
        ensure!(
            token.factors != RopeFactors::Stale || layout.long_rope.is_some(),
            "the state was saved while LongRoPE's factors changed, and needs a context as long as that one"
        );
    }
    let checkpoints = parse_checkpoints(reader, layout.recurrent.as_ref(), tokens.len())?;
    let kept = (version > 1).then(|| parse_kept(reader, layout, scope)).transpose()?;
    Ok(Some(Appendix { checkpoints, kept }))
}

fn parse_kept(
    reader: &mut Reader<impl Read + Seek>,
    layout: &MemoryLayout,
    scope: Scope,
) -> Result<KeptSlots> {
    let window = layout.swa.as_ref().ok_or_else(|| invalid!("the state has a sliding window"))?;
    let (slots, count) = (SavedCache::parse(reader, &window.shape, layout, scope)?, reader.u32()? as usize);
    ensure!(count <= MAX_MARKS, "the state is damaged: it claims {count} marks");
    let positions = (0..count).map(|_| reader.position()).collect::<Result<_>>()?;
    let missed = Some(reader.i32()?).filter(|position| ALL_POSITIONS.contains(position));
    Ok(KeptSlots { slots, marks: Marks { positions, missed } })
}

fn parse_checkpoints(
    reader: &mut Reader<impl Read + Seek>,
    shape: Option<&StateShape>,
    tokens: usize,
) -> Result<Vec<Snapshot>> {
    let count = reader.u32()? as usize;
    let Some(shape) = shape.filter(|_| count <= ROLES.len()) else {
        ensure!(count == 0, "the state is damaged: it claims {count} checkpoints");
        return Ok(Vec::new());
    };
    let mut checkpoints: Vec<Snapshot> = Vec::new();
    for _ in 0..count {
        let (len, role) = (reader.u32()? as usize, ROLES.get(reader.u32()? as usize));
        let role = *role.ok_or_else(|| invalid!("the state is damaged: a checkpoint has no valid role"))?;
        let follows = checkpoints.last().map_or(0, |last| last.len) < len && len < tokens;
        ensure!(follows, "the state is damaged: it has a checkpoint after {len} of {tokens} tokens");
        reader.require(rows(shape).map(|row| row.len() as u64).sum())?;
        let mut state = RecurrentState::zeroed(shape)?;
        rows(shape).try_for_each(|row| reader.read(&mut state.bytes_mut()[row]))?;
        checkpoints.push(Snapshot { len, role, state: Arc::new(state) });
    }
    Ok(checkpoints)
}

fn header(tokens: usize, scope: Scope) -> [Field; 2] {
    [Field::new("token count", tokens), Field::new("embedding length", scope.embedding_len)]
}

fn parse_embedding(reader: &mut Reader<impl Read + Seek>, len: usize) -> Result<Arc<[f32]>> {
    let _claim = claim(len * size_of::<f32>(), "the embeddings of a saved state")?;
    let mut values = vec![0.0_f32; len];
    reader.read(values.as_mut_bytes()).map(|()| values.into())
}

//! How the memory's operations grow with a sequence, without a model: `cargo bench --bench cache`.

use std::io::Cursor;
use std::ops::Range;
use std::time::Instant;

use llama::backend::cpu::CpuStore;
use llama::error::Result;
use llama::memory::state::{Image, Reader, Scope, Writer, save};
use llama::memory::{
    ALL_POSITIONS, CacheId, CacheTypes, Capacity, Content, Heads, LayerMemory, Memory, MemoryLayout,
    MemorySettings, MemoryShape, Movement, Placement, SequenceSet, StateSize, Step, StepOrigin, Token,
    text_position,
};

const SIZES: [i32; 2] = [4096, 40960];
const UBATCH: usize = 512;
const TRIALS: usize = 5;
const SCOPE: Scope = Scope {
    sequence: Some(0),
    partial: false,
    in_file: false,
    transpose_values: false,
    n_vocab: 1,
    embedding_len: 1,
};
/// Rows are short, so that the bookkeeping shows.
const HEADS: Heads = Heads { n_head_kv: 1, dim_k: 8, dim_v: 8, mla: false };

fn memory(tokens: i32, second_layer: LayerMemory) -> Result<Memory> {
    let mut shape = MemoryShape::uniform(1, HEADS);
    shape.layers.push(second_layer);
    shape.n_swa = matches!(second_layer.kv, Some((CacheId::Swa, _))).then_some(UBATCH);
    let capacity = Capacity { cells: 2 * tokens as usize, sequences: 2, unified: false };
    let settings = MemorySettings {
        capacity,
        types: CacheTypes::EXACT,
        n_ubatch: UBATCH,
        swa_full: false,
        long_rope: None,
        on_devices: false,
    };
    Memory::new(MemoryLayout::new(&shape, settings)?, &|layout, cache| {
        Ok(Box::new(CpuStore::new(layout.cache(cache).clone(), capacity.cells)?))
    })
}

fn fill(memory: &Memory, positions: Range<i32>) -> Result<()> {
    let step = |position| {
        let (place, owners) = (text_position(position), SequenceSet::of(0));
        let token = Token { place, owners, content: Content::Id(0), ..Token::default() };
        Step { token, origin: StepOrigin::Batch(0), checkpoint: None }
    };
    let mut placement = Placement::default();
    for first in positions.clone().step_by(UBATCH) {
        let steps: Vec<Step> = (first..positions.end).take(UBATCH).map(step).collect();
        placement.place(&steps, memory.layout(), &mut memory.ledger())?;
        memory.claim()?.commit(memory.ledger().cells(), |_| 0)?;
        placement.finish(&mut memory.ledger());
    }
    Ok(())
}

/// The seconds that each operation takes on a sequence of this length.
fn trial(tokens: i32, second_layer: LayerMemory) -> Result<Vec<(&'static str, f64)>> {
    let (memory, mut state, mut times) = (memory(tokens, second_layer)?, Vec::new(), Vec::new());
    let mut time = |name, operation: &mut dyn FnMut() -> Result<()>| {
        let began = Instant::now();
        operation().map(|()| times.push((name, began.elapsed().as_secs_f64())))
    };
    time("fill", &mut || fill(&memory, 0..tokens))?;
    time("save", &mut || save(&mut Writer::new(&mut state), &memory, &*memory.claim()?, SCOPE, &[]))?;
    time("restore", &mut || {
        let mut reader = Reader::new(Cursor::new(&state), state.len() as u64);
        Image::parse(&mut reader, memory.layout(), SCOPE)?.restore(&memory, &mut reader)
    })?;
    time("copy", &mut || memory.copy(0, 1, ALL_POSITIONS))?;
    time("shift the copy", &mut || {
        memory.remove(Some(1), 4..tokens / 2)?;
        memory.reposition(1, tokens / 2..tokens, Movement::Add(4 - tokens / 2))
    })?;
    time("divide", &mut || memory.reposition(1, ALL_POSITIONS, Movement::Divide(2)))?;
    time("remove one by one", &mut || {
        (0..tokens).rev().try_for_each(|last| memory.remove(Some(0), last..tokens))
    })?;
    time("fill again", &mut || fill(&memory, 0..tokens))?;
    time("keep one, clear", &mut || memory.keep_only(0).and_then(|()| memory.clear()))?;
    Ok(times)
}

fn best(tokens: i32, second_layer: LayerMemory) -> Result<Vec<(&'static str, f64)>> {
    let mut best = trial(tokens, second_layer)?;
    for _ in 1..TRIALS {
        best.iter_mut()
            .zip(trial(tokens, second_layer)?)
            .for_each(|(best, next)| best.1 = best.1.min(next.1));
    }
    Ok(best)
}

fn main() -> Result<()> {
    let kinds = [
        ("attention", LayerMemory::attention(CacheId::Full, HEADS)),
        ("SWA", LayerMemory::attention(CacheId::Swa, HEADS)),
        ("recurrent", LayerMemory::recurrent(StateSize { conv: 16, scan: 16 })),
    ];
    println!("{:30} {:>9} {:>9}  growth", "milliseconds for tokens", SIZES[0], SIZES[1]);
    for (kind, layer) in kinds {
        for ((name, small), (_, large)) in best(SIZES[0], layer)?.into_iter().zip(best(SIZES[1], layer)?) {
            println!("{kind:10} {name:19} {:9.3} {:9.3} {:6.1}x", 1e3 * small, 1e3 * large, large / small);
        }
    }
    Ok(())
}

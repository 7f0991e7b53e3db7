//! The floats that all recurrent layers keep of one sequence.

use std::ops::Range;
use std::sync::Arc;

use zerocopy::FromBytes;

use crate::error::Result;
use crate::kernels::LANES;
use crate::memory::LayerMemory;
use crate::os::pages::Pages;

const PURPOSE: &str = "a sequence's recurrent state";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatePart {
    Conv,
    Scan,
}

/// Where the parts of each layer lie, counted in floats.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateShape {
    /// The convolution's inputs and the state, by the model's layer number.
    layers: Vec<Option<[Range<usize>; 2]>>,
    floats: usize,
}

impl StateShape {
    /// `None` if no layer is recurrent.
    pub fn new(layers: &[LayerMemory]) -> Option<Self> {
        let mut floats = 0_usize;
        let mut place = |len: usize| {
            let part = floats..floats.saturating_add(len);
            floats = part.end.checked_next_multiple_of(LANES).unwrap_or(usize::MAX);
            part
        };
        let parts = |layer: &LayerMemory| layer.state.map(|size| [size.conv, size.scan].map(&mut place));
        let layers: Vec<_> = layers.iter().map(parts).collect();
        layers.iter().any(Option::is_some).then_some(Self { layers, floats })
    }

    /// Of the model, whether recurrent or not.
    pub fn layer_count(&self) -> usize {
        self.layers.len()
    }

    pub fn floats(&self, layer: usize, part: StatePart) -> Range<usize> {
        self.layers[layer].as_ref().expect("a recurrent layer")[part as usize].clone()
    }

    /// The bytes of one part of each recurrent layer.
    pub fn rows(&self, part: StatePart) -> impl Iterator<Item = Range<usize>> {
        let floats = self.layers.iter().flatten().map(move |parts| &parts[part as usize]);
        floats.map(|floats| floats.start * size_of::<f32>()..floats.end * size_of::<f32>())
    }

    pub fn bytes(&self) -> usize {
        self.floats.saturating_mul(size_of::<f32>())
    }
}

pub struct RecurrentState(Pages);

impl RecurrentState {
    /// Of a sequence without tokens.
    pub fn zeroed(shape: &StateShape) -> Result<Self> {
        Pages::allocate(shape.bytes(), PURPOSE).map(Self)
    }

    /// A state that is known to have one owner.
    pub fn unshared(state: &mut Arc<Self>) -> &mut Self {
        Arc::get_mut(state).expect("a state that is being computed is not shared")
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }

    /// Becomes a copy of another state, or that of a sequence without tokens.
    pub fn assign(&mut self, other: Option<&Self>) {
        match other {
            Some(other) => self.0.copy_from_slice(&other.0),
            None => self.0.fill(0),
        }
    }

    pub fn assign_floats(&mut self, other: &Self, floats: Range<usize>) {
        let bytes = floats.start * size_of::<f32>()..floats.end * size_of::<f32>();
        self.0[bytes.clone()].copy_from_slice(&other.0[bytes]);
    }

    pub fn floats_mut(&mut self, floats: Range<usize>) -> &mut [f32] {
        &mut <[f32]>::mut_from_bytes(&mut self.0).expect("pages are aligned")[floats]
    }
}

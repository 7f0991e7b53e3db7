//! Enums as they cross the C boundary: any integer can arrive, so each is checked before it is matched.

use std::marker::PhantomData;

use zerocopy::{Immutable, IntoBytes, TryFromBytes};

use crate::error::Result;

/// A C `enum E`. `E` is `#[repr(C)]` and derives the three zerocopy traits named below.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CEnum<E>(pub i32, PhantomData<E>);

impl<E> CEnum<E> {
    pub const fn from_raw(value: i32) -> Self {
        Self(value, PhantomData)
    }
}

impl<E: TryFromBytes> CEnum<E> {
    pub fn get(self) -> Result<E> {
        E::try_read_from_bytes(self.0.as_bytes()).map_err(|_| {
            let name = std::any::type_name::<E>().rsplit("::").next().unwrap_or_default();
            invalid!("{} is not a value of enum {name}", self.0)
        })
    }
}

impl<E: IntoBytes + Immutable> From<E> for CEnum<E> {
    fn from(value: E) -> Self {
        let mut raw = 0_i32;
        raw.as_mut_bytes().copy_from_slice(value.as_bytes());
        Self::from_raw(raw)
    }
}

//! A rectangle of floats that threads can cut up both ways and write at once.

use std::marker::PhantomData;

pub struct GridMut<'a> {
    start: *mut f32,
    rows: usize,
    cols: usize,
    stride: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: a grid is the only way to its elements, as a `&mut [f32]` is.
unsafe impl Send for GridMut<'_> {}

impl<'a> GridMut<'a> {
    pub fn new(values: &'a mut [f32], cols: usize) -> Self {
        Self {
            start: values.as_mut_ptr(),
            rows: values.len() / cols,
            cols,
            stride: cols,
            borrow: PhantomData,
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn cols(&self) -> usize {
        self.cols
    }

    pub fn row(&mut self, row: usize) -> &mut [f32] {
        assert!(row < self.rows);
        // SAFETY: the row lies inside the borrowed slice, and no other grid shares its elements.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(row * self.stride), self.cols) }
    }

    /// Splits off the first `count` rows.
    pub fn take_rows(&mut self, count: usize) -> Self {
        assert!(count <= self.rows);
        let taken = Self { rows: count, ..*self };
        (self.start, self.rows) = (self.start.wrapping_add(count * self.stride), self.rows - count);
        taken
    }

    /// Splits off the first `count` columns.
    pub fn take_cols(&mut self, count: usize) -> Self {
        assert!(count <= self.cols);
        let taken = Self { cols: count, ..*self };
        (self.start, self.cols) = (self.start.wrapping_add(count), self.cols - count);
        taken
    }
}

//! Arithmetic only: no allocation, no threads.

//! Loading, and what each family computes.

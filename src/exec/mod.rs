//! Running a forward pass on threads.

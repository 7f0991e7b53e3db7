//! The one error type. Its text is what users read, so every message names the cause.

#![forbid(unsafe_code)]

use std::fmt::{self, Display};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as a caller can act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A bad argument or a malformed file.
    Invalid,
    /// Well-formed input that this library cannot run.
    Unsupported,
    Io,
    OutOfMemory,
    /// The cache has no room for the batch.
    CacheFull,
    /// A progress or abort callback asked to stop.
    Cancelled,
}

#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn out_of_memory(bytes: usize, purpose: &str) -> Self {
        let mib = bytes as f64 / f64::from(1 << 20);
        Self::new(ErrorKind::OutOfMemory, format!("out of memory: {mib:.1} MiB needed for {purpose}"))
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error.to_string())
    }
}

/// Says where an error happened, keeping its kind.
pub trait Within<T> {
    fn within<D: Display>(self, place: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Into<Error>> Within<T> for Result<T, E> {
    fn within<D: Display>(self, place: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| {
            let Error { kind, message } = error.into();
            Error::new(kind, format!("{}: {message}", place()))
        })
    }
}

/// An [`ErrorKind::Invalid`] error with a formatted message.
#[macro_export]
macro_rules! invalid {
    ($($format:tt)*) => { $crate::Error::new($crate::ErrorKind::Invalid, format!($($format)*)) };
}

/// An [`ErrorKind::Unsupported`] error with a formatted message.
#[macro_export]
macro_rules! unsupported {
    ($($format:tt)*) => { $crate::Error::new($crate::ErrorKind::Unsupported, format!($($format)*)) };
}

/// Returns an [`ErrorKind::Invalid`] error unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($format:tt)*) => {
        match $condition {
            true => (),
            false => return Err($crate::invalid!($($format)*)),
        }
    };
}

//! Log lines, sent to the host's sink or else to standard error.

use std::fmt::Arguments;

use crate::global::Global;
use crate::stderr;

/// Numbered as `ggml_log_level`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Debug = 1,
    Info = 2,
    Warn = 3,
    Error = 4,
    /// More text for the line before.
    Continue = 5,
}

pub type LogSink = fn(Level, &str);

static SINK: Global<Option<LogSink>> = Global::new(None);

pub fn set_sink(sink: Option<LogSink>) {
    SINK.with(|current| *current = sink);
}

/// Sends `text` as it is, with no newline added.
pub fn write(level: Level, text: &str) {
    match SINK.with(|sink| *sink) {
        Some(sink) => sink(level, text),
        None => stderr::write(text.as_bytes()),
    }
}

pub fn line(level: Level, message: Arguments) {
    write(level, &format!("{message}\n"));
}

#[macro_export]
macro_rules! log_info {
    ($($format:tt)*) => { $crate::log::line($crate::log::Level::Info, format_args!($($format)*)) };
}

#[macro_export]
macro_rules! log_warn {
    ($($format:tt)*) => { $crate::log::line($crate::log::Level::Warn, format_args!($($format)*)) };
}

#[macro_export]
macro_rules! log_error {
    ($($format:tt)*) => { $crate::log::line($crate::log::Level::Error, format_args!($($format)*)) };
}

//! The declarations of a preprocessed C header, as far as matching them by name needs.
//!
//! Sizes, offsets and the values of constants are not here: the target's C compiler works those out.

mod parser;
#[cfg(test)]
mod tests;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use lang_c::ast::{ExternalDeclaration, Identifier};
use lang_c::driver::{Config, parse_preprocessed};
use lang_c::loc::get_location_for_offset;
use lang_c::span::Span;
use lang_c::visit::Visit;
pub use words::rename_words;

use crate::Result;

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Void,
    Bool,
    Integer {
        width: Width,
        signed: bool,
    },
    Float,
    Double,
    /// By its tag, or by its typedef if it has no tag.
    Enum(String),
    /// A struct or a union, named like an enum.
    Record(String),
    Pointer {
        to: Box<Type>,
        constant: bool,
    },
    Array(Box<Type>),
    Function(Box<Signature>),
    /// What no release has used, such as a bit-field or a vector.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Width {
    Char,
    Short,
    Int,
    Long,
    LongLong,
}

impl Type {
    pub fn pointer(to: Self, constant: bool) -> Self {
        Self::Pointer { to: Box::new(to), constant }
    }

    /// The tag of the struct that this points to.
    pub fn pointee_tag(&self) -> Option<&str> {
        let Self::Pointer { to, .. } = self else { return None };
        let Self::Record(tag) = &**to else { return None };
        Some(tag)
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Bool | Self::Integer { .. } | Self::Float | Self::Double | Self::Enum(_))
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Void => write!(out, "void"),
            Self::Bool => write!(out, "bool"),
            Self::Integer { width, signed } => {
                let name = ["char", "short", "int", "long", "long long"][*width as usize];
                write!(out, "{} {name}", if *signed { "signed" } else { "unsigned" })
            }
            Self::Float => write!(out, "float"),
            Self::Double => write!(out, "double"),
            Self::Enum(tag) => write!(out, "enum {tag}"),
            Self::Record(tag) => write!(out, "struct {tag}"),
            Self::Pointer { to, .. } => write!(out, "{to} *"),
            Self::Array(element) => write!(out, "{element}[]"),
            Self::Function(signature) => {
                let parameters: Vec<_> =
                    signature.parameters.iter().map(|named| named.ty.to_string()).collect();
                write!(out, "{} ({})", signature.result, parameters.join(", "))
            }
            Self::Unknown => write!(out, "a type that the bridge does not understand"),
        }
    }
}

/// A field or a parameter. A parameter's name may be empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Named {
    pub name: String,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    pub result: Type,
    pub parameters: Vec<Named>,
}

#[derive(Clone, Debug)]
pub struct Record {
    /// "struct", "union", or nothing if a typedef names it.
    pub keyword: &'static str,
    /// Those of unnamed members are listed in their place.
    pub fields: Vec<Named>,
}

#[derive(Debug, Default)]
pub struct Header {
    /// Those named `llama_*` or `bridge_*`, and any other that a file named llama.h declares.
    pub functions: BTreeMap<String, Signature>,
    /// Complete ones only.
    pub records: BTreeMap<String, Record>,
    pub enums: BTreeMap<String, Vec<String>>,
    /// Every identifier in a declaration.
    pub words: BTreeSet<String>,
    typedefs: BTreeMap<String, Type>,
}

impl Header {
    /// Definitions of functions are left out: they need no export.
    pub fn parse(preprocessed: &str) -> Result<Self> {
        // Clang's dialect includes GCC's.
        let parsed = parse_preprocessed(&Config::with_clang(), preprocessed.to_owned())
            .map_err(|error| format!("a header cannot be read: {error}"))?;
        let mut header = Self::default();
        for item in &parsed.unit.0 {
            let ExternalDeclaration::Declaration(declaration) = &item.node else { continue };
            let file = || get_location_for_offset(preprocessed, item.span.end).0.file;
            header.visit_declaration(&declaration.node, &item.span);
            header.declare(&declaration.node, |name| {
                name.starts_with("llama_")
                    || name.starts_with("bridge_")
                    || Path::new(file()).ends_with("llama.h")
            });
        }
        Ok(header)
    }
}

impl Visit<'_> for Header {
    fn visit_identifier(&mut self, identifier: &Identifier, _: &Span) {
        self.words.insert(identifier.name.clone());
    }
}

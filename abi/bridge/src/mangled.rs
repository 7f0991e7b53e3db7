//! Reads the Itanium C++ names of plain functions whose parameters are numbers, enums and pointers.

use crate::header::{Header, Named, Type, Width};

/// The name of a function outside any namespace, and what follows it in its symbol.
pub fn split(symbol: &str) -> Option<(&str, &str)> {
    take_name(symbol.strip_prefix("_Z")?)
}

fn take_name(text: &str) -> Option<(&str, &str)> {
    let (length, rest) = text.split_at(text.find(|character: char| !character.is_ascii_digit())?);
    rest.split_at_checked(length.parse().ok()?)
}

/// `None` if one of them is anything else. A symbol does not say which names are enums, so `header` must.
pub fn parameters(code: &str, header: &Header) -> Option<Vec<Named>> {
    let mut reader = Reader { rest: code, header, seen: Vec::new() };
    let mut parameters = Vec::new();
    while !["", "v"].contains(&reader.rest) {
        parameters.push(Named { name: String::new(), ty: reader.next_type()? });
    }
    Some(parameters)
}

struct Reader<'a> {
    rest: &'a str,
    header: &'a Header,
    /// The types that `S_`, `S0_` and so on stand for.
    seen: Vec<Type>,
}

impl Reader<'_> {
    fn next_type(&mut self) -> Option<Type> {
        if let Some((name, rest)) = take_name(self.rest) {
            self.rest = rest;
            let kind = if self.header.enums.contains_key(name) { Type::Enum } else { Type::Record };
            return Some(self.remember(kind(name.to_owned())));
        }
        let code;
        (code, self.rest) = self.rest.split_at_checked(1)?;
        let integer = |width, signed| Type::Integer { width, signed };
        Some(match code {
            "v" => Type::Void,
            "b" => Type::Bool,
            "f" => Type::Float,
            "d" => Type::Double,
            "a" | "c" | "h" => integer(Width::Char, code != "h"),
            "s" | "t" => integer(Width::Short, code == "s"),
            "i" | "j" => integer(Width::Int, code == "i"),
            "l" | "m" => integer(Width::Long, code == "l"),
            "x" | "y" => integer(Width::LongLong, code == "x"),
            "K" | "P" | "R" => {
                let inner = self.next_type()?;
                self.remember(if code == "K" { inner } else { Type::pointer(inner, false) })
            }
            "S" => {
                let number;
                (number, self.rest) = self.rest.split_once('_')?;
                let index =
                    if number.is_empty() { 0 } else { number.parse::<usize>().ok()?.checked_add(1)? };
                self.seen.get(index)?.clone()
            }
            _ => return None,
        })
    }

    fn remember(&mut self, ty: Type) -> Type {
        self.seen.push(ty.clone());
        ty
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(symbol: &str) -> Option<String> {
        let (name, code) = split(symbol)?;
        let parameters = parameters(code, &Header::parse("enum kind { A };").unwrap())?;
        let types: Vec<_> = parameters.iter().map(|parameter| parameter.ty.to_string()).collect();
        Some(format!("{name}({})", types.join(", ")))
    }

    #[test]
    fn repeated_types_are_looked_up() {
        assert_eq!(
            read("_Z1fPK3ctxS1_4kindj").unwrap(),
            "f(struct ctx *, struct ctx *, enum kind, unsigned int)"
        );
        assert_eq!(read("_Z4nonev").unwrap(), "none()");
    }

    #[test]
    fn containers_members_and_damaged_names_are_declined() {
        for symbol in ["_Z1fRKSt6vectorIiSaIiEE", "_ZN1a1fEv", "_Z1fB5cxx11v", "_Z9f", "_Z1fS5_", "llama_f"] {
            assert_eq!(read(symbol), None, "{symbol}");
        }
    }

    #[test]
    fn every_listed_name_can_be_read() {
        for symbol in crate::names::FORMERLY_MANGLED {
            assert!(read(symbol).is_some_and(|text| text.contains("(struct llama_")), "{symbol}");
        }
    }
}

//! Trigger patterns: ECMAScript regular expressions over bytes, as `std::regex` reads them.
//!
//! The regex engine has another syntax and works on characters. So the pattern is rewritten, and in both it and
//! the text each byte becomes the character of that number.

use std::fmt::Write;

use fancy_regex::{Regex, RegexBuilder};

use super::scanner::Scanner;
use super::scout::Scout;
use crate::error::Result;
use crate::os::grow::ensure_room;

const WORD: &str = "[0-9A-Za-z_]";

const MAX_SOURCE_BYTES: usize = 64 << 10;
/// Of groups, and of repeats on repeats. The engines recurse that deep.
const MAX_NESTING: usize = 24;
const MAX_AUTOMATON_BYTES: usize = 2 << 20;

pub struct TriggerPattern {
    /// Tells when searching is worth it. A pattern that looks around or back has none.
    pub scout: Option<Scout>,
    /// Without a scout, what every match starts with. If there is any, `regex` matches only at the start of a text.
    pub prefix: String,
    regex: Regex,
}

impl TriggerPattern {
    /// A pattern from `^` to `$` must match the whole text, also if it has alternatives in between.
    pub fn new(source: &[u8]) -> Result<Self> {
        let len = source.len();
        ensure!(len <= MAX_SOURCE_BYTES, "it has {len} bytes, and the limit is {MAX_SOURCE_BYTES}");
        ensure_room(2 * MAX_AUTOMATON_BYTES, "a regular expression")?;
        let atoms = read_atoms(&mut Scanner::new(source))?;
        let mut regex: String = atoms.iter().map(Atom::to_regex).collect();
        if let [b'^', .., b'$'] = source {
            regex = format!("^(?:{regex})$");
        }
        let is_regular = atoms.iter().all(Atom::is_regular);
        let scout = is_regular.then(|| Scout::new(&regex, MAX_AUTOMATON_BYTES)).flatten();
        let prefix = if scout.is_some() { String::new() } else { literal_prefix(&atoms) };
        if !prefix.is_empty() {
            regex = format!("^(?:{regex})");
        }
        let regex = RegexBuilder::new(&regex).delegate_size_limit(MAX_AUTOMATON_BYTES).build();
        Ok(Self { scout, prefix, regex: regex.map_err(|error| invalid!("{error}"))? })
    }

    /// Where the first group that matched something starts, or else the match.
    pub fn find(&self, text: &str) -> Option<usize> {
        let captures = self.regex.captures(text).unwrap_or_else(|error| {
            log_warn!("libllama-rs: a grammar's trigger pattern counts as not matching: {error}");
            None
        })?;
        let group = captures.iter().skip(1).flatten().find(|group| !group.as_str().is_empty());
        group.or(captures.get(0)).map(|found| found.start())
    }
}

enum Atom {
    Byte(u8),
    Class(Box<[bool; 256]>),
    Open(&'static str),
    Close,
    Or,
    Repeat(String),
    /// An assertion or a back-reference, in the engine's syntax.
    Other(String),
}

impl Atom {
    fn class(holds: impl Fn(u8) -> bool) -> Self {
        Self::Class(Box::new(std::array::from_fn(|byte| holds(byte as u8))))
    }

    fn matches(&self, byte: u8) -> bool {
        match self {
            Self::Byte(own) => *own == byte,
            Self::Class(members) => members[usize::from(byte)],
            _ => false,
        }
    }

    fn is_regular(&self) -> bool {
        match self {
            Self::Open(text) => matches!(*text, "(" | "(?:"),
            Self::Other(text) => matches!(text.as_str(), "^" | "$"),
            _ => true,
        }
    }

    fn to_regex(&self) -> String {
        match self {
            Self::Byte(byte) => format!(r"\x{byte:02x}"),
            Self::Class(_) => {
                // No text holds this character; it keeps an empty class legal.
                let mut class = String::from("[\u{100}");
                let members: Vec<u8> = (0..=u8::MAX).filter(|&byte| self.matches(byte)).collect();
                for run in members.chunk_by(|&byte, &next| next - byte == 1) {
                    let _ = write!(class, r"\x{:02x}-\x{:02x}", run[0], run[run.len() - 1]);
                }
                class + "]"
            }
            Self::Open(text) => (*text).to_owned(),
            Self::Close => ")".to_owned(),
            Self::Or => "|".to_owned(),
            Self::Repeat(text) | Self::Other(text) => text.clone(),
        }
    }
}

fn read_atoms(scanner: &mut Scanner) -> Result<Vec<Atom>> {
    let mut atoms = Vec::new();
    let mut depth = 0_usize;
    while !scanner.rest.is_empty() {
        if depth + atoms.iter().rev().take_while(|atom| matches!(atom, Atom::Repeat(_))).count() > MAX_NESTING
        {
            return Err(scanner.error(format_args!("groups and repeats nest more than {MAX_NESTING} deep")));
        }
        atoms.push(match scanner.byte()? {
            b'(' => {
                depth += 1;
                Atom::Open(
                    ["(?:", "(?=", "(?!"].into_iter().find(|open| scanner.eat(&open[1..])).unwrap_or("("),
                )
            }
            b')' => {
                depth = depth.checked_sub(1).ok_or_else(|| scanner.error("a ')' closes nothing"))?;
                Atom::Close
            }
            b'*' | b'+' | b'?' | b'{' if matches!(atoms.last(), None | Some(Atom::Open(_) | Atom::Or)) => {
                return Err(scanner.error("there is nothing to repeat"));
            }
            byte @ (b'*' | b'+' | b'?') => Atom::Repeat(char::from(byte).into()),
            b'{' => {
                let min = scanner.number()?;
                let max = scanner.take_while(|byte| byte == b',' || byte.is_ascii_digit());
                scanner.expect("}")?;
                Atom::Repeat(format!("{{{min}{}}}", max.escape_ascii()))
            }
            b'|' => Atom::Or,
            byte @ (b'^' | b'$') => Atom::Other(char::from(byte).into()),
            b'.' => Atom::class(|byte| !matches!(byte, b'\n' | b'\r')),
            b'[' => read_class(scanner)?,
            b'\\' if scanner.eat("b") => {
                Atom::Other(format!("(?:(?<={WORD})(?!{WORD})|(?<!{WORD})(?={WORD}))"))
            }
            b'\\' if scanner.eat("B") => {
                Atom::Other(format!("(?:(?<={WORD})(?={WORD})|(?<!{WORD})(?!{WORD}))"))
            }
            b'\\' if matches!(scanner.peek(), Some(b'1'..=b'9')) => {
                Atom::Other(format!(r"\{}", scanner.number()?))
            }
            b'\\' => read_escape(scanner)?,
            byte => Atom::Byte(byte),
        });
    }
    if depth > 0 { Err(scanner.error("expected ')'")) } else { Ok(atoms) }
}

fn read_escape(scanner: &mut Scanner) -> Result<Atom> {
    Ok(match scanner.byte()? {
        letter @ (b'd' | b'D' | b's' | b'S' | b'w' | b'W') => {
            let holds =
                named_class(&[letter.to_ascii_lowercase()]).ok_or_else(|| scanner.error("unknown class"))?;
            Atom::class(|byte| holds(&byte) == letter.is_ascii_lowercase())
        }
        b'0' => Atom::Byte(0),
        b'b' => Atom::Byte(8),
        b't' => Atom::Byte(b'\t'),
        b'n' => Atom::Byte(b'\n'),
        b'v' => Atom::Byte(11),
        b'f' => Atom::Byte(12),
        b'r' => Atom::Byte(b'\r'),
        b'c' => Atom::Byte(scanner.byte()? % 32),
        b'x' => Atom::Byte(scanner.hex(2)? as u8),
        // The pattern is one of bytes, so only the low one counts.
        b'u' => Atom::Byte(scanner.hex(4)? as u8),
        byte => Atom::Byte(byte),
    })
}

/// The classes of the C locale.
fn named_class(name: &[u8]) -> Option<fn(&u8) -> bool> {
    Some(match name {
        b"alnum" => u8::is_ascii_alphanumeric,
        b"alpha" => u8::is_ascii_alphabetic,
        b"blank" => |byte| matches!(byte, b' ' | b'\t'),
        b"cntrl" => u8::is_ascii_control,
        b"digit" | b"d" => u8::is_ascii_digit,
        b"graph" => u8::is_ascii_graphic,
        b"lower" => u8::is_ascii_lowercase,
        b"print" => |byte| matches!(byte, b' '..=b'~'),
        b"punct" => u8::is_ascii_punctuation,
        b"space" | b"s" => |byte| matches!(byte, b' ' | b'\t'..=b'\r'),
        b"upper" => u8::is_ascii_uppercase,
        b"xdigit" => u8::is_ascii_hexdigit,
        b"w" => |byte| byte.is_ascii_alphanumeric() || *byte == b'_',
        _ => return None,
    })
}

fn read_class(scanner: &mut Scanner) -> Result<Atom> {
    let negated = scanner.eat("^");
    let mut members = Vec::new();
    while !scanner.eat("]") {
        let mut member = read_class_member(scanner)?;
        if let Atom::Byte(first) = member
            && !scanner.rest.starts_with(b"-]")
            && scanner.eat("-")
        {
            member = match read_class_member(scanner)? {
                Atom::Byte(last) if first <= last => Atom::class(|byte| (first..=last).contains(&byte)),
                _ => return Err(scanner.error("a range in a class runs backwards or ends in a class")),
            };
        }
        members.push(member);
    }
    Ok(Atom::class(|byte| members.iter().any(|member| member.matches(byte)) != negated))
}

fn read_class_member(scanner: &mut Scanner) -> Result<Atom> {
    if scanner.eat("[:") {
        let holds = named_class(scanner.name()?).ok_or_else(|| scanner.error("unknown class"))?;
        return scanner.expect(":]").map(|()| Atom::class(|byte| holds(&byte)));
    }
    match scanner.byte()? {
        b'\\' => read_escape(scanner),
        byte => Ok(Atom::Byte(byte)),
    }
}

fn literal_prefix(atoms: &[Atom]) -> String {
    let mut depth = 0;
    for atom in atoms {
        match atom {
            Atom::Open(_) => depth += 1,
            Atom::Close => depth -= 1,
            Atom::Or if depth == 0 => return String::new(),
            _ => {}
        }
    }
    let literal = |(index, atom): (usize, &Atom)| match (atom, atoms.get(index + 1)) {
        (_, Some(Atom::Repeat(_))) => None,
        (Atom::Byte(byte), _) => Some(char::from(*byte)),
        _ => None,
    };
    atoms.iter().enumerate().map_while(literal).collect()
}

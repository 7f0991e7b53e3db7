//! GBNF text to rules. Groups become rules of their own; repeats stay counts.

use std::mem;

use indexmap::{IndexMap, IndexSet};

use super::ranges::RangeSet;
use super::scanner::{Scanner, is_name_byte};
use crate::error::Result;
use crate::os::grow::ensure_room;
use crate::vocab::Vocab;

pub const MAX_SOURCE_BYTES: usize = 16 << 20;
pub const MAX_NESTING: usize = 256;
/// What a byte of the source takes at most until it is compiled. Empty groups come closest.
const BYTES_PER_SOURCE_BYTE: usize = 160;

/// As a repeat's `max`: no limit.
pub const UNBOUNDED: u32 = u32::MAX;

/// Parser states sort by this, and rely on the order of the variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Terminal {
    Char(u32),
    /// An index into the grammar's sets.
    Chars(u32),
    /// An index into the grammar's sets.
    Tokens(u32),
    EndOfText,
}

#[derive(Clone, Copy, Debug)]
pub enum GrammarSymbol {
    Terminal(Terminal),
    Rule(u32),
}

/// From `min` to `max` matches of a symbol. `max` is never zero.
#[derive(Clone, Copy, Debug)]
pub struct Element {
    pub symbol: GrammarSymbol,
    pub min: u32,
    pub max: u32,
}

impl Element {
    pub fn once(symbol: GrammarSymbol) -> Self {
        Self { symbol, min: 1, max: 1 }
    }
}

pub struct ParsedRule<'a> {
    /// For a group, the name of the rule that it stands in.
    pub name: &'a [u8],
    /// Empty until the rule is defined.
    pub alternatives: Vec<Vec<Element>>,
}

#[derive(Default)]
pub struct Syntax<'a> {
    pub rules: Vec<ParsedRule<'a>>,
    pub by_name: IndexMap<&'a [u8], u32>,
    pub sets: IndexSet<RangeSet>,
}

pub fn parse<'a>(source: &'a [u8], vocab: &Vocab) -> Result<Syntax<'a>> {
    ensure!(
        source.len() <= MAX_SOURCE_BYTES,
        "it has {} bytes, and the limit is {MAX_SOURCE_BYTES}",
        source.len()
    );
    ensure_room(source.len() * BYTES_PER_SOURCE_BYTE, "compiling it")?;
    let mut parser =
        Parser { scanner: Scanner::new(source), vocab, syntax: Syntax::default(), rule_name: &[] };
    loop {
        parser.scanner.skip_space(true);
        if parser.scanner.rest.is_empty() {
            return Ok(parser.syntax);
        }
        parser.definition()?;
    }
}

/// A rule's or a group's body as far as it has been read.
#[derive(Default)]
struct Body {
    finished: Vec<Vec<Element>>,
    sequence: Vec<Element>,
    /// Where in `sequence` the thing starts that a repeat would apply to.
    operand: usize,
}

impl Body {
    fn push(&mut self, symbols: impl IntoIterator<Item = GrammarSymbol>) {
        self.operand = self.sequence.len();
        self.sequence.extend(symbols.into_iter().map(Element::once));
    }

    fn end_alternative(&mut self) {
        self.finished.push(mem::take(&mut self.sequence));
        self.operand = 0;
    }

    fn into_alternatives(mut self) -> Vec<Vec<Element>> {
        self.end_alternative();
        self.finished
    }
}

struct Parser<'a, 'v> {
    scanner: Scanner<'a>,
    vocab: &'v Vocab,
    syntax: Syntax<'a>,
    rule_name: &'a [u8],
}

impl<'a> Parser<'a, '_> {
    /// A later definition replaces an earlier one.
    fn definition(&mut self) -> Result<()> {
        self.rule_name = self.scanner.name()?;
        let rule = self.named_rule(self.rule_name);
        self.scanner.skip_space(false);
        self.scanner.expect("::=")?;
        self.scanner.skip_space(true);
        self.syntax.rules[rule as usize].alternatives = self.body()?.into_alternatives();
        match self.scanner.peek() {
            None | Some(b'\r' | b'\n') => Ok(()),
            Some(_) => Err(self.scanner.error("expected the end of the line")),
        }
    }

    fn body(&mut self) -> Result<Body> {
        let mut body = Body::default();
        let mut enclosing = Vec::new();
        loop {
            let in_group = !enclosing.is_empty();
            self.scanner.skip_space(in_group);
            if self.scanner.eat("|") {
                body.end_alternative();
                self.scanner.skip_space(true);
            } else if self.scanner.eat("(") {
                if enclosing.len() == MAX_NESTING {
                    return Err(self.scanner.error(format_args!("groups nest more than {MAX_NESTING} deep")));
                }
                enclosing.push(mem::take(&mut body));
            } else if let Some((min, max)) = self.repeat(in_group)? {
                self.apply_repeat(&mut body, min, max)?;
            } else if let Some(symbols) = self.operand()? {
                body.push(symbols);
            } else if let Some(outer) = enclosing.pop() {
                self.scanner.expect(")")?;
                let group = self.unnamed_rule(mem::replace(&mut body, outer).into_alternatives());
                body.push([group]);
            } else {
                return Ok(body);
            }
        }
    }

    fn repeat(&mut self, in_group: bool) -> Result<Option<(u32, u32)>> {
        let scanner = &mut self.scanner;
        for (operator, bounds) in [("*", (0, UNBOUNDED)), ("+", (1, UNBOUNDED)), ("?", (0, 1))] {
            if scanner.eat(operator) {
                return Ok(Some(bounds));
            }
        }
        if !scanner.eat("{") {
            return Ok(None);
        }
        scanner.skip_space(in_group);
        let min = scanner.number()?;
        scanner.skip_space(in_group);
        let mut max = min;
        if scanner.eat(",") {
            scanner.skip_space(in_group);
            max = if scanner.peek() == Some(b'}') { u64::MAX } else { scanner.number()? };
            scanner.skip_space(in_group);
        }
        if max < min {
            return Err(scanner.error(format_args!("a repeat of at least {min} but at most {max}")));
        }
        if min >= u64::from(UNBOUNDED) {
            return Err(scanner.error(format_args!("a repeat's minimum must be under {UNBOUNDED}")));
        }
        scanner.expect("}")?;
        Ok(Some((min as u32, u32::try_from(max).unwrap_or(UNBOUNDED))))
    }

    fn apply_repeat(&mut self, body: &mut Body, min: u32, max: u32) -> Result<()> {
        let operand = body.sequence.split_off(body.operand);
        let symbol = match operand[..] {
            [] => return Err(self.scanner.error("there is nothing to repeat")),
            _ if max == 0 => return Ok(()),
            [Element { symbol, min: 1, max: 1 }] => symbol,
            _ => self.unnamed_rule(vec![operand]),
        };
        body.sequence.push(Element { symbol, min, max });
        Ok(())
    }

    /// A string, a class, a token literal or a rule's name, if one comes next.
    fn operand(&mut self) -> Result<Option<Vec<GrammarSymbol>>> {
        let terminals = if self.scanner.eat("\"") {
            let mut characters = Vec::new();
            while !self.scanner.eat("\"") {
                characters.push(Terminal::Char(self.scanner.character()?));
            }
            characters
        } else if self.scanner.eat("[") {
            self.class()?.into_iter().collect()
        } else if self.scanner.eat(".") {
            vec![Terminal::Chars(self.set(Vec::new(), true))]
        } else if matches!(self.scanner.peek(), Some(b'<' | b'!')) {
            vec![self.token_literal()?]
        } else if self.scanner.peek().is_some_and(is_name_byte) {
            let name = self.scanner.name()?;
            return Ok(Some(vec![GrammarSymbol::Rule(self.named_rule(name))]));
        } else {
            return Ok(None);
        };
        Ok(Some(terminals.into_iter().map(GrammarSymbol::Terminal).collect()))
    }

    /// A class that lists nothing stands for the empty string, negated or not.
    fn class(&mut self) -> Result<Option<Terminal>> {
        let negated = self.scanner.eat("^");
        let mut ranges = Vec::new();
        while !self.scanner.eat("]") {
            let first = self.scanner.character()?;
            let is_range = !self.scanner.rest.starts_with(b"-]") && self.scanner.eat("-");
            ranges.push((first, if is_range { self.scanner.character()? } else { first }));
        }
        Ok((!ranges.is_empty()).then(|| Terminal::Chars(self.set(ranges, negated))))
    }

    /// `<text>` or `<[id,id-id]>`, negated by a `!` in front.
    fn token_literal(&mut self) -> Result<Terminal> {
        let negated = self.scanner.eat("!");
        let ranges = if self.scanner.eat("<[") { self.token_ids()? } else { vec![self.token_by_text()?] };
        Ok(Terminal::Tokens(self.set(ranges, negated)))
    }

    fn token_ids(&mut self) -> Result<Vec<(u32, u32)>> {
        let scanner = &mut self.scanner;
        let mut ranges = Vec::new();
        loop {
            let first = scanner.number()?;
            let last = if scanner.eat("-") { scanner.number()? } else { first };
            if last < first || last > u64::from(u32::MAX) {
                return Err(scanner.error("a token id is too large, or a range of them runs backwards"));
            }
            ranges.push((first as u32, last as u32));
            if !scanner.eat(",") {
                return scanner.expect("]>").map(|()| ranges);
            }
        }
    }

    fn token_by_text(&mut self) -> Result<(u32, u32)> {
        let from = self.scanner.rest;
        self.scanner.expect("<")?;
        self.scanner.take_while(|byte| byte != b'>');
        self.scanner.expect(">")?;
        match self.vocab.tokenize(&from[..from.len() - self.scanner.rest.len()], false, true)?[..] {
            [token] => Ok((token.cast_unsigned(), token.cast_unsigned())),
            _ => {
                self.scanner.rest = from;
                Err(self.scanner.error("this is not a single token of the vocabulary"))
            }
        }
    }

    fn set(&mut self, ranges: Vec<(u32, u32)>, negated: bool) -> u32 {
        self.syntax.sets.insert_full(RangeSet::new(ranges, negated)).0 as u32
    }

    fn named_rule(&mut self, name: &'a [u8]) -> u32 {
        let Syntax { rules, by_name, .. } = &mut self.syntax;
        *by_name.entry(name).or_insert_with(|| {
            rules.push(ParsedRule { name, alternatives: Vec::new() });
            rules.len() as u32 - 1
        })
    }

    fn unnamed_rule(&mut self, alternatives: Vec<Vec<Element>>) -> GrammarSymbol {
        self.syntax.rules.push(ParsedRule { name: self.rule_name, alternatives });
        GrammarSymbol::Rule(self.syntax.rules.len() as u32 - 1)
    }
}

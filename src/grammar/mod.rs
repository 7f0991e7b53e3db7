//! GBNF grammars.

//! Renames the identifiers of preprocessed C.

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn is_word(token: &str) -> bool {
    token.starts_with(|first: char| is_word_character(first) && !first.is_numeric())
}

/// Words, numbers, literals and single other characters, blanks included.
fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let first = text.chars().next()?;
        let end = match first {
            '"' | '\'' => {
                let mut escaped = false;
                let closes = |character| {
                    let closes = character == first && !escaped;
                    escaped = character == '\\' && !escaped;
                    closes
                };
                text[1..].find(closes).map(|index| index + 2)
            }
            _ if is_word_character(first) => text.find(|character| !is_word_character(character)),
            _ => Some(first.len_utf8()),
        };
        let piece;
        (piece, text) = text.split_at(end.unwrap_or(text.len()));
        Some(piece)
    })
}

/// The text with each identifier replaced. Line markers stay, so that a compiler's message names the real file.
pub fn rename_words(text: &str, rename: impl Fn(&str) -> String) -> String {
    let renamed = |piece: &str| if is_word(piece) { rename(piece) } else { piece.to_owned() };
    text.split_inclusive('\n').flat_map(pieces).map(renamed).collect()
}

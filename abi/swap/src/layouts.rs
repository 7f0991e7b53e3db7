//! Compares the structs that two libraries' `*_default_params` functions return.
//!
//! A field that is added, removed or moved shifts the defaults behind it, and mostly the size.

use crate::loaded::Field;
use crate::returned;

/// A struct's bytes up to the last one written. Padding is `None`.
type Bytes = [Option<u8>];

/// Says how they differ, if they do. `fields` are those of this struct that the new library describes.
pub fn difference(stock: &Bytes, new: &Bytes, fields: &[&Field], ignored: &[String]) -> Option<String> {
    let [stock_size, new_size] = [stock, new].map(returned::size);
    if stock_size != new_size {
        return Some(format!(
            "returns {stock_size} bytes in the stock library and {new_size} in the new one"
        ));
    }
    let byte = |bytes: &Bytes, offset: usize| bytes.get(offset).copied().flatten().unwrap_or(0);
    let field_at = |offset: usize| fields.iter().find(|field| field.bytes.contains(&offset));
    let is_excused =
        |offset| field_at(offset).is_some_and(|field| !field.is_settled || ignored.contains(&field.name));
    let offset =
        (0..stock_size).find(|&offset| byte(stock, offset) != byte(new, offset) && !is_excused(offset))?;

    let (place, range) = match field_at(offset) {
        Some(field) => (format!("field {}", field.name), field.bytes.clone()),
        None => (format!("byte {offset}"), offset..offset + 1),
    };
    let [stock, new] = [stock, new].map(|bytes| {
        let digits = range.clone().rev().map(|offset| format!("{:02x}", byte(bytes, offset)));
        digits.collect::<String>()
    });
    Some(format!("differs at {place}: 0x{stock} in the stock library and 0x{new} in the new one"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(name: &str, bytes: std::ops::Range<usize>, is_settled: bool) -> Field {
        Field { function: String::new(), name: name.to_owned(), bytes, is_settled }
    }

    #[test]
    fn padding_may_be_written_or_not() {
        let (stock, new) = ([Some(1), None, Some(2)], [Some(1), Some(0), Some(2), Some(0)]);
        assert_eq!(difference(&stock, &new, &[], &[]), None);
    }

    #[test]
    fn a_longer_struct_differs_even_if_it_adds_only_zeros() {
        assert!(difference(&[Some(0); 9], &[Some(0); 8], &[], &[]).unwrap().contains("16 bytes"));
    }

    #[test]
    fn a_flag_in_what_was_padding_differs() {
        let found = difference(&[Some(1), Some(1)], &[Some(1)], &[&field("a", 0..1, true)], &[]);
        assert!(found.unwrap().contains("byte 1"));
    }

    #[test]
    fn only_unsettled_and_ignored_fields_may_differ() {
        let (stock, new) = ([Some(1), Some(2), Some(3)], [Some(9), Some(2), Some(4)]);
        let fields = [&field("loose", 0..1, false), &field("firm", 1..3, true)];
        let found = difference(&stock, &new, &fields, &[]).unwrap();
        assert!(found.contains("field firm: 0x0302 in the stock library and 0x0402"), "{found}");
        assert_eq!(difference(&stock, &new, &fields, &["firm".to_owned()]), None);
    }
}

use super::*;

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// One number, one array of texts and one Q8_0 matrix.
fn sample() -> Vec<u8> {
    let (word, long) = (|word: u32| word.to_le_bytes().to_vec(), |long: u64| long.to_le_bytes().to_vec());
    let start = [MAGIC.to_vec(), word(3), long(1), long(2)].concat();
    let number = [text("n"), word(3), (-7_i16).to_le_bytes().to_vec()].concat();
    let list = [text("s"), word(9), word(8), long(2), text("a"), text("bc")].concat();
    let tensor = [text("w"), word(2), long(64), long(3), word(8), long(0)].concat();
    [start, number, list, tensor].concat()
}

fn parse(mut bytes: &[u8]) -> Result<(Vec<StoredValue>, Outline)> {
    let (mut values, size) = (Vec::new(), bytes.len() as u64);
    let outline = read(&mut bytes, size, &mut |_, value| {
        values.push(value);
        Ok(())
    })?;
    Ok((values, outline))
}

#[test]
fn values_keep_their_stored_types() {
    let (values, Outline { tensors, len, .. }) = parse(&sample()).unwrap();
    assert_eq!((values[0].element_type, &values[0].bytes[..]), (ValueType::I16, &(-7_i16).to_le_bytes()[..]));
    assert_eq!(values[0].texts().count(), 0);
    assert!(values[1].is_array && values[1].texts().eq([&b"a"[..], b"bc"]));
    assert_eq!((tensors[0].ty, &tensors[0].shape[..]), (TensorType::Q8_0, &[64, 3][..]));
    assert_eq!(len, sample().len() as u64);
}

#[test]
fn damage_is_borne_at_every_byte() {
    let sample = sample();
    for at in 0..sample.len() {
        assert!(parse(&sample[..at]).is_err(), "cut at {at}");
        let mut damaged = sample.clone();
        damaged[at] = 0xFF;
        if let Ok((values, outline)) = parse(&damaged) {
            assert_eq!((values.len(), outline.tensors.len()), (2, 1), "damage at {at}");
        }
    }
}

use llama_rs_quant::TensorType::*;

use super::*;
use crate::portable::Portable;
use crate::{Kernels, Matrix, TIERS};

/// Each type with a little more than its relative squared error on bell-shaped values.
const TYPES: [(TensorType, f32); 12] = [
    (Q2_K, 0.075),
    (Q3_K, 0.022),
    (Q4_0, 0.007),
    (Q4_1, 0.0052),
    (Q4_K, 0.0052),
    (IQ4_NL, 0.006),
    (IQ4_XS, 0.006),
    (Q5_0, 0.0017),
    (Q5_1, 0.0012),
    (Q5_K, 0.0013),
    (Q6_K, 0.0003),
    (Q8_0, 0.000025),
];
const COLS: usize = 768;

fn bell(len: usize) -> Vec<f32> {
    let mut state = 1_u32;
    let mut even = move || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 8) as f32 / (1 << 24) as f32 - 0.5
    };
    (0..len).map(|_| (0..4).map(|_| even()).sum()).collect()
}

fn encoded(kernels: &dyn Kernels, ty: TensorType, values: &[f32], importance: Option<&[f32]>) -> Vec<u8> {
    let (mut bytes, mut scratch) =
        (vec![0xaa; ty.row_bytes(values.len())], vec![Line::default(); ENCODE_LINES]);
    kernels.encode(
        ty,
        Unquantized { values, cols: COLS, importance, is_measured: importance.is_some() },
        &mut bytes,
        &mut scratch,
    );
    bytes
}

fn round_trip(ty: TensorType, values: &[f32], importance: Option<&[f32]>) -> Vec<f32> {
    let (bytes, mut back) = (encoded(&Portable, ty, values, importance), vec![0.0; values.len()]);
    Matrix { ty, rows: 1, cols: values.len(), bytes: &bytes, packed: false }.read_row(0, &mut back);
    back
}

/// The relative squared error of every `stride`th value.
fn error(values: &[f32], back: &[f32], stride: usize) -> f32 {
    let pairs = values.iter().zip(back).step_by(stride);
    pairs.clone().map(|(value, back)| (value - back).powi(2)).sum::<f32>()
        / pairs.map(|(value, _)| value * value).sum::<f32>()
}

fn spiky_importance() -> Vec<f32> {
    (0..COLS).map(|col| if col % 16 == 0 { 1e8 } else { 1e5 }).collect()
}

#[test]
fn blocks_decode_to_their_values_and_important_columns_more_closely() {
    let values = bell(4 * COLS);
    for (ty, limit) in TYPES {
        let (plain, guided) =
            (round_trip(ty, &values, None), round_trip(ty, &values, Some(&spiky_importance())));
        assert!(error(&values, &plain, 1) < limit, "{ty}: {}", error(&values, &plain, 1));
        assert!(error(&values, &guided, 16) < 0.5 * error(&values, &plain, 16), "{ty}");
    }
}

#[test]
fn bytes_depend_on_neither_the_tier_nor_the_neighbours() {
    let (values, importance) = (bell(7 * COLS), spiky_importance());
    for (ty, _) in TYPES {
        for importance in [None, Some(&importance[..])] {
            let by_row: Vec<u8> =
                values.chunks(COLS).flat_map(|row| encoded(&Portable, ty, row, importance)).collect();
            for (name, kernels) in TIERS.iter().filter_map(|tier| Some((tier.name, (tier.detect)()?))) {
                assert!(encoded(&*kernels, ty, &values, importance) == by_row, "{ty} on {name}");
            }
        }
    }
}

#[test]
fn odd_rows_survive() {
    let scaled =
        |factor: f32, offset: f32| bell(COLS).iter().map(|value| value * factor + offset).collect::<Vec<_>>();
    let lone = (0..COLS).map(|col| if col == 5 { 3.0 } else { 0.0 }).collect();
    let rows =
        [scaled(0.0, 0.7), scaled(0.0, -0.7), scaled(0.01, 1.0), scaled(0.01, -1.0), scaled(3e4, 0.0), lone];
    for (ty, limit) in TYPES {
        for importance in [None, Some(&[0.0; COLS][..])] {
            for (index, values) in rows.iter().enumerate() {
                let found = error(values, &round_trip(ty, values, importance), 1);
                assert!(found < 1.5 * limit, "{ty}, row {index}: {found}");
            }
            for negligible in [0.0, 1e-25, 1e-41] {
                assert!(
                    round_trip(ty, &scaled(negligible, 0.0), importance).iter().all(|&back| back == 0.0),
                    "{ty}"
                );
            }
        }
    }
}

/// As those of a model that was trained for Q4_0 are.
#[test]
fn values_on_the_grid_are_kept_exactly() {
    let values: Vec<f32> =
        (0..COLS).map(|col| ((col * 7 % 16) as f32 - 8.0) * (1 + col / 32) as f32 / 256.0).collect();
    assert_eq!(round_trip(Q4_0, &values, None), values);
}

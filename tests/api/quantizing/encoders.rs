//! The encoders of the types under four bits and of the small floats, on ordinary rows and on awkward ones.

use llama::kernels::Matrix;
use llama::kernels::check::Random;
use llama::quant::TensorType::{self, *};
use llama::quant::row_encoder;

/// With the most squared error that each may leave of uniform noise, relative to its size.
const TYPES: [(TensorType, f32); 14] = [
    (IQ1_S, 0.2),
    (IQ1_M, 0.17),
    (IQ2_XXS, 0.12),
    (IQ2_XS, 0.09),
    (IQ2_S, 0.06),
    (IQ3_XXS, 0.035),
    (IQ3_S, 0.02),
    (Q1_0, 0.3),
    (Q2_0, 0.12),
    (TQ1_0, 0.13),
    (TQ2_0, 0.13),
    (MXFP4, 0.02),
    (NVFP4, 0.01),
    (F8_E4M3, 0.001),
];

fn decode(ty: TensorType, bytes: &[u8]) -> Vec<f32> {
    let mut values = vec![0.0; bytes.len() / ty.block_bytes() * ty.block_len()];
    Matrix { ty, rows: 1, cols: values.len(), bytes, packed: false }.read_row(0, &mut values);
    values
}

fn round_trip(ty: TensorType, values: &[f32], importance: Option<&[f32]>) -> Vec<f32> {
    // Encoders must not count on zeros here.
    let mut bytes = vec![0xff; ty.row_bytes(values.len())];
    row_encoder(ty).unwrap()(values, importance, &mut bytes);
    decode(ty, &bytes)
}

/// Over every `step`th value.
fn relative_error(found: &[f32], values: &[f32], step: usize) -> f32 {
    let pairs = || found.iter().zip(values).step_by(step);
    let error: f32 = pairs().map(|(found, value)| (found - value).powi(2)).sum();
    error / pairs().map(|(_, value)| value * value).sum::<f32>()
}

#[test]
fn rows_come_back_close_and_closer_where_they_matter() {
    let values = Random::default().floats(512);
    let importance: Vec<f32> = (0..512).map(|at| if at % 8 == 0 { 1e30 } else { 1e27 }).collect();
    for (ty, limit) in TYPES {
        let plain = round_trip(ty, &values, None);
        let error = relative_error(&plain, &values, 1);
        assert!(error < limit, "{ty}: {error}");
        let weighted = round_trip(ty, &values, Some(&importance));
        let [plain, weighted] = [plain, weighted].map(|found| relative_error(&found, &values, 8));
        assert!(weighted < plain || ty == F8_E4M3, "{ty}: {weighted} against {plain}");
        let error = relative_error(&round_trip(ty, &values, Some(&[0.0; 512])), &values, 1);
        assert!(error < limit, "{ty} with no importance anywhere: {error}");
    }
}

#[test]
fn zeros_stay_zeros_and_extremes_stay_finite() {
    let noise = Random::default().floats(256);
    let mut lone = [0.0; 256];
    lone[77] = -0.5;
    for (ty, _) in TYPES {
        assert_eq!(round_trip(ty, &[0.0; 256], None), [0.0; 256], "{ty}");
        assert!(round_trip(ty, &lone, None)[77] < 0.0, "{ty}");
        for size in [1e-42, 1e9, f32::MAX] {
            let values: Vec<f32> = noise.iter().map(|value| value * size).collect();
            assert!(round_trip(ty, &values, None).iter().all(|value| value.is_finite()), "{ty} at {size}");
        }
    }
}

#[test]
fn weights_that_fit_a_type_are_kept_exactly() {
    let mut random = Random::default();
    let ternary: Vec<f32> = random.floats(512).iter().map(|value| value.round() * 0.0234375).collect();
    for ty in [TQ1_0, TQ2_0, Q2_0] {
        assert_eq!(round_trip(ty, &ternary, None), ternary, "{ty}");
    }
    for ty in [Q1_0, TQ1_0, MXFP4, F8_E4M3] {
        let values = decode(ty, &random.weights(ty, 2048));
        assert_eq!(round_trip(ty, &values, None), values, "{ty}");
    }
}

use super::*;
use crate::grammar::tests::vocab_of;

const IMPOSSIBLE: f32 = f32::NEG_INFINITY;

fn listed(logits: &[f32]) -> Vec<Candidate> {
    logits.iter().zip(0..).map(|(&logit, token)| Candidate::new(token, logit)).collect()
}

/// What is left of the logits, and the chosen token.
fn run(sampler: &mut dyn Sampler, logits: &[f32]) -> (Vec<Candidate>, Option<i32>) {
    let mut items = listed(logits);
    let mut candidates = Candidates::new(&mut items);
    sampler.apply(&mut candidates).unwrap();
    (candidates.items.to_vec(), candidates.selected.map(|index| candidates.items[index].token))
}

fn kept(mut sampler: Box<dyn Sampler>, probabilities: &[f32]) -> Vec<i32> {
    let logits: Vec<f32> = probabilities.iter().map(|p| p.ln()).collect();
    run(&mut *sampler, &logits).0.iter().map(|item| item.token).collect()
}

fn logits_after(mut sampler: Box<dyn Sampler>, history: &[i32], logits: &[f32]) -> Vec<f32> {
    history.iter().for_each(|&token| sampler.accept(token).unwrap());
    run(&mut *sampler, logits).0.iter().map(|item| item.logit).collect()
}

/// Logits from -8 to 8 with many ties.
fn noise(len: u32) -> Vec<f32> {
    (0..len).map(|index| (index.wrapping_mul(2_654_435_761) >> 22) as f32 / 64.0 - 8.0).collect()
}

fn dry_with(breaker: &[i32]) -> Box<dyn Sampler> {
    let mut breakers = Breakers::default();
    breakers.add(breaker[0], &breaker[1..]).unwrap();
    dry(DryOptions { multiplier: 1.0, base: 2.0, allowed_length: 2, last_n: 64 }, || Ok(breakers)).unwrap()
}

fn choosers() -> Vec<Box<dyn Sampler>> {
    let seed = Some(7);
    vec![
        greedy(),
        dist(seed),
        mirostat(99, seed, 5.0, 0.1, 9),
        mirostat_v2(seed, 5.0, 0.1),
        adaptive_p(0.3, 0.9, seed),
    ]
}

fn filters() -> Vec<Box<dyn Sampler>> {
    vec![
        top_k(3),
        top_k(200),
        top_p(0.9, 0),
        min_p(0.1, 0),
        min_p(0.9, 500),
        typical(0.5, 1),
        temperature(0.0),
        temperature(0.7),
        dynamic_temperature(1.0, 0.5, 1.0),
        xtc(1.0, 0.1, 1, Some(1)),
        top_n_sigma(1.0),
        penalties(PenaltyOptions { last_n: 8, repeat: 1.5, frequency: 0.5, presence: 0.25 }),
        logit_bias(vec![(1, 2.0), (1, 1.0), (-1, 1.0), (1 << 20, 1.0)]),
        dry_with(&[99]),
    ]
}

#[test]
fn filters_keep_what_their_definitions_say() {
    let p = [0.1, 0.4, 0.2, 0.3];
    assert_eq!(kept(top_k(2), &p), [1, 3]);
    assert_eq!(kept(top_k(9), &p), [1, 3, 2, 0]);
    assert_eq!(kept(top_p(0.6, 0), &p), [1, 3]);
    assert_eq!(kept(top_p(0.0, 3), &p), [1, 3, 2]);
    assert_eq!(kept(min_p(0.49, 0), &p), [1, 2, 3]);
    assert_eq!(kept(min_p(0.99, 2), &p), [1, 3]);
    assert_eq!(kept(typical(0.4, 0), &p), [3, 2]);
    assert_eq!(kept(xtc(1.0, 0.19, 0, Some(1)), &p), [2, 0]);
    assert_eq!(kept(xtc(1.0, 0.19, 3, Some(1)), &p), [1, 3, 2, 0]);
}

#[test]
fn logits_change_as_the_definitions_say() {
    assert_eq!(logits_after(temperature(0.5), &[], &[1.0, -2.0]), [2.0, -4.0]);
    assert_eq!(logits_after(temperature(0.0), &[], &[1.0, 3.0, 3.0]), [IMPOSSIBLE, 3.0, IMPOSSIBLE]);
    assert_eq!(logits_after(top_n_sigma(1.5), &[], &[0.0, 4.0, 3.0]), [IMPOSSIBLE, 4.0, 3.0]);
    let options = PenaltyOptions { last_n: 3, repeat: 2.0, frequency: 1.0, presence: 0.5 };
    assert_eq!(logits_after(penalties(options), &[2, 0, 1, 0], &[8.0, -1.0, 1.0]), [1.5, -3.5, 1.0]);
}

#[test]
fn dry_punishes_a_repetition_by_its_length_unless_a_breaker_cuts_it() {
    let history = [0, 1, 2, 3, 0, 1, 2];
    assert_eq!(logits_after(dry_with(&[9]), &history, &[0.0; 4]), [0.0, 0.0, 0.0, -2.0]);
    assert_eq!(logits_after(dry_with(&[3, 0]), &history, &[0.0; 4]), [0.0, 0.0, 0.0, -1.0]);
    assert_eq!(logits_after(dry_with(&[1]), &history, &[0.0; 4]), [0.0; 4]);
    assert_eq!(logits_after(dry_with(&[3]), &history, &[0.0; 4]), [0.0; 4]);
}

#[test]
fn infill_pools_tokens_that_start_alike() {
    let vocab = vocab_of(&["hel", "hell", "hello", "other"]);
    let first = vocab.len() as i32 - 4;
    let mut items: Vec<_> =
        [0.15_f32, 0.45, 0.1, 0.3].iter().zip(first..).map(|(p, id)| Candidate::new(id, p.ln())).collect();
    let mut candidates = Candidates::new(&mut items);
    infill(vocab).apply(&mut candidates).unwrap();
    assert!(matches!(candidates.items, [Candidate { token, p: 1.0, .. }] if *token == first + 1));
}

#[test]
fn dist_draws_in_proportion() {
    let mut sampler = dist(Some(3));
    let ones = (0..4000).filter(|_| run(&mut *sampler, &[0.0, 3_f32.ln()]).1 == Some(1)).count();
    assert!((2900..3100).contains(&ones), "{ones}");
}

#[test]
fn a_reset_repeats_the_draws() {
    for mut sampler in choosers() {
        let draws =
            |sampler: &mut dyn Sampler| (0..20).map(|_| run(sampler, &noise(99)).1).collect::<Vec<_>>();
        let first = draws(&mut *sampler);
        sampler.reset();
        assert_eq!(draws(&mut *sampler), first, "{:?}", sampler.name());
    }
}

#[test]
fn working_on_the_row_equals_working_on_the_list() {
    let logits = noise(3000);
    let mut buffers = RowBuffers::default();
    let mut handled = 0;
    for mut sampler in filters() {
        [5, 6, 7, 5, 6, -1, 1 << 20, 5, 6].into_iter().for_each(|token| sampler.accept(token).unwrap());
        let mut row = LogitRow::new(&logits, &mut buffers).unwrap();
        let outcome = sampler.apply_to_row(&mut row).unwrap();
        if !matches!(outcome, RowOutcome::Declined) {
            handled += 1;
            assert_eq!(
                row.into_candidates(outcome).unwrap().items,
                run(&mut *sampler, &logits).0,
                "{:?}",
                sampler.name()
            );
        }
    }
    assert_eq!(handled, 7);
}

#[test]
fn nan_is_never_chosen_over_a_number() {
    for len in [2, 300, 2000] {
        let mut logits = vec![f32::NAN; len];
        logits[len - 1] = -3.0;
        for mut sampler in choosers() {
            assert_eq!(run(&mut *sampler, &logits).1, Some(len as i32 - 1), "{:?}", sampler.name());
        }
        for mut sampler in [top_k(1), top_k(200), top_p(0.5, 0), min_p(0.1, 0)] {
            assert_eq!(run(&mut *sampler, &logits).0[0].token, len as i32 - 1, "{:?}", sampler.name());
        }
    }
}

#[test]
fn every_sampler_bears_hopeless_logits() {
    for logits in [vec![], vec![IMPOSSIBLE; 2000], vec![f32::NAN; 2000], vec![f32::INFINITY; 3]] {
        for mut sampler in filters() {
            assert_eq!(run(&mut *sampler, &logits).0.is_empty(), logits.is_empty(), "{:?}", sampler.name());
        }
        for mut sampler in choosers() {
            assert_eq!(run(&mut *sampler, &logits).1.is_none(), logits.is_empty(), "{:?}", sampler.name());
            assert_eq!(run(&mut *sampler, &[IMPOSSIBLE, 1.0, IMPOSSIBLE]).1, Some(1), "{:?}", sampler.name());
        }
    }
}

/// The entropy is 1.28, so the surprises of 0.3, 0.2, 0.4 and 0.1 are the nearest to it in that order.
#[test]
fn impossible_tokens_add_nothing_to_typical_samplings_entropy() {
    let probabilities = [&[0.1, 0.2, 0.3, 0.4][..], &[0.0; 40]].concat();
    assert_eq!(kept(typical(0.25, 0), &probabilities), [2]);
    assert_eq!(kept(typical(0.75, 0), &probabilities), [2, 1, 3]);
}

#[test]
fn biases_after_a_sort_add_up_and_change_the_order() {
    let mut items = listed(&[1.0, 2.0, 3.0, 4.0]);
    let mut candidates = Candidates::new(&mut items);
    for mut sampler in [top_k(3), logit_bias(vec![(1, 1.5), (1, 1.5)]), top_k(1)] {
        sampler.apply(&mut candidates).unwrap();
    }
    assert_eq!(candidates.items, [Candidate::new(1, 5.0)]);
}

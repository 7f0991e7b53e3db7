use super::*;
use crate::memory::text_position;

const UNIFIED: Capacity = Capacity { cells: 24, sequences: 3, unified: true };
const SEPARATE: Capacity = Capacity { unified: false, ..UNIFIED };

fn fill(cells: &mut Cells, sequence: usize, positions: Range<i32>) -> Vec<u32> {
    positions.map(|position| cells.append(token(position, &[sequence]))).collect()
}

fn positions(cells: &Cells, sequence: usize) -> Vec<i32> {
    cells.sequence(sequence).iter().map(|&cell| cells.get(cell).position()).collect()
}

fn token(position: i32, owners: &[usize]) -> Token {
    Token { place: text_position(position), owners: owners.iter().copied().collect(), ..Token::default() }
}

fn reposition(
    cells: &mut Cells,
    sequence: usize,
    positions: Range<i32>,
    movement: Movement,
) -> Result<Vec<Split>> {
    let selection = Selection { sequence, positions };
    cells.check_move(&selection, movement)?;
    let mut splits = Vec::new();
    cells.reposition(&selection, movement, &mut splits);
    Ok(splits)
}

#[test]
fn only_separate_caches_have_quotas() {
    for (capacity, room) in [(UNIFIED, [19, 19]), (SEPARATE, [3, 8])] {
        let mut cells = Cells::new(capacity, true);
        fill(&mut cells, 0, 0..5);
        assert_eq!([cells.room(0), cells.room(1)], room);
    }
}

#[test]
fn a_shared_cell_is_freed_with_its_last_owner() {
    let mut cells = Cells::new(UNIFIED, true);
    fill(&mut cells, 0, 0..6);
    cells.copy(0, 1, 2..4).unwrap();
    cells.remove(0, 1..5);
    assert_eq!((positions(&cells, 0), positions(&cells, 1), cells.used()), (vec![0, 5], vec![2, 3], 4));
    cells.remove(1, ALL_POSITIONS);
    assert_eq!((cells.bounds(1), cells.used()), (None, 2));
}

#[test]
fn a_copy_joins_a_unified_sequence_and_replaces_part_of_a_separate_one() {
    for (capacity, expected) in [(UNIFIED, &[0, 1, 1, 2, 2, 3][..]), (SEPARATE, &[0, 1, 2, 3])] {
        let mut cells = Cells::new(capacity, true);
        let source = fill(&mut cells, 0, 0..6);
        fill(&mut cells, 1, 0..4);
        cells.copy(0, 1, 1..3).unwrap();
        assert_eq!(positions(&cells, 1), expected);
        assert!(cells.sequence(1).contains(&source[1]));
    }
}

#[test]
fn a_copy_beyond_the_quota_changes_nothing() {
    let mut cells = Cells::new(SEPARATE, true);
    fill(&mut cells, 0, 10..14);
    fill(&mut cells, 1, 0..6);
    assert!(cells.copy(0, 1, 5..20).is_err());
    assert_eq!(positions(&cells, 1), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn a_shift_moves_shared_tokens_in_all_unified_sequences() {
    let mut cells = Cells::new(UNIFIED, true);
    let placed = fill(&mut cells, 0, 0..4);
    cells.copy(0, 1, ALL_POSITIONS).unwrap();
    reposition(&mut cells, 0, 2..4, Movement::Add(-3)).unwrap();
    assert_eq!(cells.sequence(1), [placed[0], placed[3], placed[1]]);
    assert_eq!((cells.shifts(CacheId::Full).unwrap(), cells.used()), (vec![(placed[3], -3)], 3));
    cells.forget_shifts(CacheId::Full);
    assert_eq!(cells.shifts(CacheId::Full).unwrap(), []);
}

#[test]
fn a_shift_splits_cells_shared_by_separate_sequences() {
    let mut cells = Cells::new(SEPARATE, true);
    let placed = fill(&mut cells, 0, 0..3);
    reposition(&mut cells, 0, 2..3, Movement::Add(5)).unwrap();
    cells.copy(0, 1, ALL_POSITIONS).unwrap();
    let copies = reposition(&mut cells, 1, 2..9, Movement::Add(-1)).unwrap();
    let own = cells.sequence(1)[2];
    assert_eq!((positions(&cells, 0), positions(&cells, 1)), (vec![0, 1, 7], vec![0, 1, 6]));
    assert_eq!(copies, [Split { cache: CacheId::Full, from: placed[2], to: own }]);
    assert_eq!(cells.shifts(CacheId::Full).unwrap(), [(placed[2], 5), (own, 4)]);
}

#[test]
fn a_freed_cell_owes_no_rotation() {
    let mut cells = Cells::new(UNIFIED, true);
    fill(&mut cells, 0, 0..2);
    reposition(&mut cells, 0, ALL_POSITIONS, Movement::Add(3)).unwrap();
    cells.remove(0, ALL_POSITIONS);
    fill(&mut cells, 0, 0..2);
    assert_eq!(cells.shifts(CacheId::Full).unwrap(), []);
}

#[test]
fn impossible_moves_change_nothing() {
    let mut cells = Cells::new(UNIFIED, true);
    fill(&mut cells, 0, 0..3);
    assert!(reposition(&mut cells, 0, ALL_POSITIONS, Movement::Add(i32::MAX - 2)).is_err());
    assert!(reposition(&mut cells, 0, ALL_POSITIONS, Movement::Divide(0)).is_err());
    assert!(reposition(&mut cells, 0, ALL_POSITIONS, Movement::Divide(-1)).is_err());
    cells.remove(0, Range { start: 2, end: 1 });
    assert_eq!(positions(&cells, 0), [0, 1, 2]);
}

#[test]
fn retracting_undoes_appending() {
    let mut cells = Cells::new(UNIFIED, true);
    fill(&mut cells, 0, 0..2);
    let shared = cells.append(token(2, &[0, 1]));
    let own = fill(&mut cells, 1, 3..4)[0];
    cells.retract(&[shared, own]);
    assert_eq!((cells.bounds(0), cells.bounds(1), cells.used()), (Some((0, 1)), None, 2));
}

#[test]
fn a_slot_is_freed_when_its_last_holder_evicts_it() {
    let mut cells = Cells::new(UNIFIED, true);
    for cell in fill(&mut cells, 0, 0..6) {
        assert!(cells.hold(cell, SequenceSet::of(0), None).is_some());
    }
    cells.copy(0, 1, 0..4).unwrap();
    let slots = |cells: &Cells| cells.places[CacheId::Swa as usize].pool.used();
    cells.evict(0, 5);
    assert_eq!((cells.window_start(0), cells.window_start(1), slots(&cells)), (5, 0, 5));
    // Token 4 is in no window, so what the copy had before it is of no use.
    cells.copy(0, 1, ALL_POSITIONS).unwrap();
    assert_eq!((cells.window_start(1), slots(&cells)), (5, 1));
}

use super::*;

const UNIFIED: Capacity = Capacity { cells: 24, sequences: 3, unified: true };
const SEPARATE: Capacity = Capacity { unified: false, ..UNIFIED };

fn fill(cells: &mut Cells, sequence: usize, positions: Range<i32>) -> Vec<u32> {
    positions.map(|position| cells.append(Cell { position, owners: SequenceSet::of(sequence) })).collect()
}

fn positions(cells: &Cells, sequence: usize) -> Vec<i32> {
    cells.sequence(sequence).iter().map(|&cell| cells.get(cell).position).collect()
}

fn no_copy(from: u32, to: u32) {
    panic!("cell {from} was copied to {to}");
}

#[test]
fn only_separate_caches_have_quotas() {
    for (capacity, room) in [(UNIFIED, [19, 19]), (SEPARATE, [3, 8])] {
        let mut cells = Cells::new(capacity);
        fill(&mut cells, 0, 0..5);
        assert_eq!([cells.room(0), cells.room(1)], room);
    }
}

#[test]
fn a_shared_cell_is_freed_with_its_last_owner() {
    let mut cells = Cells::new(UNIFIED);
    fill(&mut cells, 0, 0..6);
    cells.copy(0, 1, 2..4).unwrap();
    cells.remove(0, 1..5);
    assert_eq!((positions(&cells, 0), positions(&cells, 1), cells.used()), (vec![0, 5], vec![2, 3], 4));
    cells.keep_only(0);
    assert_eq!((cells.bounds(1), cells.used()), (None, 2));
}

#[test]
fn a_copy_joins_a_unified_sequence_and_replaces_part_of_a_separate_one() {
    for (capacity, expected) in [(UNIFIED, &[0, 1, 1, 2, 2, 3][..]), (SEPARATE, &[0, 1, 2, 3])] {
        let mut cells = Cells::new(capacity);
        let source = fill(&mut cells, 0, 0..6);
        fill(&mut cells, 1, 0..4);
        cells.copy(0, 1, 1..3).unwrap();
        assert_eq!(positions(&cells, 1), expected);
        assert!(cells.sequence(1).contains(&source[1]));
    }
}

#[test]
fn a_copy_beyond_the_quota_changes_nothing() {
    let mut cells = Cells::new(SEPARATE);
    fill(&mut cells, 0, 10..14);
    fill(&mut cells, 1, 0..6);
    assert!(cells.copy(0, 1, 5..20).is_err());
    assert_eq!(positions(&cells, 1), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn a_shift_moves_shared_tokens_in_all_unified_sequences() {
    let mut cells = Cells::new(UNIFIED);
    let placed = fill(&mut cells, 0, 0..4);
    cells.copy(0, 1, ALL_POSITIONS).unwrap();
    cells.shift(0, 2..4, -3, no_copy).unwrap();
    assert_eq!(cells.sequence(1), [placed[0], placed[3], placed[1]]);
    assert_eq!((cells.shifts(), cells.used()), (vec![(placed[3], -3)], 3));
    cells.forget_shifts();
    assert_eq!(cells.shifts(), []);
}

#[test]
fn a_shift_splits_cells_shared_by_separate_sequences() {
    let mut cells = Cells::new(SEPARATE);
    let placed = fill(&mut cells, 0, 0..3);
    cells.shift(0, 2..3, 5, no_copy).unwrap();
    cells.copy(0, 1, ALL_POSITIONS).unwrap();
    let mut copies = Vec::new();
    cells.shift(1, 2..9, -1, |from, to| copies.push((from, to))).unwrap();
    let own = cells.sequence(1)[2];
    assert_eq!((positions(&cells, 0), positions(&cells, 1)), (vec![0, 1, 7], vec![0, 1, 6]));
    assert_eq!(copies, [(placed[2], own)]);
    assert_eq!(cells.shifts(), [(placed[2], 5), (own, 4)]);
}

#[test]
fn a_freed_cell_owes_no_rotation() {
    let mut cells = Cells::new(UNIFIED);
    fill(&mut cells, 0, 0..2);
    cells.shift(0, ALL_POSITIONS, 3, no_copy).unwrap();
    cells.remove_from_all(ALL_POSITIONS);
    fill(&mut cells, 0, 0..2);
    assert_eq!(cells.shifts(), []);
}

#[test]
fn impossible_moves_change_nothing() {
    let mut cells = Cells::new(UNIFIED);
    fill(&mut cells, 0, 0..3);
    assert!(cells.shift(0, ALL_POSITIONS, i32::MAX - 2, no_copy).is_err());
    assert!(cells.divide(0, ALL_POSITIONS, 0, no_copy).is_err());
    assert!(cells.divide(0, ALL_POSITIONS, -1, no_copy).is_err());
    cells.remove(0, Range { start: 2, end: 1 });
    assert_eq!(positions(&cells, 0), [0, 1, 2]);
}

#[test]
fn retracting_undoes_appending() {
    let mut cells = Cells::new(UNIFIED);
    fill(&mut cells, 0, 0..2);
    let shared = cells.append(Cell { position: 2, owners: SequenceSet::from_iter([0, 1]) });
    let own = fill(&mut cells, 1, 3..4)[0];
    cells.retract(&[shared, own]);
    assert_eq!((cells.bounds(0), cells.bounds(1), cells.used()), (Some((0, 1)), None, 2));
}

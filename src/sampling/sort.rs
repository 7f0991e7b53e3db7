//! Unstable sorts that leave equal elements in the order that libstdc++'s leave them. That order decides which
//! token a random number lands on, so the standard library's sorts cannot stand in.
//!
//! `before(a, b)` says whether `a` sorts ahead of `b`. An inconsistent one gives some order, never a panic.

/// A heap whose root is the element that sorts last.
pub fn make_heap<T: Copy>(heap: &mut [T], before: impl Fn(&T, &T) -> bool + Copy) {
    for parent in (0..heap.len() / 2).rev() {
        fill_hole(heap, parent, heap[parent], before);
    }
}

pub fn replace_root<T: Copy>(heap: &mut [T], value: T, before: impl Fn(&T, &T) -> bool + Copy) {
    fill_hole(heap, 0, value, before);
}

pub fn sort_heap<T: Copy>(heap: &mut [T], before: impl Fn(&T, &T) -> bool + Copy) {
    for last in (1..heap.len()).rev() {
        let value = heap[last];
        heap[last] = heap[0];
        replace_root(&mut heap[..last], value, before);
    }
}

/// Floyd's sift: the hole sinks to a leaf, then `value` rises from there.
fn fill_hole<T: Copy>(heap: &mut [T], top: usize, value: T, before: impl Fn(&T, &T) -> bool) {
    let mut hole = top;
    while 2 * hole + 1 < heap.len() {
        let (left, right) = (2 * hole + 1, 2 * hole + 2);
        let child = left + usize::from(right < heap.len() && !before(&heap[right], &heap[left]));
        heap[hole] = heap[child];
        hole = child;
    }
    while hole > top && before(&heap[(hole - 1) / 2], &value) {
        heap[hole] = heap[(hole - 1) / 2];
        hole = (hole - 1) / 2;
    }
    heap[hole] = value;
}

/// Puts the `count` elements that sort first at the front, in order. The rest are left unspecified.
pub fn partial_sort<T: Copy>(items: &mut [T], count: usize, before: impl Fn(&T, &T) -> bool + Copy) {
    let (heap, rest) = items.split_at_mut(count);
    if heap.is_empty() {
        return;
    }
    make_heap(heap, before);
    for item in rest {
        if before(item, &heap[0]) {
            replace_root(heap, *item, before);
        }
    }
    sort_heap(heap, before);
}

pub fn introsort<T: Copy>(items: &mut [T], before: impl Fn(&T, &T) -> bool + Copy) {
    let depth = 2 * items.len().checked_ilog2().unwrap_or(0);
    quicksort(items, depth, before);
}

fn quicksort<T: Copy>(mut items: &mut [T], mut depth: u32, before: impl Fn(&T, &T) -> bool + Copy) {
    const SHORT: usize = 16;

    while items.len() > SHORT {
        if depth == 0 {
            return partial_sort(items, items.len(), before);
        }
        depth -= 1;
        let cut = partition(items, before);
        let (front, back) = items.split_at_mut(cut);
        quicksort(back, depth, before);
        items = front;
    }
    for next in 1..items.len() {
        let value = items[next];
        let mut hole = next;
        while hole > 0 && before(&value, &items[hole - 1]) {
            items[hole] = items[hole - 1];
            hole -= 1;
        }
        items[hole] = value;
    }
}

/// Hoare's partition around a median of three, which is parked at the front.
fn partition<T: Copy>(items: &mut [T], before: impl Fn(&T, &T) -> bool) -> usize {
    let (first, middle, last) = (1, items.len() / 2, items.len() - 1);
    let (low, high) = if before(&items[first], &items[middle]) { (first, middle) } else { (middle, first) };
    let median = match (before(&items[high], &items[last]), before(&items[low], &items[last])) {
        (true, _) => high,
        (false, true) => last,
        (false, false) => low,
    };
    items.swap(0, median);

    let pivot = items[0];
    let (mut left, mut right) = (1, items.len());
    loop {
        while left < items.len() && before(&items[left], &pivot) {
            left += 1;
        }
        right -= 1;
        while right > 0 && before(&pivot, &items[right]) {
            right -= 1;
        }
        if left >= right {
            return left;
        }
        items.swap(left, right);
        left += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrambled(len: u32, distinct: u32) -> Vec<u32> {
        (0..len).map(|index| (index.wrapping_mul(2_654_435_761) >> 7) % distinct).collect()
    }

    #[test]
    fn both_sorts_sort() {
        for (len, distinct) in [(0, 1), (1, 1), (2, 9), (16, 5), (17, 99), (1000, 3), (1001, 100_000)] {
            let mut expected = scrambled(len, distinct);
            let (mut whole, mut part) = (expected.clone(), expected.clone());
            expected.sort_unstable();
            introsort(&mut whole, u32::lt);
            assert_eq!(whole, expected);
            let count = expected.len() / 3;
            partial_sort(&mut part, count, u32::lt);
            assert_eq!(part[..count], expected[..count]);
        }
    }

    #[test]
    fn an_inconsistent_order_loses_no_element() {
        let mut items: Vec<u32> = (0..500).collect();
        introsort(&mut items, |_, _| true);
        introsort(&mut items, |a, b| (a ^ b) % 3 == 0);
        items.sort_unstable();
        assert!(items.into_iter().eq(0..500));
    }
}

//! Strongly connected components, by Tarjan's method on an explicit stack.

const UNSET: u32 = u32::MAX;

/// Numbers each vertex's component from 0, such that no edge leads to a higher number.
pub fn components(edges: &[Vec<u32>]) -> Vec<u32> {
    let mut component = vec![UNSET; edges.len()];
    let mut found = 0;
    // Vertices that are visited but in no component yet, and for each the lowest place here that it reaches.
    let mut open = Vec::new();
    let mut lowest = vec![UNSET; edges.len()];
    let mut path = Vec::new();

    for root in 0..edges.len() {
        let mut entering = Some(root).filter(|&root| lowest[root] == UNSET);
        loop {
            if let Some(vertex) = entering.take() {
                lowest[vertex] = open.len() as u32;
                path.push((vertex, open.len(), 0));
                open.push(vertex);
            }
            let Some((vertex, place, next_edge)) = path.last_mut() else { break };
            match edges[*vertex].get(*next_edge).map(|&target| target as usize) {
                // This edge is looked at again once its target is done.
                Some(target) if lowest[target] == UNSET => entering = Some(target),
                Some(target) => {
                    if component[target] == UNSET {
                        lowest[*vertex] = lowest[*vertex].min(lowest[target]);
                    }
                    *next_edge += 1;
                }
                None => {
                    if lowest[*vertex] as usize == *place {
                        open.drain(*place..).for_each(|member| component[member] = found);
                        found += 1;
                    }
                    path.pop();
                }
            }
        }
    }
    component
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cycles_share_a_number_and_targets_come_first() {
        let edges = [vec![1, 4], vec![2], vec![3, 1], vec![], vec![2, 5], vec![0], vec![6, 5]];
        assert_eq!(components(&edges), [2, 1, 1, 0, 2, 2, 3]);
    }
}

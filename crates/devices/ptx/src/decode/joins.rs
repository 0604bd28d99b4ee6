//! Finds where the two paths of each branch meet again: its immediate post-dominator.
//!
//! GCC's code relies on a warp's lanes joining there, as they do on a GPU. Paths that cannot return, such as a call of
//! `abort`, are left out, or one assertion would keep the lanes apart for the rest of its function.
//! The algorithm is Cooper, Harvey and Kennedy's, on the reversed graph.

use crate::code::{Code, Kind, NO_JOIN};

const UNKNOWN: usize = usize::MAX;

pub fn find_joins(code: &mut Code, is_kernel: bool) {
    let end = code.ops.len();
    let successors: Vec<[Option<usize>; 2]> = (code.ops.iter().enumerate())
        .map(|(at, op)| match op.kind {
            Kind::Branch { target, .. } => [Some(at + 1), Some(target as usize)],
            Kind::Jump { target } => [Some(target as usize), None],
            Kind::Return => [Some(end), None],
            Kind::Exit => [is_kernel.then_some(end), None],
            Kind::Trap | Kind::SoftStackOverflow => [None, None],
            _ => [Some(at + 1), None],
        })
        .collect();
    let order = postorder_from_end(&successors);
    let mut rank = vec![UNKNOWN; end + 1];
    order.iter().enumerate().for_each(|(position, &node)| rank[node] = position);

    let mut join = vec![UNKNOWN; end + 1];
    join[end] = end;
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &node in order.iter().rev().skip(1) {
            let known = successors[node].into_iter().flatten().filter(|&next| join[next] != UNKNOWN);
            let common = known.reduce(|mut a, mut b| {
                while a != b {
                    if rank[a] < rank[b] { a = join[a] } else { b = join[b] }
                }
                a
            });
            let common = common.unwrap_or(UNKNOWN);
            changed |= std::mem::replace(&mut join[node], common) != common;
        }
    }
    for (op, join) in code.ops.iter_mut().zip(join) {
        if matches!(op.kind, Kind::Branch { .. }) {
            op.detail = if join < end { join as u32 } else { NO_JOIN };
        }
    }
}

/// The nodes that can reach the end, which comes last.
fn postorder_from_end(successors: &[[Option<usize>; 2]]) -> Vec<usize> {
    let end = successors.len();
    let edges = successors.iter().enumerate().flat_map(|(from, next)| next.iter().flatten().map(move |&to| (to, from)));
    let mut edges: Vec<_> = edges.collect();
    edges.sort_unstable();
    let first_edge = |node| edges.partition_point(|&(to, _)| to < node);

    let (mut seen, mut order, mut stack) = (vec![false; end], Vec::new(), vec![(end, first_edge(end))]);
    while let Some((node, edge)) = stack.pop() {
        match edges.get(edge).filter(|&&(to, _)| to == node) {
            Some(&(_, from)) => {
                stack.push((node, edge + 1));
                if !std::mem::replace(&mut seen[from], true) {
                    stack.push((from, first_edge(from)));
                }
            }
            None => order.push(node),
        }
    }
    order
}

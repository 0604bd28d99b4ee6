//! An ordered index from addresses to small numbers: a B+ tree whose only query is "the last key at or below this".
//!
//! `BTreeMap` can answer that, but it searches a node key by key and must set up a range for it. This tree's nodes
//! are searched without a branch, which matters because mapped addresses are as good as random to the predictor.

const WIDTH: usize = 64;
/// Neighbours are joined when they fit in this, which leaves room so that they do not split again at once.
const JOIN_AT: usize = WIDTH * 3 / 4;
/// Fills the unused keys, so that a search need not know a node's length.
const UNUSED: u64 = u64::MAX;

/// In a leaf, `values` are the caller's. Above, they number the children, and `keys[i]` is child i's least key.
#[derive(Clone)]
struct Node {
    keys: [u64; WIDTH],
    values: [u32; WIDTH],
    len: usize,
}

impl Node {
    const EMPTY: Self = Self { keys: [UNUSED; WIDTH], values: [0; WIDTH], len: 0 };

    /// The last position whose key is at most `key`, or 0.
    #[inline]
    fn position(&self, key: u64) -> usize {
        // Two rounds of independent loads, so that the cache misses of a round overlap.
        let groups = || (1..WIDTH / 8).map(|group| usize::from(self.keys[group * 8] <= key)).sum::<usize>();
        let group = if self.len <= 8 { 0 } else { groups() * 8 };
        group + (1..8).map(|offset| usize::from(self.keys[group + offset] <= key)).sum::<usize>()
    }

    #[inline]
    fn insert(&mut self, at: usize, key: u64, value: u32) {
        if at < self.len {
            self.keys.copy_within(at..self.len, at + 1);
            self.values.copy_within(at..self.len, at + 1);
        }
        (self.keys[at], self.values[at]) = (key, value);
        self.len += 1;
    }

    #[inline]
    fn remove(&mut self, at: usize) -> u32 {
        let value = self.values[at];
        self.len -= 1;
        if at < self.len {
            self.keys.copy_within(at + 1..=self.len, at);
            self.values.copy_within(at + 1..=self.len, at);
        }
        self.keys[self.len] = UNUSED;
        value
    }

    /// Moves the keys from `from` on to the end of `other`.
    fn move_tail(&mut self, from: usize, other: &mut Self) {
        let (moved, room) = (from..self.len, other.len..other.len + self.len - from);
        other.len = room.end;
        other.keys[room.clone()].copy_from_slice(&self.keys[moved.clone()]);
        other.values[room].copy_from_slice(&self.values[moved.clone()]);
        self.keys[moved].fill(UNUSED);
        self.len = from;
    }
}

#[derive(Default)]
pub struct Index {
    nodes: Vec<Node>,
    spare: Vec<u32>,
    root: u32,
    /// Levels above the leaves.
    height: u32,
    len: usize,
}

impl Index {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The value of the greatest key that is at most `key`.
    #[inline]
    pub fn floor(&self, key: u64) -> Option<u32> {
        let key = key.min(UNUSED - 1);
        let mut node = self.nodes.get(self.root as usize).filter(|root| root.keys[0] <= key)?;
        for _ in 0..self.height {
            node = self.node(node.values[node.position(key)]);
        }
        Some(node.values[node.position(key)])
    }

    /// `key` must be new, and less than `u64::MAX`.
    pub fn insert(&mut self, key: u64, value: u32) {
        if self.nodes.is_empty() {
            self.nodes.push(Node::EMPTY);
        }
        self.len += 1;
        if let Some(sibling) = self.insert_below(self.root, self.height, key, value) {
            let mut root = Node::EMPTY;
            root.insert(0, self.node(self.root).keys[0], self.root);
            root.insert(1, self.node(sibling).keys[0], sibling);
            self.root = self.add_node(root);
            self.height += 1;
        }
    }

    pub fn remove(&mut self, key: u64) -> Option<u32> {
        if self.len == 0 || key == UNUSED {
            return None;
        }
        let value = self.remove_below(self.root, self.height, key)?;
        self.len -= 1;
        while self.height > 0 && self.node(self.root).len == 1 {
            self.spare.push(self.root);
            self.root = self.node(self.root).values[0];
            self.height -= 1;
        }
        Some(value)
    }

    /// Returns the node's new right-hand sibling if it had to split.
    #[inline]
    fn insert_below(&mut self, id: u32, height: u32, key: u64, value: u32) -> Option<u32> {
        let node = &mut self.nodes[id as usize];
        let at = node.position(key);
        if height == 0 {
            let at = at + usize::from(node.keys[at] < key);
            return self.insert_into(id, at, key, value);
        }
        node.keys[at] = node.keys[at].min(key);
        let child = node.values[at];
        let sibling = self.insert_below(child, height - 1, key, value)?;
        self.insert_into(id, at + 1, self.node(sibling).keys[0], sibling)
    }

    #[inline]
    fn insert_into(&mut self, id: u32, at: usize, key: u64, value: u32) -> Option<u32> {
        let node = &mut self.nodes[id as usize];
        if node.len < WIDTH {
            node.insert(at, key, value);
            return None;
        }
        let mut sibling = Node::EMPTY;
        node.move_tail(WIDTH / 2, &mut sibling);
        match at.checked_sub(WIDTH / 2 + 1) {
            None => node.insert(at, key, value),
            Some(past) => sibling.insert(past + 1, key, value),
        }
        Some(self.add_node(sibling))
    }

    fn remove_below(&mut self, id: u32, height: u32, key: u64) -> Option<u32> {
        let node = &mut self.nodes[id as usize];
        let at = node.position(key);
        if height == 0 {
            return (node.keys[at] == key).then(|| node.remove(at));
        }
        let child = node.values[at];
        let value = self.remove_below(child, height - 1, key)?;
        let (least, left) = (self.node(child).keys[0], self.node(child).len);
        if left == 0 {
            self.spare.push(self.nodes[id as usize].remove(at));
        } else {
            self.nodes[id as usize].keys[at] = least;
            if left < WIDTH / 4 {
                self.join_children(id, at.saturating_sub(1));
            }
        }
        Some(value)
    }

    #[cold]
    fn join_children(&mut self, parent: u32, at: usize) {
        let node = self.node(parent);
        let [left, right] = [at, at + 1].map(|at| node.values[at] as usize);
        if at + 1 < node.len
            && let Ok([left, right]) = self.nodes.get_disjoint_mut([left, right])
            && left.len + right.len <= JOIN_AT
        {
            right.move_tail(0, left);
            self.spare.push(self.nodes[parent as usize].remove(at + 1));
        }
    }

    #[inline]
    fn node(&self, id: u32) -> &Node {
        &self.nodes[id as usize]
    }

    fn add_node(&mut self, node: Node) -> u32 {
        if let Some(id) = self.spare.pop() {
            self.nodes[id as usize] = node;
            return id;
        }
        self.nodes.push(node);
        self.nodes.len() as u32 - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    #[test]
    fn agrees_with_the_standard_tree_while_it_grows_and_empties() {
        let (mut index, mut model) = (Index::default(), BTreeMap::new());
        let mut state = 1u64;
        let mut random = |below: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) % below
        };
        for inserts_in_ten in [8, 5, 1, 0, 9, 0] {
            for step in 0..30_000 {
                let key = random(50_000);
                if random(10) >= inserts_in_ten {
                    let key = model.range(key..).next().map_or(key, |(&key, _)| key);
                    assert_eq!(index.remove(key), model.remove(&key));
                } else if let std::collections::btree_map::Entry::Vacant(vacant) = model.entry(key) {
                    index.insert(key, *vacant.insert(step));
                }
                for probe in [key, random(50_000), u64::MAX] {
                    assert_eq!(index.floor(probe), model.range(..=probe).next_back().map(|(_, &value)| value));
                }
                assert_eq!(index.len(), model.len());
            }
        }
    }
}

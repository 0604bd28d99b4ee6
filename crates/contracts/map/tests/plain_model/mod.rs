//! A plain model of the data environment of one device, and random constructs for it. It is written from the rules,
//! with one count as OpenMP has it, and shares nothing with the map but the names of the clauses.

use ferry_map::{Model, Motion};
use proptest::prelude::*;

/// The host's memory is one array of this many bytes.
pub const BYTES: usize = 48;

#[derive(Clone, Copy, Debug)]
pub struct Item {
    pub start: usize,
    pub end: usize,
    pub motion: Motion,
}

#[derive(Clone, Debug)]
pub enum Action {
    Begin(Model, Vec<Item>),
    /// Ends the region of this number, counted around from the oldest. Those of different threads end in any order.
    End(usize),
    Enter(Model, Vec<Item>),
    Exit(Model, Vec<Item>),
    Update(Model, Item),
    WriteHost(usize, u8),
    WriteDevice(usize, u8),
}

fn item() -> impl Strategy<Value = Item> {
    let rare = || prop::bool::weighted(0.15);
    (0..BYTES / 4, 1..4usize, any::<[bool; 2]>(), rare(), rare(), rare()).prop_map(
        |(word, words, [to, from], always, present, delete)| {
            let motion = Motion { to, from, always, present, delete, implicit: false };
            Item { start: 4 * word, end: (4 * (word + words)).min(BYTES), motion }
        },
    )
}

pub fn action() -> impl Strategy<Value = Action> {
    let model = || prop_oneof![Just(Model::OpenMp), Just(Model::OpenAcc)];
    let items = || prop::collection::vec(item(), 1..4);
    prop_oneof![
        (model(), items()).prop_map(|(model, items)| Action::Begin(model, items)),
        any::<usize>().prop_map(Action::End),
        (model(), items()).prop_map(|(model, items)| Action::Enter(model, items)),
        (model(), items()).prop_map(|(model, items)| Action::Exit(model, items)),
        (model(), item()).prop_map(|(model, item)| Action::Update(model, item)),
        (0..BYTES, any::<u8>()).prop_map(|(at, value)| Action::WriteHost(at, value)),
        (0..BYTES, any::<u8>()).prop_map(|(at, value)| Action::WriteDevice(at, value)),
    ]
}

#[derive(Clone)]
pub struct Plain {
    pub host: [u8; BYTES],
    /// By host offset. `None` is a byte that is not mapped or has never been written, and comes to the host as 0.
    pub device: [Option<u8>; BYTES],
    pub copies: Vec<Copy>,
    pub regions: Vec<Vec<(usize, Item)>>,
    made: usize,
    most_copies: usize,
}

#[derive(Clone)]
pub struct Copy {
    id: usize,
    pub start: usize,
    pub end: usize,
    pub dynamic: i64,
    /// All references, as OpenMP counts them.
    pub total: i64,
}

impl Plain {
    pub fn new(most_copies: usize) -> Self {
        let host = std::array::from_fn(|at| at as u8 + 1);
        Self { host, device: [None; BYTES], copies: Vec::new(), regions: Vec::new(), made: 0, most_copies }
    }

    /// False, and no change, if the action is an error.
    pub fn attempt(&mut self, action: &Action) -> bool {
        let mut next = self.clone();
        next.act(action).map(|()| *self = next).is_some()
    }

    fn overlapping(&self, item: Item) -> Vec<usize> {
        self.copies.iter().filter(|copy| copy.start < item.end && item.start < copy.end).map(|copy| copy.id).collect()
    }

    fn copy(&mut self, id: usize) -> Option<&mut Copy> {
        self.copies.iter_mut().find(|copy| copy.id == id)
    }

    /// `Some(None)` if the item is absent, and `None` if it is only partly there or had to be present.
    fn holder(&mut self, item: Item) -> Option<Option<usize>> {
        match self.overlapping(item)[..] {
            [] => (!item.motion.present).then_some(None),
            [id] => self.copy(id).filter(|copy| copy.start <= item.start && item.end <= copy.end).map(|_| Some(id)),
            _ => None,
        }
    }

    fn send(&mut self, item: Item) {
        (item.start..item.end).for_each(|at| self.device[at] = Some(self.host[at]));
    }

    fn fetch(&mut self, item: Item) {
        (item.start..item.end).for_each(|at| self.host[at] = self.device[at].unwrap_or(0));
    }

    fn bring_in(&mut self, items: &[Item]) -> Option<Vec<(usize, Item)>> {
        let first_new = self.made;
        let storage = |&item: &Item| {
            let id = self.holder(item)?.or_else(|| {
                self.copies.push(Copy { id: self.made, start: item.start, end: item.end, dynamic: 0, total: 0 });
                self.made += 1;
                (self.copies.len() <= self.most_copies).then_some(self.made - 1)
            })?;
            if item.motion.to && (item.motion.always || id >= first_new) {
                self.send(item);
            }
            Some((id, item))
        };
        items.iter().map(storage).collect()
    }

    fn add_once_each(&mut self, held: &[(usize, Item)], amount: i64) {
        self.copies
            .iter_mut()
            .filter(|copy| held.iter().any(|(id, _)| *id == copy.id))
            .for_each(|copy| copy.total += amount);
    }

    fn take_out(&mut self, held: &[(usize, Item)]) {
        for &(id, item) in held {
            if let Some(Copy { start, end, total, .. }) = self.copy(id).cloned()
                && item.motion.from
                && (item.motion.always || total <= 0)
            {
                self.fetch(Item { start: start.max(item.start), end: end.min(item.end), ..item });
            }
        }
        for copy in self.copies.extract_if(.., |copy| copy.total <= 0) {
            self.device[copy.start..copy.end].fill(None);
        }
    }

    fn exit(&mut self, model: Model, items: &[Item]) -> Option<()> {
        let mut held = Vec::new();
        for &item in items {
            if model == Model::OpenAcc || self.overlapping(item).is_empty() {
                self.holder(item)?;
            }
            held.extend(self.overlapping(item).into_iter().map(|id| (id, item)));
        }
        if model == Model::OpenMp {
            self.add_once_each(&held, -1);
        }
        for &(id, item) in &held {
            let copy = self.copy(id)?;
            match (model, item.motion.delete) {
                (Model::OpenMp, false) => {}
                (Model::OpenMp, true) => copy.total = 0,
                (Model::OpenAcc, finalize) => {
                    let taken = if finalize { copy.dynamic } else { copy.dynamic.min(1) };
                    (copy.dynamic, copy.total) = (copy.dynamic - taken, copy.total - taken);
                }
            }
        }
        self.take_out(&held);
        Some(())
    }

    fn act(&mut self, action: &Action) -> Option<()> {
        match *action {
            Action::Begin(_, ref items) => {
                let held = self.bring_in(items)?;
                self.add_once_each(&held, 1);
                self.regions.push(held);
            }
            Action::End(pick) => {
                let held = self.regions.remove(pick.checked_rem(self.regions.len())?);
                self.add_once_each(&held, -1);
                self.take_out(&held);
            }
            Action::Enter(Model::OpenMp, ref items) => {
                let held = self.bring_in(items)?;
                self.add_once_each(&held, 1);
            }
            Action::Enter(Model::OpenAcc, ref items) => {
                for (id, _) in self.bring_in(items)? {
                    let copy = self.copy(id)?;
                    (copy.dynamic, copy.total) = (copy.dynamic + 1, copy.total + 1);
                }
            }
            Action::Exit(model, ref items) => self.exit(model, items)?,
            Action::Update(_, item) => match self.holder(item)? {
                Some(_) if item.motion.to => self.send(item),
                Some(_) if item.motion.from => self.fetch(item),
                _ => {}
            },
            Action::WriteHost(at, value) => self.host[at] = value,
            Action::WriteDevice(at, value) => {
                self.copies.iter().find(|copy| (copy.start..copy.end).contains(&at))?;
                self.device[at] = Some(value);
            }
        }
        Some(())
    }
}

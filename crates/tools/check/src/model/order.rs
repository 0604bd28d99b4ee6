//! Which work the program has ordered, whatever order it happened to run in.
//!
//! A *timeline* is an OpenACC queue, or a chain of `nowait` constructs. Its work is numbered, and it has a vector clock
//! of the other timelines' work that it comes after. It remembers what its work has read and written, until the host has
//! waited for that. Two uses of a byte conflict if one writes and no clock puts them in order.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeMap;

/// With more than this, the oldest counts as waited for.
const MOST_TIMELINES: usize = 64;
/// The address of a dependence on all memory.
const ALL_MEMORY: usize = 0;

/// A device's memory, or else the host's.
pub type Space = Option<usize>;
pub type TimelineId = u64;
type Clock = BTreeMap<TimelineId, u64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Queue { device: usize, queue: i32 },
    Tasks { thread: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Read,
    Write,
    /// Only atomic operations have changed them.
    Atomic,
    /// A kernel names the bytes, and what it did with them was not traced.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Earlier<T> {
    pub timeline: TimelineId,
    pub owner: Owner,
    pub kind: Use,
    pub range: Range<usize>,
    pub what: T,
}

struct Timeline<T> {
    owner: Owner,
    /// Its own entry counts its work.
    clock: Clock,
    /// How much of its work the host has waited for.
    awaited: u64,
    uses: BTreeMap<(Space, Use), RangeMap<usize, (u64, T)>>,
}

/// `T` describes a piece of work.
pub struct Order<T> {
    timelines: BTreeMap<TimelineId, Timeline<T>>,
    last_id: TimelineId,
    /// For each thread and dependence: what a task that reads it comes after, and one that writes it.
    dependences: BTreeMap<(usize, usize), [Clock; 2]>,
    /// Host memory that no work uses any more, for the owner to collect.
    pub freed: Vec<Range<usize>>,
}

fn join(clock: &mut Clock, other: &Clock) {
    other
        .iter()
        .for_each(|(&id, &count)| _ = clock.entry(id).and_modify(|own| *own = count.max(*own)).or_insert(count));
}

impl<T> Default for Order<T> {
    fn default() -> Self {
        Self { timelines: BTreeMap::new(), last_id: 0, dependences: BTreeMap::new(), freed: Vec::new() }
    }
}

impl<T: Clone + Eq> Order<T> {
    pub fn is_empty(&self) -> bool {
        self.timelines.is_empty()
    }

    fn add(&mut self, owner: Owner) -> TimelineId {
        if let Some(&oldest) = self.timelines.keys().next().filter(|_| self.timelines.len() >= MOST_TIMELINES) {
            self.host_waits(|id, _| id == oldest);
        }
        self.last_id += 1;
        let clock = Clock::from([(self.last_id, 0)]);
        self.timelines.insert(self.last_id, Timeline { owner, clock, awaited: 0, uses: BTreeMap::new() });
        self.last_id
    }

    pub fn queue(&mut self, device: usize, queue: i32) -> TimelineId {
        let owner = Owner::Queue { device, queue };
        self.timelines.iter().find(|(_, it)| it.owner == owner).map(|(&id, _)| id).unwrap_or_else(|| self.add(owner))
    }

    /// Starts a task, which has these dependences, each with whether it writes. Its work comes before the next call.
    pub fn begin_task(&mut self, thread: usize, dependences: &[(usize, bool)]) -> TimelineId {
        let (owner, mut clock) = (Owner::Tasks { thread }, Clock::new());
        for &(address, writes) in dependences {
            let others = if address == ALL_MEMORY { 0..=usize::MAX } else { address..=address };
            let earlier = self.dependences.range((thread, *others.start())..=(thread, *others.end())).map(|it| it.1);
            earlier
                .chain(self.dependences.get(&(thread, ALL_MEMORY)))
                .for_each(|it| join(&mut clock, &it[usize::from(writes)]));
        }
        clock.retain(|id, _| self.timelines.contains_key(id));
        let follows = |(id, it): &(&TimelineId, &Timeline<T>)| it.owner == owner && clock.get(id) == it.clock.get(id);
        let id = self.timelines.iter().find(follows).map(|(&id, _)| id).unwrap_or_else(|| self.add(owner));
        *clock.entry(id).or_default() += 1;
        for &(address, writes) in dependences {
            let [readers, writers] = self.dependences.entry((thread, address)).or_default();
            join(writers, &clock);
            if writes {
                readers.clone_from(writers);
            }
        }
        self.timelines.entry(id).and_modify(|timeline| timeline.clock = clock);
        id
    }

    fn ends(&self, is_chosen: impl Fn(TimelineId, Owner) -> bool) -> Clock {
        let mut clock = Clock::new();
        self.timelines
            .iter()
            .filter(|&(&id, it)| is_chosen(id, it.owner))
            .for_each(|(_, it)| join(&mut clock, &it.clock));
        clock.retain(|id, _| self.timelines.contains_key(id));
        clock
    }

    /// `waiter`'s next work comes after all that the chosen timelines have now.
    pub fn waits(&mut self, waiter: TimelineId, is_chosen: impl Fn(TimelineId, Owner) -> bool) {
        let clock = self.ends(|id, owner| id == waiter || is_chosen(id, owner));
        self.timelines.entry(waiter).and_modify(|timeline| timeline.clock = clock);
    }

    /// So does everything that the host starts from now on.
    pub fn host_waits(&mut self, is_chosen: impl Fn(TimelineId, Owner) -> bool) {
        for (id, count) in self.ends(&is_chosen) {
            let Some(timeline) = self.timelines.get_mut(&id) else { continue };
            timeline.awaited = timeline.awaited.max(count);
            for uses in timeline.uses.iter_mut().filter(|((space, _), _)| space.is_none()).map(|it| it.1) {
                let over: Vec<_> = uses.iter().filter(|(_, it)| it.0 <= count).map(|it| it.0.clone()).collect();
                over.iter().for_each(|range| uses.remove(range.clone()));
                self.freed.extend(over);
            }
        }
        self.timelines.retain(|&id, timeline| !is_chosen(id, timeline.owner));
        let timelines = &self.timelines;
        self.dependences.retain(|&(thread, _), _| timelines.values().any(|it| it.owner == Owner::Tasks { thread }));
    }

    /// The uses of these bytes that nothing orders before the next work of `timeline`, or else of the host.
    pub fn unordered(
        &self,
        timeline: Option<TimelineId>,
        space: Space,
        range: Range<usize>,
    ) -> impl Iterator<Item = Earlier<T>> {
        let clock = timeline.and_then(|id| self.timelines.get(&id)).map(|own| &own.clock);
        let others = self.timelines.iter().filter(move |&(&id, _)| Some(id) != timeline);
        others.flat_map(move |(&id, other)| {
            let known = clock.and_then(|clock| clock.get(&id)).map_or(other.awaited, |&count| count.max(other.awaited));
            let (range, owner) = (range.clone(), other.owner);
            other.uses.range((space, Use::Read)..=(space, Use::Unknown)).flat_map(move |(&(_, kind), uses)| {
                let later = uses.overlapping(range.clone()).filter(move |(_, (count, _))| *count > known);
                later.map(move |(range, (_, what))| Earlier {
                    timeline: id,
                    owner,
                    kind,
                    range: range.clone(),
                    what: what.clone(),
                })
            })
        })
    }

    pub fn record(&mut self, id: TimelineId, space: Space, range: Range<usize>, kind: Use, what: T) {
        if let Some(timeline) = self.timelines.get_mut(&id).filter(|_| !range.is_empty()) {
            let count = timeline.clock.entry(id).or_default();
            *count += u64::from(matches!(timeline.owner, Owner::Queue { .. }));
            timeline.uses.entry((space, kind)).or_default().insert(range, (*count, what));
        }
    }

    /// The memory now holds other data, or its conflict has been reported.
    pub fn forget(&mut self, space: Space, range: Range<usize>) {
        let uses =
            self.timelines.values_mut().flat_map(|it| it.uses.range_mut((space, Use::Read)..=(space, Use::Unknown)));
        for (_, uses) in uses.filter(|(_, uses)| !range.is_empty() && uses.overlaps(&range)) {
            uses.remove(range.clone());
            self.freed.extend(space.is_none().then(|| range.clone()));
        }
    }
}

impl<T> Earlier<T> {
    pub fn conflicts_with(&self, kind: Use) -> bool {
        ![self.kind, kind].contains(&Use::Unknown) && (self.kind != kind || kind == Use::Write)
    }
}

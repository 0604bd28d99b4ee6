//! The operations in flight on one device, and what a new one must wait for. It only keeps books: no locks, no device.
//!
//! The map runs ahead of the data. An entry is present as soon as one thread has made it, though its bytes have yet to
//! arrive, and absent while they are still on their way back. So every operation states the ranges that it uses, under
//! the same lock as its change to the map. It is *open* until its directive has carried it out or put it on a stream,
//! and in the second case it is then *queued* until a wait shows that it has completed.
//!
//! An operation waits only for older ones, so there is no cycle.

use std::collections::VecDeque;
use std::ops::Range;

use map::{Block, DeviceAddr, HostRange};
use rangemap::RangeMap;
use smallvec::SmallVec;

/// A stream with this many queued operations, or this much memory to release, is waited for before it takes more.
const MOST_QUEUED: u64 = 2048;
const MOST_RETIRED_BYTES: u64 = 64 << 20;

/// What an operation does with a range. The first two are in the host's memory, the rest in the device's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    HostRead,
    HostWrite,
    /// A construct or a query has found the data present.
    Present,
    /// A queued kernel names it.
    Kernel,
    /// An `update` or a `memcpy` routine, which the program orders with its kernels itself.
    CopyRead,
    CopyWrite,
    /// A copy, pointer or release that follows from the reference counts. The program cannot know which of several
    /// holders causes it, and so cannot order it.
    MapRead,
    MapWrite,
}

const USES: usize = Use::MapWrite as usize + 1;

impl Use {
    /// The earlier uses of the same bytes that must be over first. Kernels never wait for each other.
    pub fn waits_for(self) -> &'static [Self] {
        use Use::*;
        match self {
            HostRead => &[HostWrite],
            HostWrite => &[HostRead, HostWrite],
            Present | Kernel => &[MapWrite],
            CopyRead => &[CopyWrite, MapWrite],
            CopyWrite => &[CopyRead, CopyWrite, MapRead, MapWrite],
            MapRead => &[Kernel, CopyWrite, MapWrite],
            MapWrite => &[Kernel, CopyRead, CopyWrite, MapRead, MapWrite],
        }
    }

    /// An upload has taken the host's bytes when its directive returns. A download to page-locked memory goes on.
    fn outlasts_its_directive(self) -> bool {
        !matches!(self, Self::HostRead | Self::Present)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub kind: Use,
    start: u64,
    end: u64,
}

impl Access {
    #[inline]
    pub fn host(kind: Use, range: HostRange) -> Self {
        Self { kind, start: range.start.0 as u64, end: range.end().0 as u64 }
    }

    #[inline]
    pub fn device(kind: Use, start: DeviceAddr, len: usize) -> Self {
        Self { kind, start: start.0, end: start.0.saturating_add(len as u64) }
    }

    fn range(self) -> Option<Range<u64>> {
        (self.start < self.end).then_some(self.start..self.end)
    }

    fn waits_for(self, earlier: Self) -> bool {
        self.start.max(earlier.start) < self.end.min(earlier.end) && self.kind.waits_for().contains(&earlier.kind)
    }
}

/// An open operation. Older ones are less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    serial: u64,
    thread: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(pub usize);

/// The point in a stream after its first `count` operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub stream: StreamId,
    count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// It is enough that the operation's stream waits.
    OnStream(Mark),
    /// The calling thread must wait, since it is about to use the host's memory itself.
    OnHost(Mark),
}

pub type Waits = SmallVec<[Wait; 2]>;

/// One stream's queued operations, numbered from 1.
#[derive(Default)]
struct Queued {
    submitted: u64,
    completed: u64,
    /// Not yet in `index`, which a program with one queue never needs.
    recent: Vec<(u64, Access)>,
    /// For each kind of use, the last operation on each byte.
    index: [RangeMap<u64, u64>; USES],
    /// `completed`, when older operations were last taken out of those two.
    pruned: u64,
    /// The other streams that it waits for, each with the operation that does so.
    follows: VecDeque<(u64, Mark)>,
    retired: VecDeque<(u64, Block)>,
    retired_bytes: u64,
}

impl Queued {
    fn is_busy(&self) -> bool {
        self.completed < self.submitted
    }

    /// The last queued operation that `access` must wait for.
    fn last_obstacle(&mut self, access: Access) -> Option<u64> {
        for (number, access) in self.recent.drain(..) {
            access.range().into_iter().for_each(|range| self.index[access.kind as usize].insert(range, number));
        }
        let range = access.range()?;
        let indexes = access.kind.waits_for().iter().map(|&kind| &self.index[kind as usize]);
        let numbers = indexes.flat_map(|index| index.overlapping(&range)).map(|(_, &number)| number);
        numbers.max().filter(|&number| number > self.completed)
    }

    fn prune(&mut self) {
        let completed = self.completed;
        if !self.is_busy() || completed - self.pruned > MOST_QUEUED {
            self.recent.retain(|&(number, _)| number > completed);
            for index in self.index.iter_mut().filter(|index| !index.is_empty()) {
                *index = std::mem::take(index).into_iter().filter(|&(_, number)| number > completed).collect();
            }
            self.pruned = completed;
        }
    }
}

#[derive(Default)]
pub struct Table {
    /// Oldest first. Each thread has at most a few.
    open: Vec<(Ticket, Access)>,
    issued: u64,
    streams: Vec<Queued>,
    busy_streams: usize,
    /// Whether a queued operation may be writing to the host's memory.
    writes_host: bool,
}

impl Table {
    #[inline]
    pub fn has_open(&self) -> bool {
        !self.open.is_empty()
    }

    #[inline]
    pub fn has_queued(&self) -> bool {
        self.busy_streams > 0
    }

    /// Whether the data that a construct finds present could still be on its way for one on `stream`.
    #[inline]
    pub fn may_hold_up(&self, stream: Option<StreamId>) -> bool {
        self.has_open() || stream.is_some_and(|stream| self.others_are_busy(stream))
    }

    #[inline]
    fn others_are_busy(&self, stream: StreamId) -> bool {
        self.busy_streams > usize::from(self.is_busy(stream))
    }

    #[inline]
    pub fn is_busy(&self, stream: StreamId) -> bool {
        self.streams[stream.0].is_busy()
    }

    #[inline]
    pub fn is_full(&self, stream: StreamId) -> bool {
        let queued = &self.streams[stream.0];
        queued.submitted - queued.completed >= MOST_QUEUED || queued.retired_bytes > MOST_RETIRED_BYTES
    }

    pub fn add_stream(&mut self) -> StreamId {
        self.streams.push(Queued::default());
        StreamId(self.streams.len() - 1)
    }

    /// The end of what `stream` has now.
    #[inline]
    pub fn mark(&self, stream: StreamId) -> Mark {
        Mark { stream, count: self.streams[stream.0].submitted }
    }

    /// Starts an operation of `thread`'s. Its accesses must be added before any other is opened.
    #[inline]
    pub fn open(&mut self, thread: usize) -> Ticket {
        self.issued += 1;
        Ticket { serial: self.issued, thread }
    }

    #[inline(always)]
    pub fn add(&mut self, ticket: Ticket, accesses: impl IntoIterator<Item = Access>) {
        self.open.extend(accesses.into_iter().map(|access| (ticket, access)));
    }

    /// What an operation must wait for before it goes on `stream`, or `None` while an older one that it must wait for
    /// is still open. Without a stream there is nothing else: synchronous work waits for all streams anyway.
    #[inline]
    pub fn waits(&mut self, ticket: Ticket, stream: Option<StreamId>) -> Option<Waits> {
        if self.open.first().is_some_and(|&(oldest, _)| oldest < ticket) && self.is_held_up(ticket) {
            return None;
        }
        Some(match stream {
            Some(stream) if self.writes_host || self.others_are_busy(stream) => self.queued_obstacles(ticket, stream),
            _ => Waits::new(),
        })
    }

    /// A thread's own older operation has called the program back, and cannot end before this one.
    fn is_held_up(&self, ticket: Ticket) -> bool {
        let older = self.open.iter().filter(|(other, _)| *other < ticket && other.thread != ticket.thread);
        let mut own = self.open.iter().filter(|(other, _)| *other == ticket);
        own.any(|&(_, access)| older.clone().any(|&(_, earlier)| access.waits_for(earlier)))
    }

    fn queued_obstacles(&mut self, ticket: Ticket, stream: StreamId) -> Waits {
        let mut waits = Waits::new();
        for other in (0..self.streams.len()).map(StreamId) {
            let (mut on_host, mut on_device) = (None, None);
            let queued = &mut self.streams[other.0];
            if !queued.is_busy() {
                continue;
            }
            for &(_, access) in self.open.iter().filter(|(other, _)| *other == ticket) {
                match access.kind {
                    // A stream's own downloads arrive in order.
                    Use::HostWrite if other == stream => {}
                    Use::HostRead if self.writes_host => on_host = on_host.max(queued.last_obstacle(access)),
                    Use::HostRead => {}
                    _ if other != stream => on_device = on_device.max(queued.last_obstacle(access)),
                    _ => {}
                }
            }
            if on_host.is_some() {
                waits.push(Wait::OnHost(self.mark(other)));
            } else if on_device.is_some_and(|count| !self.is_behind(stream, Mark { stream: other, count })) {
                waits.push(Wait::OnStream(self.mark(other)));
            }
        }
        waits
    }

    /// Whether work that joins `stream` now is known to come after `mark`.
    pub fn is_behind(&self, stream: StreamId, mark: Mark) -> bool {
        let mut follows = self.streams[stream.0].follows.iter().rev().map(|(_, followed)| followed);
        mark.stream == stream
            || self.has_completed(mark)
            || follows.find(|followed| followed.stream == mark.stream).is_some_and(|it| it.count >= mark.count)
    }

    #[inline]
    pub fn has_completed(&self, mark: Mark) -> bool {
        self.streams[mark.stream.0].completed >= mark.count
    }

    /// The operation has completed, or failed.
    #[inline]
    pub fn close(&mut self, ticket: Ticket) {
        // Mostly it is the only one.
        if self.open.first().is_some_and(|&(oldest, _)| oldest == ticket)
            && self.open.last().is_some_and(|&(youngest, _)| youngest == ticket)
        {
            self.open.clear();
        } else {
            self.open.retain(|&(other, _)| other != ticket);
        }
    }

    /// The operation is on `stream`. `released` is free once it has completed there.
    #[inline]
    pub fn close_onto(&mut self, ticket: Ticket, stream: StreamId, released: &[Block]) {
        let number = self.submit(stream);
        let queued = &mut self.streams[stream.0];
        for &(_, access) in
            self.open.iter().filter(|(it, access)| *it == ticket && access.kind.outlasts_its_directive())
        {
            self.writes_host |= access.kind == Use::HostWrite;
            queued.recent.push((number, access));
        }
        for &block in released {
            queued.retired.push_back((number, block));
            queued.retired_bytes += block.len;
        }
        self.close(ticket);
    }

    /// A kernel is on `stream`. It needs no open phase, since its construct holds the data and has waited for it.
    #[inline]
    pub fn add_kernel(&mut self, stream: StreamId, named: impl IntoIterator<Item = Access>) {
        let number = self.submit(stream);
        named.into_iter().for_each(|access| self.streams[stream.0].recent.push((number, access)));
    }

    /// `stream` has been made to wait for `mark`.
    pub fn add_follow(&mut self, stream: StreamId, mark: Mark) {
        let number = self.submit(stream);
        self.streams[stream.0].follows.push_back((number, mark));
    }

    #[inline]
    fn submit(&mut self, stream: StreamId) -> u64 {
        let queued = &mut self.streams[stream.0];
        self.busy_streams += usize::from(!queued.is_busy());
        queued.submitted += 1;
        queued.submitted
    }

    /// Everything up to `mark` has completed, and so has all that it waited for. Hands over the blocks that are free.
    pub fn complete(&mut self, mark: Mark, mut release: impl FnMut(Block)) {
        let mut marks = SmallVec::<[Mark; 4]>::from_slice(&[mark]);
        while let Some(Mark { stream, count }) = marks.pop() {
            let queued = &mut self.streams[stream.0];
            if count <= queued.completed {
                continue;
            }
            queued.completed = count;
            self.busy_streams -= usize::from(!queued.is_busy());
            while let Some((_, followed)) = queued.follows.pop_front_if(|(number, _)| *number <= count) {
                marks.push(followed);
            }
            while let Some((_, block)) = queued.retired.pop_front_if(|(number, _)| *number <= count) {
                queued.retired_bytes -= block.len;
                release(block);
            }
            queued.prune();
        }
        self.writes_host &= self.has_queued();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue(table: &mut Table, stream: StreamId, accesses: &[Access]) -> Waits {
        let ticket = table.open(0);
        table.add(ticket, accesses.iter().copied());
        let waits = table.waits(ticket, Some(stream)).unwrap();
        for &wait in &waits {
            match wait {
                Wait::OnStream(mark) => table.add_follow(stream, mark),
                Wait::OnHost(mark) => table.complete(mark, drop),
            }
        }
        table.close_onto(ticket, stream, &[]);
        waits
    }

    fn bytes(kind: Use, range: Range<u64>) -> Access {
        Access { kind, start: range.start, end: range.end }
    }

    #[test]
    fn an_operation_waits_for_older_open_ones_on_its_own_bytes_only() {
        let mut table = Table::default();
        let mut open = |thread, access| {
            let ticket = table.open(thread);
            table.add(ticket, [access]);
            ticket
        };
        let filling = open(1, bytes(Use::MapWrite, 0..64));
        let [inside, beside] = [63..64, 64..65].map(|range| open(2, bytes(Use::Present, range)));
        let nested = open(1, bytes(Use::Present, 0..64));
        assert_eq!(
            [filling, inside, beside, nested].map(|it| table.waits(it, None).is_some()),
            [true, false, true, true]
        );
        table.close(filling);
        assert!(table.waits(inside, None).is_some());
    }

    #[test]
    fn kernels_overlap_with_each_other_and_with_updates_but_not_with_the_last_copy_out() {
        let mut table = Table::default();
        let [first, second] = [(); 2].map(|()| table.add_stream());
        table.add_kernel(first, [bytes(Use::Kernel, 0..64)]);
        for kind in [Use::Present, Use::CopyWrite, Use::CopyRead] {
            assert_eq!(queue(&mut table, second, &[bytes(kind, 0..8)])[..], []);
        }
        assert_eq!(queue(&mut table, second, &[bytes(Use::MapRead, 0..8)])[..], [Wait::OnStream(table.mark(first))]);
    }

    #[test]
    fn a_block_is_free_once_any_stream_behind_its_release_has_completed() {
        let mut table = Table::default();
        let streams = [(); 3].map(|()| table.add_stream());
        let (ticket, block) = (table.open(0), Block { base: DeviceAddr(256), len: 64 });
        table.close_onto(ticket, streams[0], &[block]);
        let early = table.mark(streams[2]);
        table.add_follow(streams[1], table.mark(streams[0]));
        table.add_follow(streams[2], table.mark(streams[1]));
        let mut free = Vec::new();
        table.complete(early, |block| free.push(block));
        assert_eq!(free, []);
        table.complete(table.mark(streams[2]), |block| free.push(block));
        assert_eq!((free, table.has_queued()), (vec![block], false));
    }

    /// The model keeps every operation, and as sets of bits those that have completed and those that each stream is behind.
    #[test]
    fn every_conflict_is_ordered_and_no_stream_waits_without_one() {
        use Use::*;
        struct Operation {
            stream: StreamId,
            access: Access,
        }
        let mut state = 1u64;
        let mut random = |below: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) % below
        };
        for _ in 0..300 {
            let mut table = Table::default();
            let streams = [(); 4].map(|()| table.add_stream());
            let (mut operations, mut tails, mut done) = (Vec::<Operation>::new(), [0u128; 4], 0u128);
            while operations.len() < 128 {
                let stream = streams[random(4) as usize];
                if random(12) == 0 {
                    table.complete(table.mark(stream), drop);
                    done |= tails[stream.0];
                    continue;
                }
                let kind = [HostRead, HostWrite, Present, Kernel, CopyRead, CopyWrite, MapRead, MapWrite];
                let start = random(200);
                let access = bytes(kind[random(8) as usize], start..start + random(24));
                let is_obstacle = |(index, earlier): &(usize, &Operation)| {
                    done >> index & 1 == 0
                        && earlier.access.kind.outlasts_its_directive()
                        && access.waits_for(earlier.access)
                };
                let obstacles: Vec<_> = operations.iter().enumerate().filter(is_obstacle).collect();
                for wait in queue(&mut table, stream, &[access]) {
                    let (Wait::OnStream(mark) | Wait::OnHost(mark)) = wait;
                    assert!(obstacles.iter().any(|(_, earlier)| earlier.stream == mark.stream));
                    match wait {
                        Wait::OnHost(_) => done |= tails[mark.stream.0],
                        Wait::OnStream(_) => tails[stream.0] |= tails[mark.stream.0],
                    }
                }
                let before = if access.kind == HostRead { done } else { done | tails[stream.0] };
                assert!(obstacles.iter().all(|(index, _)| before >> index & 1 == 1));
                tails[stream.0] |= 1 << operations.len();
                operations.push(Operation { stream, access });
            }
        }
    }
}

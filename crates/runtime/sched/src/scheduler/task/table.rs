//! Turns the `depend` clauses of one task's children into a graph.
//!
//! Only the parent's thread uses the table, so it has no lock. It also owns the graph's nodes: a child that completes
//! just closes its node, and the parent sweeps up the closed ones now and then.

use super::Task;
use super::depend::{ALL_MEMORY, Access, Dependences};
use super::exclusion::{Token, Tokens};
use crate::link::Link;
use crate::sync::graph::{Edge, Vertex};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use sys::sanitizer::{self, Unwatched};

/// The fewest nodes that are worth a sweep.
const SWEEP_FLOOR: usize = 2048;

/// A longer run is followed through a join, so that two runs in a row cost their sum in edges and not their product.
const LONGEST_UNJOINED: usize = 4;

/// What goes on when a node is ready.
#[derive(Clone, Copy)]
enum Waiter {
    Task(Link<Task>),
    /// The parent itself is waiting.
    Parent,
    /// The node only stands for its predecessors, and completes at once.
    Join(Link<Node>),
}

pub(super) struct Node {
    vertex: Vertex<Waiter>,
    edges: RefCell<SmallVec<[Edge<Waiter>; 3]>>,
    /// The running sweep has seen it complete.
    is_swept: Cell<bool>,
    pub tokens: Tokens,
}

impl Node {
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.vertex.is_ready()
    }

    #[inline]
    pub fn acquire_predecessors(&self) {
        sanitizer::acquire(&self.vertex);
        self.tokens.follow_earlier_holders();
    }

    /// Calls `ready` with each task that waited for no other, and with none for a waiting parent. The node may be gone
    /// as soon as that starts.
    #[inline]
    pub fn complete(&self, mut ready: impl FnMut(Option<Link<Task>>)) {
        sanitizer::release(&self.is_swept);
        let unblock = |successor: &Vertex<Waiter>| sanitizer::release(successor);
        self.vertex.complete(unblock, |waiter| match waiter {
            Waiter::Task(task) => ready(Some(task)),
            Waiter::Parent => ready(None),
            Waiter::Join(join) => join.complete_join(&mut ready),
        });
    }

    /// No join follows a join directly, so this nests once.
    #[cold]
    fn complete_join(&self, ready: &mut dyn FnMut(Option<Link<Task>>)) {
        self.acquire_predecessors();
        self.complete(ready);
    }

    /// Puts the node behind `predecessors`. Returns true if it need not wait.
    #[inline]
    fn follow(&self, predecessors: &[Link<Node>]) -> bool {
        if predecessors.is_empty() {
            return true;
        }
        let mut edges = self.edges.borrow_mut();
        if edges.len() < predecessors.len() {
            edges.resize_with(predecessors.len(), Edge::default);
        }
        // One that has completed just now gets no edge, and a sanitizer must hear that it comes first too.
        let on_missed = || {
            if sanitizer::tracks_heap() {
                predecessors.iter().for_each(|other| _ = other.is_complete());
                sanitizer::release(&self.vertex);
            }
        };
        // SAFETY: the table reuses a node and its edges only after it has completed.
        unsafe { self.vertex.follow(predecessors.iter().map(|other| &other.vertex).zip(edges.iter()), on_missed) }
    }

    /// If it is, whatever the parent creates from now on follows it without an edge.
    #[inline]
    fn is_complete(&self) -> bool {
        let is_complete = self.vertex.is_complete();
        if is_complete {
            sanitizer::acquire(&self.is_swept);
        }
        is_complete
    }
}

type Nodes = SmallVec<[Link<Node>; 2]>;

/// The last accesses to one address: a run of like ones that may overlap, and the run before it.
#[derive(Default)]
struct History {
    access: Access,
    latest: Nodes,
    earlier: Nodes,
    /// Kept for later runs, which follow this one anyway.
    token: Option<Arc<Token>>,
}

#[derive(Default)]
struct Pool {
    used: Vec<Link<Node>>,
    spare: Vec<Link<Node>>,
}

#[derive(Default)]
struct State {
    histories: FxHashMap<usize, History>,
    /// The last child that named `omp_all_memory`.
    all_memory: Option<Link<Node>>,
    pool: Pool,
    next_sweep: usize,
    /// Of the node that is being recorded.
    predecessors: Vec<Link<Node>>,
    recorded: u64,
}

#[derive(Default)]
pub(super) struct Table(RefCell<State>);

impl Table {
    #[cold]
    pub fn create() -> Link<Self> {
        Link::leak(Box::default())
    }

    /// # Safety
    /// All nodes have completed, and no link to the table is used again.
    #[cold]
    pub unsafe fn destroy(table: Link<Self>) {
        let _unwatched = Unwatched::begin();
        let state = table.0.take();
        // SAFETY: the caller's promise; each node is on one of the two lists.
        unsafe {
            state.pool.used.iter().chain(&state.pool.spare).for_each(|node| node.free());
            table.free();
        }
    }

    /// Whether a child with these dependences has nothing to wait for. If it then runs at once, it needs no node.
    pub fn are_met(&self, dependences: Dependences) -> bool {
        let state = &mut *self.0.borrow_mut();
        // Forgets those that it finds complete, so that many questions about one long run do not each go through it.
        let all_complete = |nodes: &mut Nodes| {
            while nodes.last().is_some_and(|node| node.is_complete()) {
                nodes.pop();
            }
            nodes.is_empty()
        };
        state.all_memory.is_none_or(|node| node.is_complete())
            && dependences.iter().all(|(address, access)| {
                let is_met = |history: &mut History| {
                    let overlaps = access == history.access && matches!(access, Access::Read | Access::WriteTogether);
                    all_complete(&mut history.earlier) && (overlaps || all_complete(&mut history.latest))
                };
                address != ALL_MEMORY && state.histories.get_mut(&address).is_none_or(is_met)
            })
    }

    /// Notes the accesses of a new child or, without one, of the waiting parent. `link` must follow.
    #[inline]
    pub fn record(&self, task: Option<Link<Task>>, dependences: Dependences) -> Link<Node> {
        let state = &mut *self.0.borrow_mut();
        let node = state.pool.take(|_| task.map_or(Waiter::Parent, Waiter::Task));
        state.predecessors.clear();
        state.predecessors.extend(state.all_memory);
        for (address, access) in dependences.iter() {
            if (address, access) == (ALL_MEMORY, Access::Write) {
                state.predecessors.extend(state.histories.drain().flat_map(|(_, history)| history.latest));
                state.all_memory = Some(node);
                break;
            }
            // The parent is about to run this one itself, after all the rest of its set.
            let access = if access == Access::WriteInTurn && task.is_none() { Access::Write } else { access };
            let history = state.histories.entry(address).or_default();
            if access == Access::WriteInTurn {
                node.tokens.add(history.token.get_or_insert_default());
            }
            if access == Access::Write || access != history.access {
                std::mem::swap(&mut history.earlier, &mut history.latest);
                history.latest.clear();
                history.access = access;
            } else if history.earlier.len() > LONGEST_UNJOINED && history.latest.last() != Some(&node) {
                // A node that names the address twice may be in the earlier run, and must not follow itself.
                history.earlier = Nodes::from_slice(&[state.pool.join(&history.earlier)]);
            }
            history.earlier.iter().for_each(|&earlier| state.predecessors.push(earlier));
            history.latest.push(node);
        }
        state.predecessors.retain(|&other| other != node && !other.is_complete());
        state.recorded += 1;
        node
    }

    #[inline]
    pub fn recorded(&self) -> u64 {
        self.0.borrow().recorded
    }

    /// Puts the node just recorded behind its predecessors. Returns true if it need not wait.
    #[inline]
    pub fn link(&self, node: Link<Node>) -> bool {
        node.follow(&self.0.borrow().predecessors)
    }

    /// Forgets completed children whenever the table has doubled. Returns whether it did.
    #[inline]
    pub fn sweep_if_due(&self) -> bool {
        let state = &mut *self.0.borrow_mut();
        let is_due = state.pool.used.len() >= state.next_sweep.max(SWEEP_FLOOR);
        if is_due {
            state.sweep();
        }
        is_due
    }

    /// For when all children have completed.
    pub fn clear(&self) {
        let state = &mut *self.0.borrow_mut();
        if !state.pool.used.is_empty() {
            let _unwatched = Unwatched::begin();
            // Clearing takes time in proportion to the capacity, which one burst must not set for good.
            let used = state.histories.len();
            state.histories.clear();
            state.histories.shrink_to(SWEEP_FLOOR.max(4 * used));
            state.pool.spare.extend(state.pool.used.drain(..).rev());
            (state.all_memory, state.next_sweep) = (None, 0);
        }
    }
}

impl Pool {
    #[inline]
    fn take(&mut self, waiter: impl FnOnce(Link<Node>) -> Waiter) -> Link<Node> {
        let fresh = || Node {
            vertex: Vertex::new(Waiter::Parent),
            edges: RefCell::default(),
            is_swept: Cell::new(false),
            tokens: Tokens::default(),
        };
        let node = self.spare.pop().unwrap_or_else(|| Link::leak(Box::new(fresh())));
        if let Some(next) = self.spare.last() {
            sys::arch::prefetch_for_write(next.as_ptr());
        }
        node.vertex.reopen(waiter(node));
        self.used.push(node);
        node
    }

    /// A node that completes when all of `run` have.
    #[cold]
    fn join(&mut self, run: &[Link<Node>]) -> Link<Node> {
        let join = self.take(Waiter::Join);
        if join.follow(run) {
            join.complete_join(&mut |_| {});
        }
        join
    }
}

impl State {
    #[cold]
    fn sweep(&mut self) {
        // Decided once for each node, since more complete while this runs.
        self.pool.used.iter().for_each(|node| node.is_swept.set(node.is_complete()));
        self.histories.retain(|_, history| {
            history.latest.retain(|node| !node.is_swept.get());
            history.earlier.retain(|node| !node.is_swept.get());
            !history.latest.is_empty() || !history.earlier.is_empty()
        });
        self.all_memory.take_if(|node| node.is_swept.get());
        self.pool.spare.extend(self.pool.used.extract_if(.., |node| node.is_swept.get()));
        self.next_sweep = 2 * self.pool.used.len();
    }
}

//! What depends on a team's size and on where its members are, and changing it between regions.

use super::{Member, Team, worker};
use crate::link::Link;
use crate::machine::usable_cores;
use crate::scheduler::affinity::Binding;
use crate::sync::board::Board;
use crate::sync::members::RADIX;
use crate::sync::tree::{LARGEST_RADIX, Tree};
use sys::sanitizer::Unwatched;

/// How many former shapes a team keeps, for programs that go back and forth between a few sizes.
const SPARE_SHAPES: usize = 6;

pub(crate) struct TeamShape {
    pub members: Box<[Link<Member>]>,
    /// There are more members than cores.
    pub crowded: bool,
    /// What has decided the members' groups, if anything but their numbers.
    binding: Option<Binding>,
    pub barrier: Tree,
    pub(super) join: Tree,
    /// One for each member.
    pub(super) ties: Box<[Ties]>,
    pub board: Board,
}

/// The few members that one deals with directly.
pub(super) struct Ties {
    /// It passes each order on to these.
    pub followers: Box<[Link<Member>]>,
    /// It tries these queues first, the nearest first.
    pub neighbours: Box<[Link<Member>]>,
}

/// How often a shape's trees have been used.
#[derive(Clone, Copy, Default)]
pub(super) struct Episodes {
    pub barriers: u32,
    pub joins: u32,
}

/// What a team's leader keeps for changing its shape.
#[derive(Default)]
pub(super) struct Roster {
    /// All that have ever been in the team.
    pub members: Vec<Link<Member>>,
    /// The least recently used first.
    spare: Vec<(TeamShape, Episodes)>,
}

/// A team of one group has the same shape wherever its members are.
fn grouping(size: usize, binding: Option<Binding>) -> Option<Binding> {
    binding.filter(|_| size > RADIX)
}

impl TeamShape {
    pub(super) fn new(members: &[Link<Member>], binding: Option<Binding>) -> Self {
        let size = members.len();
        let crowded = size > 1 && size > usable_cores();
        // In a crowd few threads run at once, so lines are not fought over, and each level costs a context switch.
        let radix = if crowded { LARGEST_RADIX } else { RADIX };
        let locations = Binding::locations(binding, size as u32);
        let board = Board::new(&locations);
        let pick = |numbers: Vec<u32>| numbers.into_iter().map(|number| members[number as usize]).collect();
        let ties = |number| Ties {
            followers: pick(board.hierarchy.followers(number)),
            neighbours: pick(board.hierarchy.neighbours(number)),
        };
        Self {
            members: members.into(),
            crowded,
            binding,
            barrier: Tree::barrier(&locations, radix),
            join: Tree::join(&locations, radix),
            ties: (0..size as u32).map(ties).collect(),
            board,
        }
    }

    #[inline]
    fn fits(&self, size: usize, binding: Option<Binding>) -> bool {
        self.members.len() == size && self.binding == grouping(size, binding)
    }
}

impl Team {
    /// Between regions only.
    #[inline(always)]
    pub(super) fn take_shape(team: Link<Self>, size: usize, binding: Option<Binding>) {
        if !team.shape().fits(size, binding) || team.lead.is_spoiled.get() {
            Self::reshape(team, size, grouping(size, binding));
        }
    }

    #[cold]
    fn reshape(team: Link<Self>, size: usize, binding: Option<Binding>) {
        let _unwatched = Unwatched::begin();
        team.stop_standing_in();
        worker::send_to_rest(&team, false);
        let roster = &mut *team.lead.roster.borrow_mut();
        let known = roster.members.len();
        roster.members.extend((known..size).map(|number| Member::create(team, number as u32)));
        let (shape, episodes) = match roster.spare.iter().position(|(shape, _)| shape.fits(size, binding)) {
            Some(index) => roster.spare.remove(index),
            None => (TeamShape::new(&roster.members[..size], binding), Episodes::default()),
        };
        // SAFETY: the workers rest, so only the leader uses the slots and the shape.
        let former = unsafe {
            team.slots.reshape();
            (team.shape.get().replace(shape), team.lead.episodes.replace(episodes))
        };
        if !team.lead.is_spoiled.replace(false) {
            roster.spare.push(former);
            roster.spare.drain(..roster.spare.len().saturating_sub(SPARE_SHAPES));
        }
        worker::start(team, known.min(size)..size);
    }
}

#[cfg(test)]
mod tests;

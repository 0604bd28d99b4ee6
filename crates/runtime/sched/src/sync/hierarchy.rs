//! A team's members in nested groups, each of a few neighbours in the machine.
//!
//! Whatever the whole team takes part in goes up or down this tree, so that no thread deals with more than a few others
//! on each level, and traffic stays within a cache or a NUMA node for as long as it can.

/// A thread's socket, NUMA node and last-level cache. Members share a domain if they agree on it and on all before it.
pub type Location = [u32; 3];

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Child {
    Member(u32),
    Group(u32),
}

/// A place among a group's children.
#[derive(Clone, Copy, Default)]
pub struct Seat {
    pub group: u32,
    pub index: u32,
}

pub struct Group {
    pub above: Option<Seat>,
    /// In the order of their lowest members.
    pub children: Box<[Child]>,
    lowest: u32,
}

pub struct Hierarchy {
    seats: Box<[Seat]>,
    /// The root is the last.
    groups: Vec<Group>,
}

impl Hierarchy {
    /// No group has more than `radix` children, and only a team's only group has fewer than two.
    pub fn new(locations: &[Location], radix: usize) -> Self {
        let mut hierarchy = Self { seats: vec![Seat::default(); locations.len()].into(), groups: Vec::new() };
        let mut members: Vec<u32> = (0..locations.len() as u32).collect();
        if members.len() <= radix {
            hierarchy.add_group(members.into_iter().map(Child::Member).collect());
        } else {
            members.sort_by_key(|&member| locations[member as usize]);
            hierarchy.add_domain(&members, locations, 0, radix);
        }
        hierarchy
    }

    /// `members` agree on the first `depth` parts of their locations.
    fn add_domain(&mut self, members: &[u32], locations: &[Location], depth: usize, radix: usize) -> Child {
        let part = |member: u32| locations[member as usize].get(depth);
        let mut children: Vec<Child> = match part(members[0]) {
            None => members.iter().copied().map(Child::Member).collect(),
            Some(_) => members
                .chunk_by(|&a, &b| part(a) == part(b))
                .map(|inner| self.add_domain(inner, locations, depth + 1, radix))
                .collect(),
        };
        while children.len() > 1 {
            let groups = children.len().div_ceil(radix);
            let start = |group: usize| group * children.len() / groups;
            children = (0..groups)
                .map(|group| match &children[start(group)..start(group + 1)] {
                    &[only] => only,
                    several => self.add_group(several.into()),
                })
                .collect();
        }
        children[0]
    }

    fn add_group(&mut self, mut children: Box<[Child]>) -> Child {
        children.sort_by_key(|&child| self.lowest(child));
        let group = self.groups.len() as u32;
        for (index, &child) in (0..).zip(&children) {
            match child {
                Child::Member(member) => self.seats[member as usize] = Seat { group, index },
                Child::Group(below) => self.groups[below as usize].above = Some(Seat { group, index }),
            }
        }
        let lowest = children.first().map_or(0, |&first| self.lowest(first));
        self.groups.push(Group { above: None, lowest, children });
        Child::Group(group)
    }

    fn lowest(&self, child: Child) -> u32 {
        match child {
            Child::Member(member) => member,
            Child::Group(group) => self.group(group).lowest,
        }
    }

    /// The groups are numbered from 0, and the root has this number.
    #[inline]
    pub fn root(&self) -> u32 {
        self.groups.len() as u32 - 1
    }

    /// Whether the whole team is one group.
    #[inline]
    pub fn is_flat(&self) -> bool {
        self.groups.len() == 1
    }

    #[inline]
    pub fn group(&self, group: u32) -> &Group {
        &self.groups[group as usize]
    }

    #[inline]
    pub fn seat(&self, member: u32) -> Seat {
        self.seats[member as usize]
    }

    pub fn seats(&self) -> &[Seat] {
        &self.seats
    }

    /// From a member's own group up to the root.
    #[inline]
    pub fn path(&self, member: u32) -> impl Iterator<Item = Seat> {
        std::iter::successors(Some(self.seat(member)), |seat| self.group(seat.group).above)
    }

    /// The other children of a seat's group, with their indexes, starting after it.
    pub fn siblings(&self, seat: Seat) -> impl Iterator<Item = (u32, Child)> {
        let children = &self.group(seat.group).children;
        let width = children.len() as u32;
        (1..width).map(move |step| (seat.index + step) % width).map(|index| (index, children[index as usize]))
    }

    /// Those to whom `member` passes a message that starts at member 0, the furthest first.
    pub fn followers(&self, member: u32) -> Vec<u32> {
        let led: Vec<Seat> = self.path(member).take_while(|seat| seat.index == 0).collect();
        led.into_iter().rev().flat_map(|seat| self.siblings(seat)).map(|(_, child)| self.lowest(child)).collect()
    }

    /// The nearest first: one from each branch that leaves the member's path. It is the one in the same position there,
    /// so a member is the neighbour of about as many as it has itself.
    pub fn neighbours(&self, member: u32) -> Vec<u32> {
        let path: Vec<Seat> = self.path(member).collect();
        let counterpart = |mut child: Child, level: usize| {
            let mut indexes = path[..level].iter().rev().map(|seat| seat.index as usize);
            loop {
                let children = match child {
                    Child::Member(member) => return member,
                    Child::Group(group) => &self.group(group).children,
                };
                child = children[indexes.next().unwrap_or(0) % children.len()];
            }
        };
        let on_level = |(level, &seat)| self.siblings(seat).map(move |(_, child)| counterpart(child, level));
        path.iter().enumerate().flat_map(on_level).collect()
    }
}

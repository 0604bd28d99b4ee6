//! Copies and fills between addresses that the program gives by hand, past the map.

use map::{DeviceAddr, HostAddr, HostRange};

use crate::backend::{Lane, Rows};
use crate::events::{self, Direction, Event, Origin};
use crate::order::{Access, Use};
use crate::port::observed;
use crate::{Error, Result, Target};

/// Blocks are pooled, so no driver would notice an overrun into the next.
pub(crate) fn check_room(target: &Target, addr: DeviceAddr, len: usize) -> Result<()> {
    match target.room_at(addr) {
        Some(room) if room < len => Err(Error::new(format_args!(
            "{len} bytes at {addr} run past the end of their allocation on {target}, which has {room} from there"
        ))),
        _ => Ok(()),
    }
}

/// `direction` says which of `to` and `from` is really a host address.
#[derive(Clone, Copy)]
pub(crate) struct Copy {
    pub direction: Direction,
    pub to: DeviceAddr,
    pub from: DeviceAddr,
    pub len: usize,
}

impl Copy {
    /// At null for a copy within the device.
    pub fn host(&self) -> HostRange {
        match self.direction {
            Direction::ToDevice => self.from.untranslated(),
            Direction::ToHost => self.to.untranslated(),
            Direction::Within => HostAddr::NULL,
        }
        .span(self.len)
    }

    pub fn start(&self, lane: &mut dyn Lane, origin: Origin, staged: Option<&[u8]>) -> Result<()> {
        let Self { direction, to, from, len } = *self;
        let (device, host) = (if direction == Direction::ToHost { from } else { to }, self.host());
        let written = staged.unwrap_or_default();
        let event = |phase| Event::Copied { origin, device, host: host.start, len, direction, written, phase };
        observed(lane, event, |lane| match (direction, staged) {
            (_, Some(bytes)) => lane.write(to, bytes),
            // SAFETY: the program has passed this range to a copying routine that has not completed.
            (Direction::ToDevice, _) => unsafe { lane.upload(to, host) },
            // SAFETY: as above.
            (Direction::ToHost, _) => unsafe { lane.download(host, from) },
            _ if to == from => Ok(()),
            _ if to.0.abs_diff(from.0) < len as u64 => {
                let mut bytes = vec![0; len];
                lane.read(from, &mut bytes).and_then(|()| lane.write(to, &bytes))
            }
            _ => lane.copy(to, from, len),
        })
    }
}

impl From<Copy> for Rows {
    fn from(Copy { direction, to, from, len }: Copy) -> Self {
        Self { direction, to, from, pitches: [len; 2], len, count: 1 }
    }
}

impl Rows {
    /// The bytes from the first row's start to the last row's end, at `to` and at `from`.
    fn extents(&self) -> [usize; 2] {
        self.pitches.map(|pitch| pitch.saturating_mul(self.count - 1).saturating_add(self.len))
    }

    /// What it writes, and what it reads.
    pub(crate) fn accesses(&self) -> [Access; 2] {
        let ([to_len, from_len], direction) = (self.extents(), self.direction);
        let write = if direction == Direction::ToHost { Use::HostWrite } else { Use::CopyWrite };
        let read = if direction == Direction::ToDevice { Use::HostRead } else { Use::CopyRead };
        [Access::device(write, self.to, to_len), Access::device(read, self.from, from_len)]
    }

    pub(crate) fn check(&self, target: &Target) -> Result<()> {
        let are_on_device = [self.direction != Direction::ToHost, self.direction != Direction::ToDevice];
        for ((addr, len), is_on_device) in [self.to, self.from].into_iter().zip(self.extents()).zip(are_on_device) {
            if is_on_device {
                check_room(target, addr, len)?;
            } else if target.room_at(addr).is_some() {
                return Err(Error::new(format_args!(
                    "a copy was given {addr} for its host address, which is memory of {target}"
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn start(self, lane: &mut dyn Lane, origin: Origin) -> Result<()> {
        let Self { direction, to, from, pitches, len, count } = self;
        let [to_len, from_len] = self.extents();
        let is_tangled = pitches.iter().any(|&pitch| pitch < len)
            || direction == Direction::Within && to < from.plus(from_len) && from < to.plus(to_len);
        // SAFETY: the program has passed these rows to a copying routine that has not completed.
        if count > 1 && !is_tangled && !events::is_observed() && unsafe { lane.copy_rows(self) }? {
            return Ok(());
        }
        (0..count).try_for_each(|row| {
            let (to, from) = (to.plus(row * pitches[0]), from.plus(row * pitches[1]));
            Copy { direction, to, from, len }.start(lane, origin, None)
        })
    }
}

pub(crate) fn fill(lane: &mut dyn Lane, origin: Origin, device: DeviceAddr, byte: u8, len: usize) -> Result<()> {
    let (host, direction) = (HostAddr::NULL, Direction::Within);
    let event = |phase| Event::Copied { origin, device, host, len, direction, written: &[], phase };
    observed(lane, event, |lane| lane.fill(device, byte, len))
}

//! Updates the checker's state from the runtime's events.

use std::ops::{ControlFlow, Range};

use events::{Direction, Event, Origin, Phase, Transfer};
use map::{DeviceAddr, EntryOrigin, HostRange, Note, Site, Step};

use crate::area::{Area, Side};
use crate::blocks::{BlockInfo, Entry};
use crate::budget::Stopwatch;
use crate::checker::{Checker, Pending};

/// Areas are searched one by one. Mappings beyond this many get guards, but are not watched.
const MOST_AREAS: usize = 1024;
/// The most unmapped areas, and bytes in them, that are remembered. The oldest go first.
const MOST_UNMAPPED: (usize, usize) = (64, 1 << 30);
/// Only the first few `nowait` constructs are watched, since each is then held back.
const MOST_HELD_BACK: usize = 16;

impl Checker {
    /// Breaks if a fatal error has been logged as a finding. The process must then exit without printing it too.
    pub fn event(&mut self, event: Event) -> ControlFlow<()> {
        let start = Stopwatch::start();
        if let Event::Decided { origin, .. } | Event::Allocated { origin, .. } | Event::Launch { origin, .. } = event {
            self.devices.insert(origin.device.number(), origin.device);
        }
        if let Event::Transfer { origin, .. }
        | Event::Launch { origin, .. }
        | Event::Released { origin, .. }
        | Event::Freed { origin, .. } = event
            && origin.queue.is_none()
        {
            // Synchronous work waits for the queues.
            self.waited(origin.device.number(), None, None);
        }
        match event {
            Event::Entered => self.enter_runtime(),
            Event::Left => self.leave_runtime(),
            Event::Decided { origin, notes, steps } => self.decided(origin, notes, steps),
            Event::Transfer { transfer, .. } if transfer.is_by_address => {}
            Event::Transfer { transfer, phase: Phase::Before, .. } => self.exempt(transfer.host),
            Event::Transfer { origin, transfer, phase: Phase::After } => self.after_transfer(origin, transfer),
            Event::Released { origin, host, device } => self.released(origin, device, Some(host)),
            Event::Allocated { origin, device, len } => self.created(origin, device, len, None, &[]),
            Event::Lent { device } => self.lent(device),
            Event::Caveat(text) => self.log.summary.limits.push(text.into()),
            Event::Freed { origin, device } => self.released(origin, device, None),
            Event::Launch { origin, phase: Phase::Before, .. } => {
                self.log.count_launch(origin.device);
                self.before_device_runs(origin);
            }
            Event::Reverse { origin, phase: Phase::After, .. } => self.before_device_runs(origin),
            Event::Launch { origin, .. } | Event::Reverse { origin, .. } => self.after_device_has_run(origin),
            Event::Deferred { origin, sections } if self.held_back < MOST_HELD_BACK => {
                self.held_back += 1;
                sections.iter().for_each(|&host| self.add_pending(Pending::new(origin, host, true)));
            }
            Event::Resumed { origin } => self.remove_pending(|pending| pending.is_for_deferred(origin)),
            Event::Unawaited { origin, host, is_download } => self.add_pending(Pending::new(origin, host, is_download)),
            Event::Waited { on, queue, waiter } => self.waited(on.number(), queue, waiter),
            Event::Failed(failure) => {
                self.stop_watching_host();
                return if self.report_failure(failure) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
            }
            Event::Exit => {
                self.stop_watching_host();
                self.report_leaks();
                self.log.write_summary();
            }
            _ => {}
        }
        self.budget.charge(start);
        ControlFlow::Continue(())
    }

    fn decided(&mut self, origin: Origin, notes: &[Note], steps: &[Step]) {
        for note in notes {
            match *note {
                Note::Created { host, device, origin: kind } => {
                    self.created(origin, device, host.len, Some((host, kind)), steps)
                }
                Note::Removed { host, device } => {
                    self.blocks.unmap(origin.device.number(), host);
                    // No `Released` event follows for an image's variables, whose memory goes with the image.
                    self.drop_areas(|area| area.is_declared && area.device == device);
                }
                Note::Absent(section) => self.report_absent(section, origin),
                Note::NothingToUndo(section) => self.report_idle_exit(section, origin),
                Note::NotCopiedOut(section) => {
                    let is_it = |area: &&mut Area| area.last_bytes.is_none() && area.host_range().overlaps(section);
                    self.areas.iter_mut().filter(is_it).for_each(|area| area.undone_exit = Some(origin.site));
                }
                Note::Counted { .. } | Note::Private(_) => {}
            }
        }
    }

    fn created(&mut self, origin: Origin, device: DeviceAddr, len: usize, entry: Entry, steps: &[Step]) {
        let block = BlockInfo { device, len, entry, mapped_at: origin.site, released_at: None };
        let (host, kind) = block.entry.unzip();
        // These lie in memory that is a block already.
        if matches!(kind, Some(EntryOrigin::Associated | EntryOrigin::MapData)) {
            return;
        }
        self.blocks.add(origin.device.number(), block);
        if kind == Some(EntryOrigin::Compiler)
            || origin.device.inspector().is_none()
            || host.is_some_and(|host| self.host.is_constant(host))
        {
            return;
        }
        if self.areas.len() >= MOST_AREAS && !self.budget.is_unlimited {
            self.log.summary.unwatched_mappings += 1;
            return;
        }
        let mut area = Area::new(origin, device, host.map(|host| host.start), len, self.host.memory);
        let is_sent_whole = steps.iter().any(|step| matches!(step, Step::ToDevice { .. }) && Some(step.host()) == host);
        if kind == Some(EntryOrigin::Image) {
            area.is_declared = true;
            area.note_initial_value();
        } else if !is_sent_whole {
            area.poison();
            [Side::Host, Side::Device].into_iter().for_each(|side| area.note(side, 0..len));
        }
        area.is_guarded = !area.is_declared && !host.is_some_and(|host| origin.device.is_link(host.start));
        area.pages[Side::Host as usize].iter_mut().for_each(|page| page.is_dirty = true);
        self.areas.push(area);
    }

    fn lent(&mut self, device: DeviceAddr) {
        const LIMIT: &str = "stale-on-device is not looked for in mapped data that MPI writes on the device";
        let is_it =
            |area: &&mut Area| area.host.is_some() && area.offsets(Side::Device, device.0 as usize, 1).is_some();
        let is_new =
            self.areas.iter_mut().find(is_it).is_some_and(|area| !std::mem::replace(&mut area.is_mpi_buffer, true));
        if is_new && !self.log.summary.limits.iter().any(|limit| limit == LIMIT) {
            self.log.summary.limits.push(LIMIT.into());
        }
    }

    /// Whether the host's use of this deferred construct's results would be caught.
    pub fn awaits(&self, origin: Origin) -> bool {
        self.host.pending.iter().any(|pending| pending.is_for_deferred(origin))
    }

    fn after_transfer(&mut self, origin: Origin, Transfer { direction, host, device, staged, .. }: Transfer) {
        let is_download = direction == Direction::ToHost;
        for index in 0..self.areas.len() {
            let area = &mut self.areas[index];
            let Some(offsets) = area.offsets(Side::Host, host.start.0, host.len).filter(|_| !area.is_suspended) else {
                continue;
            };
            if area.last_bytes.is_none()
                && area.on.number() == origin.device.number()
                && area.device.plus(offsets.start) == device
            {
                area.note_equal(offsets.clone());
                if !staged.is_empty() {
                    area.note(Side::Host, offsets.clone());
                } else {
                    area.last_transfer = Some(origin.site);
                }
                if is_download {
                    (area.last_copy_out, area.undone_exit) = (Some(origin.site), None);
                }
                self.compare_host_pages(index, offsets);
            } else if is_download {
                area.note_written(Side::Host, offsets.clone());
                self.compare_host_pages(index, offsets);
            }
        }
        self.end_exemption(host);
    }

    /// After a transfer. A page that it covered entirely has nothing stale, and need not be compared.
    fn compare_host_pages(&mut self, index: usize, offsets: Range<usize>) {
        let area = &mut self.areas[index];
        for page in area.pages_of(Side::Host, &offsets) {
            let in_page = area.offsets_of(Side::Host, page);
            let may_be_unwritten = area.is_poisoned && area.last_copy_out.is_some();
            if offsets.start <= in_page.start && in_page.end <= offsets.end && !may_be_unwritten {
                *area.page(Side::Host, page) = Default::default();
            } else {
                area.compare(Side::Host, page, &self.budget);
            }
            area.page(Side::Host, page).is_dirty = true;
        }
    }

    fn released(&mut self, origin: Origin, device: DeviceAddr, host: Option<HostRange>) {
        self.blocks.release(origin.device.number(), device, host, origin.site);
        let is_it = |area: &Area| {
            area.last_bytes.is_none()
                && area.device == device
                && area.host == host.map(|host| host.start)
                && area.on.number() == origin.device.number()
        };
        let Some(index) = self.areas.iter().position(is_it) else { return };
        let area = &mut self.areas[index];
        if !area.is_guarded {
            area.pages[Side::Device as usize].fill(Default::default());
            self.apply_on_device(index);
        }
        let area = &mut self.areas[index];
        for page in 0..area.pages[Side::Host as usize].len() {
            if area.page(Side::Host, page).needs_compare {
                area.compare(Side::Host, page, &self.budget);
            }
        }
        let range = area.host_range();
        let has_stale = area.pages[Side::Host as usize].iter().any(|page| page.is_watched);
        if has_stale && !area.is_devices_own_object() {
            area.keep_last_bytes();
        } else {
            self.areas.remove(index);
        }
        self.protect_host(range);
        let lengths = self.areas.iter().filter(|area| area.last_bytes.is_some()).map(|area| area.len);
        let (mut count, mut bytes) = (lengths.clone().count(), lengths.sum::<usize>());
        self.drop_areas(|area| {
            let is_dropped = area.last_bytes.is_some() && (count > MOST_UNMAPPED.0 || bytes > MOST_UNMAPPED.1);
            if is_dropped {
                (count, bytes) = (count - 1, bytes - area.len);
            }
            is_dropped
        });
    }

    /// The program is giving `host` back to the allocator or the system.
    pub fn freeing(&mut self, host: HostRange, stack: impl FnOnce() -> Vec<Site>) {
        if let Some(&block) = self.blocks.mapped_in(host) {
            self.report_freed(block, stack());
        }
        self.remove_pending(|pending| pending.host.overlaps(host));
        self.drop_areas(|area| area.host_range().overlaps(host) && area.last_bytes.is_some());
        for index in 0..self.areas.len() {
            if self.areas[index].host_range().overlaps(host) {
                // Any later finding at these addresses would only repeat this mistake.
                self.areas[index].pages[Side::Device as usize].fill(Default::default());
                self.apply_on_device(index);
            }
        }
        self.drop_areas(|area| area.host_range().overlaps(host));
    }
}

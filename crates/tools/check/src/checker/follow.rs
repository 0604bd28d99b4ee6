//! Updates the checker's state from the runtime's events.

use std::ops::{ControlFlow, Range};

use events::{Direction, Event, Origin, Payload, Phase, Transfer};
use map::{DeviceAddr, EntryOrigin, HostAddr, HostRange, Note, Step};

use report::live;

use crate::area::{Area, AreaId, Loss, Place};
use crate::blocks::{BlockInfo, Entry};
use crate::checker::Checker;
use crate::checker::device::DeviceWatch;
use crate::checker::findings::subject_of;
use crate::frames::LiveFrame;
use crate::model::Side::{Device, Host};
use crate::model::order::Use;
use crate::protection::ALL_MEMORY;
use crate::ranges::{host_range, span};

/// The most unmapped areas, and bytes in them, that are remembered. The oldest go first.
const MOST_UNMAPPED: (usize, usize) = (1024, 4 << 30);

impl Checker {
    /// `allocations` are the host's blocks in which the event's new entries start. It breaks if a fatal error has been
    /// logged as a finding, and the process must then exit without printing it too.
    pub fn event(&mut self, event: Event, allocations: &[Range<usize>]) -> ControlFlow<()> {
        if let Event::Decided { origin, .. }
        | Event::Allocated { origin, .. }
        | Event::Launch { origin, .. }
        | Event::Reverse { origin, .. }
        | Event::Released { origin, .. }
        | Event::Transfer { origin, .. } = event
        {
            let has_hooks = self.protection.masks.is_some();
            self.devices.entry(origin.device.number()).or_insert_with(|| DeviceWatch::new(origin.device, has_hooks));
            self.last_model = origin.model;
            self.unhook(&ALL_MEMORY);
        }
        match event {
            Event::Called { .. } => self.construct().named.clear(),
            Event::Entered => self.enter_runtime(),
            Event::Left => {
                self.protection.leave_runtime();
                self.end_construct();
                self.settle_host();
                self.log.publish_counts();
            }
            Event::Decided { origin, notes, steps } => self.decided(origin, notes, steps, allocations),
            Event::Transfer { origin, transfer, phase: Phase::Before } => self.before_transfer(origin, &transfer),
            Event::Transfer { origin, transfer, phase: Phase::After } => self.after_transfer(origin, &transfer),
            Event::Released { origin, host, device } => self.released(origin, device, Some(host)),
            Event::Allocated { origin, device, len } => self.created(origin, 0, device, len, None, &[]),
            Event::Freed { origin, device } => self.released(origin, device, None),
            Event::Lent { device } => self.lent(device),
            Event::Caveat(text) => self.log.caveat(text),
            Event::Launch { origin, phase: Phase::Before, .. } => {
                self.count_launch(origin);
                self.is_threaded |= (self.is_in_parallel)() || self.ordering.constructs.len() > 1;
                self.before_ordered_kernel(origin);
                self.before_device_runs(origin);
            }
            Event::Launch { origin, .. } => {
                (self.launches, self.last_launch) = (self.launches + 1, Some(origin.site));
                self.after_device_has_run(origin);
                self.deliver();
                self.report_hazards(origin);
                self.after_ordered_kernel(origin);
            }
            Event::Hazard { origin, hazard } => self.hazards.push((origin, hazard.clone())),
            Event::Reverse { origin, phase: Phase::After, .. } => self.before_device_runs(origin),
            Event::Reverse { origin, .. } => {
                self.device(origin.device.number()).trace.iter_mut().for_each(|trace| trace.abandon());
                self.after_device_has_run(origin);
            }
            Event::TaskBegan { dependences, may_map_temporaries } => self.begin_task(dependences, may_map_temporaries),
            Event::TaskEnded => self.end_task(),
            Event::TasksAwaited => {
                self.tasks_awaited();
                self.flush_host();
            }
            Event::Unawaited { origin, host, is_download } => {
                self.unawaited(origin, host, if is_download { Use::Write } else { Use::Read })
            }
            Event::Waited { on, queue, waiter } => {
                self.unhook(&ALL_MEMORY);
                self.report_dead_frames();
                self.waited(on.number(), queue, waiter);
            }
            Event::Failed(failure) => {
                self.protection.turn_off();
                self.deliver();
                // What the kernel did before its fault may be the cause.
                self.hazards.first().map(|&(origin, _)| origin).inspect(|&origin| self.report_hazards(origin));
                return self.report_failure(failure);
            }
            Event::Exit => {
                self.protection.turn_off();
                self.deliver();
                self.report_leaks();
                self.log.finish();
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn count_launch(&mut self, Origin { device, .. }: Origin) {
        match device.inspector() {
            Some(inspector) => {
                self.log.summary.launches += 1;
                self.log.summary.lacks_race_check |= !inspector.finds_races() && self.log.summary.launches == 1;
            }
            None => self.log.blind(&format!("accesses on {device} cannot be watched: use the twin or ptx")),
        }
        self.log.publish_counts();
    }

    fn mapped_areas(&self, origin: Origin, host: HostRange) -> Vec<AreaId> {
        let is_it =
            |&id: &AreaId| self.areas[id].place.is_mapped && self.areas[id].place.on.number() == origin.device.number();
        self.areas.find(None, &span(host)).into_iter().filter(is_it).collect()
    }

    fn decided(&mut self, origin: Origin, notes: &[Note], steps: &[Step], allocations: &[Range<usize>]) {
        let is_removed = |range| notes.iter().any(|note| matches!(note, Note::Removed { host, .. } if *host == range));
        let mut named = Vec::new();
        for (index, note) in notes.iter().enumerate() {
            match *note {
                Note::Created { host, device, origin: kind } => {
                    let block = allocations.iter().find(|block| block.contains(&host.start.0));
                    if let Some(block) = block.filter(|block| kind == EntryOrigin::Clause && block.end < host.end().0) {
                        self.report_past_allocation(origin, host, block);
                    }
                    self.created(origin, index, device, host.len, Some((host, kind)), steps);
                    named.push(host);
                }
                Note::Counted { host, tally } => {
                    let is_new = named.contains(&host);
                    if !is_new && !is_removed(host) {
                        self.report_if_left_behind(host);
                    }
                    if let Some(block) = self.blocks.mapped_in(host).filter(|_| is_new && tally.structured == 0) {
                        block.frame = LiveFrame::holding(host.start);
                    }
                    for id in
                        self.mapped_areas(origin, host).into_iter().filter(|_| tally.structured > 0 && !tally.holds())
                    {
                        self.areas[id].story.deleted_at = Some(origin.site);
                    }
                    named.extend((!is_new).then_some(host));
                }
                Note::Removed { host, device } => {
                    self.blocks.unmap(origin.device.number(), host);
                    // No `Released` event follows for an image's variables, whose memory goes with the image.
                    for id in self.mapped_areas(origin, host) {
                        if self.areas[id].is_declared && self.areas[id].place.device == device {
                            self.remove_area(id);
                        }
                    }
                }
                Note::Absent(section) => self.report_absent(section, origin),
                Note::NothingToUndo(section) => self.report_idle_exit(section, origin),
                Note::NotCopiedOut(section) => self
                    .mapped_areas(origin, section)
                    .into_iter()
                    .for_each(|id| self.areas[id].story.undone_exit = Some(origin.site)),
                Note::Private(_) => {}
            }
        }
        self.construct().named = named;
        let is_constant = |step: &&Step| {
            matches!(step, Step::ToHost { .. }) && self.protection.constants.overlaps(&span(step.host()))
        };
        if let Some(step) = steps.iter().find(is_constant) {
            self.report_copy_to_constant(origin, step.host());
        }
    }

    fn created(&mut self, origin: Origin, item: usize, device: DeviceAddr, len: usize, entry: Entry, steps: &[Step]) {
        let (number, (host, kind)) = (origin.device.number(), entry.unzip());
        // These lie in memory that is a block already.
        if matches!(kind, Some(EntryOrigin::Associated | EntryOrigin::MapData)) {
            return;
        }
        let (model, mapped_at) = (origin.model, origin.site);
        self.blocks.add(
            number,
            BlockInfo { device, len, entry, mapped_at, released_at: None, model, frame: None, is_reported: false },
        );
        if kind == Some(EntryOrigin::Compiler) || origin.device.inspector().is_none() || len == 0 {
            return;
        }
        // Constant data cannot go stale, and a section that is never copied need not exist on the host.
        let is_there = |host: &HostRange| {
            !self.protection.constants.overlaps(&span(*host))
                && sys::raw::is_mapped(host.whole_pages().start.0, host.whole_pages().len)
        };
        let place = Place {
            on: origin.device,
            device,
            host: host.filter(is_there).map(|host| host.start),
            len,
            is_mapped: true,
        };
        let mut area = Area::new(origin, place, (origin.site.0, item), self.launches);
        let is_sent_whole = steps.iter().any(|step| matches!(step, Step::ToDevice { .. }) && Some(step.host()) == host);
        let name = || live::name(subject_of(host?), &[]).name;
        area.is_exact = self.watch.covers((area.account, place.range(Host).start), name, &mut self.log.summary.watched);
        let takes_steps = !is_sent_whole && !area.is_exact && !self.devices[&number].has_masks();
        if takes_steps && !self.budget.admits_mapping(area.account) {
            self.log.summary.unwatched_mappings += 1;
            return;
        }
        area.is_declared = kind == Some(EntryOrigin::Image);
        area.is_guarded = !area.is_declared && !host.is_some_and(|host| origin.device.is_link(host.start));
        if area.is_declared {
            area.note_initial_value(&self.protection);
        } else if !is_sent_whole {
            area.poison(&self.protection);
        }
        self.areas.add(area);
        self.begin_watching_host(&place.range(Host));
        let Range { start, end } = place.range(Device);
        let due = if is_sent_whole { [start..start + 1, end - 1..end] } else { [start..end, 0..0] };
        due.iter().for_each(|range| self.mark_due(number, range));
    }

    fn lent(&mut self, device: DeviceAddr) {
        let byte = device.0 as usize..device.0 as usize + 1;
        for number in self.devices.keys().copied().collect::<Vec<_>>() {
            for id in self.areas.find(Some(number), &byte) {
                self.areas[id].is_mpi_buffer = true;
                self.mark_due(number, &self.areas[id].place.range(Device));
                if self.areas[id].place.host.is_some() {
                    self.log.blind("stale-on-device is not looked for in mapped data that MPI writes on the device");
                }
            }
        }
    }

    /// The area whose two copies a transfer is between, and the offsets.
    fn transferred(&self, origin: Origin, &Transfer { host, device, .. }: &Transfer) -> Option<(AreaId, Range<usize>)> {
        let with_offsets = |id: AreaId| (id, self.areas[id].place.offsets(Host, &span(host)));
        let is_it = |(id, offsets): &(AreaId, Range<usize>)| {
            self.areas[*id].place.device.plus(offsets.start) == device && offsets.len() == host.len
        };
        self.mapped_areas(origin, host).into_iter().map(with_offsets).find(is_it)
    }

    fn before_transfer(&mut self, origin: Origin, transfer: &Transfer) {
        if transfer.direction == Direction::Within {
            return;
        }
        let range = span(transfer.host);
        self.protection.exempt(range.clone());
        self.before_ordered_transfer(transfer);
        let is_upload = transfer.direction == Direction::ToDevice && transfer.payload != Payload::Pointer;
        let Some((target, offsets)) = self.transferred(origin, transfer).filter(|_| is_upload) else { return };
        // What is stale or unwritten on the host will be so on the device too.
        for id in self.areas.find(None, &range) {
            let source = &self.areas[id];
            if source.frame.is_some_and(|frame| frame.has_returned(&self.protection)) {
                self.remove_area(id);
                continue;
            }
            let (start, view) = (source.place.range(Host).start, source.place.view(&self.protection));
            let is_fresh = id == target && source.story.last_transfer.is_none() && source.mapped_after == self.launches;
            let armed = if is_fresh { Vec::new() } else { self.protection.armed_in(&range) };
            let stale =
                armed.iter().flat_map(|part| source.history.flags(Host, source.place.offsets(Host, part), &view));
            let stale: Vec<_> =
                stale.map(|(offset, flags)| (start + offset - range.start + offsets.start, flags)).collect();
            let loss = source.story.loss.filter(|_| !source.place.is_mapped).unwrap_or(Loss::Overwritten(origin.site));
            let (is_superseded, may_hold_poison) =
                (!source.place.is_mapped && source.place.range(Host) == range, source.history.may_hold_poison[0]);
            if !stale.is_empty() {
                let area = &mut self.areas[target];
                area.story.loss = area.story.loss.or(Some(loss));
                area.history.may_hold_poison.iter_mut().for_each(|may| *may |= may_hold_poison);
                area.arriving.extend(stale);
            }
            if is_superseded {
                self.remove_area(id);
            }
        }
    }

    fn after_transfer(&mut self, origin: Origin, transfer: &Transfer) {
        let Transfer { direction, payload, host, device, .. } = *transfer;
        let (number, on_device) = (origin.device.number(), device.0 as usize..device.0 as usize + host.len);
        let own = self.transferred(origin, transfer).filter(|_| direction != Direction::Within);
        if direction == Direction::ToHost {
            for id in
                self.areas.find(None, &span(host)).into_iter().filter(|&id| own.as_ref().is_none_or(|own| own.0 != id))
            {
                let Area { place, history, .. } = &mut self.areas[id];
                history.written(Host, place.offsets(Host, &span(host)), |_| true, &place.view(&self.protection));
            }
        }
        match own {
            Some((id, offsets)) => {
                let area = &mut self.areas[id];
                let (view, arriving) = (area.place.view(&self.protection), std::mem::take(&mut area.arriving));
                area.history.equal(offsets.clone(), &view);
                arriving.iter().for_each(|flags| area.history.lose(flags));
                if payload == Payload::Pointer {
                    area.history.rebase(Host, offsets.clone(), &view);
                    area.story.attached.insert(offsets.start);
                } else {
                    area.story.last_transfer = Some(origin.site);
                }
                if direction == Direction::ToHost {
                    (area.story.last_copy_out, area.story.undone_exit) = (Some(origin.site), None);
                    area.history.may_hold_poison[Host as usize] |= area.history.may_hold_poison[Device as usize];
                }
                let may_be_suspect = !arriving.is_empty() || area.history.may_hold_poison[Host as usize];
                self.note_transferred(id, &span(host), may_be_suspect);
                if may_be_suspect { self.mark_due(number, &on_device) } else { self.device(number).recheck(&on_device) }
            }
            None if direction == Direction::ToHost => self.note_host_written(&span(host)),
            None => {
                self.written(Some(number), &on_device, |_| true);
                self.device(number).recheck(&on_device);
                self.note_device_written();
            }
        }
        self.order_transfer(origin, transfer);
        if direction != Direction::Within {
            self.protection.end_exemption(span(host));
        }
    }

    fn released(&mut self, origin: Origin, device: DeviceAddr, host: Option<HostRange>) {
        let (number, start) = (origin.device.number(), device.0 as usize);
        if !self.blocks.release(number, device, host, origin.site) {
            return;
        }
        let Some(&id) = self.areas.find(Some(number), &(start..start + 1)).first() else { return };
        self.order_release(origin, self.areas[id].place.range(Device));
        let area = &self.areas[id];
        let (range, view) = (area.place.range(Host), area.place.view(&self.protection));
        let may_be_suspect = area.history.may_hold_poison[Host as usize]
            || self
                .unsynced(&range)
                .iter()
                .any(|part| area.history.has_news(Host, area.place.offsets(Host, part), &view));
        let Some(mut area) = self.remove_area(id).filter(|_| may_be_suspect && !range.is_empty()) else { return };
        area.forget_device_pointers(&self.protection);
        let suspect = area.history.drop_device(&area.place.view(&self.protection));
        if suspect.is_empty() {
            return;
        }
        let is_free = area.is_exact || self.protection.masks.is_some();
        if !self.protection.blind_in(&range).is_empty() || !is_free && self.budget.allowance(area.account) == 0 {
            self.log.summary.unwatched_mappings += 1;
            return;
        }
        // Arming and disarming cost about as much as two steps.
        self.budget.charge(area.account, if is_free { 0 } else { 2 });
        suspect.iter().for_each(|piece| self.protection.arm(&area.place.addresses(Host, piece)));
        area.story.loss = area.story.loss.or(Some(Loss::Dropped(area.mapped_at)));
        (area.place.is_mapped, area.frame) = (false, LiveFrame::holding(HostAddr(range.start)));
        // Data that is dropped again and again has one history.
        let is_earlier = |&id: &AreaId| !self.areas[id].place.is_mapped && self.areas[id].place.range(Host) == range;
        let earlier = self.areas.find(None, &range).into_iter().find(is_earlier);
        if let Some(earlier) = earlier.and_then(|id| self.unmapped.remove(&id).and(self.areas.remove(id)))
            && earlier.frame == area.frame
        {
            area.history.inherit(earlier.history);
        }
        self.unmapped.insert(self.areas.add(area), range.len());
        while self.unmapped.len() > MOST_UNMAPPED.0
            || self.unmapped.values().sum::<usize>() > MOST_UNMAPPED.1.max(range.len())
        {
            self.unmapped.keys().next().copied().map(|oldest| self.remove_area(oldest));
            self.log.summary.unwatched_mappings += 1;
        }
    }

    /// The program is giving this memory back to the allocator or the system.
    pub fn freeing(&mut self, range: &Range<usize>) {
        if range.is_empty() {
            return;
        }
        let block = self.blocks.mapped_in(host_range(range));
        if let Some(block) = block.filter(|block| !block.is_reported && range.contains(&block.host().start.0)) {
            block.is_reported = true;
            let block = *block;
            self.report_freed(block);
        }
        self.order.forget(None, range.clone());
        // Any later finding at these addresses would only repeat this mistake.
        self.areas.find(None, range).into_iter().for_each(|id| _ = self.remove_area(id));
        self.flush_host();
    }
}

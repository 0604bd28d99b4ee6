//! Reverse offload: runs a host function for a device, on the host's own copies of mapped data and on temporary
//! copies of the rest. Here the addresses in clauses are the device's, `to` means towards the host, and `from` back.

use device::region::Arrays;
use device::{Error, Host, Result, ReverseRequest, Transfer};
use events::{Event, Phase, Touch, Verdict};
use map::{Align, Clause, DeviceAddr, HostAddr, HostRange, Map, MapError, Motion, Note, POINTER_BYTES, Plan, Step};
use smallvec::SmallVec;
use sys::host_memory;

use crate::buffer::Buffer;
use crate::clauses::{ClauseContext, Clauses};
use crate::state::{Directive, new_plan};
use crate::transfer::{Observer, take_steps};
use crate::{errors, order};

/// No construct has more items. A larger count is a damaged request.
const MOST_ITEMS: usize = 1 << 20;

impl Host for Directive {
    fn serve(&self, request: ReverseRequest, stream: &mut dyn Transfer) -> Result<()> {
        let mut clauses = Clauses::new();
        fetch_clauses(request, stream, &mut clauses)?;
        let (origin, function) = (self.origin(), request.function);
        events::emit(|| Event::Reverse { origin, function, phase: Phase::Before });

        let mut data =
            HostData { temporaries: SmallVec::new(), inbound: new_plan(), outbound: new_plan(), pointers: Vec::new() };
        let mut slots: SmallVec<[HostAddr; 16]> = SmallVec::new();
        let placed = data.place_all(&mut self.device.lock().map, &clauses.items, &mut slots);
        placed
            .map_err(|error| error.note("the construct is a reverse offload, so these addresses are the device's"))?;
        carry_out(&data.inbound, *self, stream)?;
        data.translate_pointers(*self, stream)?;

        // SAFETY: the back end has found the function in the host's table, and `slots` has a word for each of its clauses.
        sched::target::run_region(unsafe { sched::Body::at(function, HostAddr::of(slots.as_mut_ptr())) }, 0, 0);

        data.pointers.iter().for_each(|pointer| pointer.set(pointer.device_value));
        carry_out(&data.outbound, *self, stream)?;
        events::emit(|| Event::Reverse { origin, function, phase: Phase::After });
        Ok(())
    }

    fn trim(&self) {
        self.device.trim();
    }

    fn touch(&self, touch: Touch) -> Verdict {
        events::touch(self.origin(), touch)
    }

    fn tell(&self, hazard: &events::Hazard) {
        events::emit(|| Event::Hazard { origin: self.origin(), hazard });
    }
}

/// It does not wait for the queues, as other synchronous work does: its own kernel is running.
fn carry_out(plan: &Plan, directive: Directive, stream: &mut dyn Transfer) -> Result<()> {
    if plan.steps.is_empty() {
        return Ok(());
    }
    let mut state = directive.device.lock();
    let ticket = state.table.open(sys::sync::this_thread());
    order::add_steps(&mut state.table, ticket, plan, true);
    let copy = || {
        let mut observer = Observer::default();
        take_steps(plan, None, directive.origin(), stream, &mut observer)?;
        stream.finish().and_then(|()| observer.report_completed(stream))
    };
    order::perform(directive.device, state, ticket, copy).1
}

fn fetch_clauses(request: ReverseRequest, stream: &mut dyn Transfer, clauses: &mut Clauses) -> Result<()> {
    let len = request.len;
    if len > MOST_ITEMS {
        return Err(Error::new(format_args!("a reverse offload request claims to have {len} items")));
    }
    let mut addresses: SmallVec<[usize; 16]> = SmallVec::from_elem(0, len);
    let mut sizes = addresses.clone();
    let mut kinds: SmallVec<[u16; 16]> = SmallVec::from_elem(0, len);
    let arrays = [
        (HostAddr::of(addresses.as_mut_ptr()).span(len * 8), request.addresses),
        (HostAddr::of(sizes.as_mut_ptr()).span(len * 8), request.sizes),
        (HostAddr::of(kinds.as_mut_ptr()).span(len * 2), request.kinds),
    ];
    for (to, from) in arrays.into_iter().filter(|_| len > 0) {
        // SAFETY: the three vectors have these sizes, and are left alone until `finish`.
        unsafe { stream.download(to, from) }?;
    }
    stream.finish()?;
    // SAFETY: in this context no address is followed on the host.
    unsafe { clauses.decode(Arrays { addresses: &addresses, sizes: &sizes, kinds: &kinds }, ClauseContext::Reverse) }
}

/// A host copy of device memory that is not mapped.
struct Temporary {
    device: HostRange,
    host: HostAddr,
    /// A `firstprivate` copy, which no other item may share.
    is_private: bool,
    _buffer: Buffer,
}

/// A pointer in a temporary, which leads to host memory only while the function runs.
struct Pointer {
    host: HostAddr,
    device: DeviceAddr,
    bias: usize,
    device_value: [u8; POINTER_BYTES],
}

impl Pointer {
    fn set(&self, value: [u8; POINTER_BYTES]) {
        // SAFETY: it lies in a temporary.
        unsafe { host_memory::write(self.host, &value) }
    }
}

/// Where the host function finds its data, and the copies that bring it there and back.
struct HostData {
    temporaries: SmallVec<[Temporary; 4]>,
    inbound: Plan,
    outbound: Plan,
    pointers: Vec<Pointer>,
}

/// Clauses carry host-typed addresses, whoever sent them.
fn on_device(addr: HostAddr) -> DeviceAddr {
    addr.untranslated()
}

impl HostData {
    fn place_all(&mut self, map: &mut Map, clauses: &[Clause], slots: &mut SmallVec<[HostAddr; 16]>) -> Result<()> {
        // A pointer inside mapped data stays on its side, whether or not the host's construct attached it.
        let is_pointer = |clause: &&Clause| {
            matches!(clause, Clause::Pointer { .. } | Clause::AlwaysPointer { .. } | Clause::Attach { .. })
        };
        let pointers: SmallVec<[HostRange; 4]> =
            clauses.iter().filter(is_pointer).filter_map(Clause::section).collect();
        for (index, clause) in clauses.iter().enumerate() {
            slots.push(match *clause {
                Clause::Value(value) => HostAddr(value as usize),
                Clause::Private { section, align } => {
                    let host = self.make_temporary(section, align, true)?;
                    self.inbound.push(Step::ToHost { host: host.span(section.len), device: on_device(section.start) });
                    self.inbound.note(|| Note::Private(host.span(section.len)));
                    host
                }
                Clause::Struct { base, members, align } => {
                    let mut sections = clauses[index + 1..].iter().take(members).filter_map(Clause::section);
                    let first = sections.next().unwrap_or(base.span(0));
                    let whole =
                        HostRange::between(first.start, sections.fold(first.end(), |end, it| end.max(it.end())));
                    let host = self.place(map, whole, align, Motion::NONE, &pointers)?;
                    host.minus(first.start.offset_from(base))
                }
                Clause::Data { section, align, motion } if !section.is_empty() => {
                    self.place(map, section, align, motion, &pointers)?
                }
                Clause::Descriptor { section, align } => self.place(map, section, align, Motion::TO, &pointers)?,
                Clause::Pointer { at, .. } => {
                    self.place(map, at.span(POINTER_BYTES), Align::POINTER, Motion::NONE, &pointers)?
                }
                _ => HostAddr::NULL,
            });
        }
        for (clause, slot) in clauses.iter().zip(slots) {
            match *clause {
                Clause::Data { section, .. } if section.is_empty() => {
                    *slot = self.to_host(map, section.start).unwrap_or(section.start);
                }
                Clause::Pointer { at, bias, .. }
                | Clause::AlwaysPointer { at, bias }
                | Clause::Attach { at, bias, .. } => {
                    *slot = self.to_host(map, at).unwrap_or(at);
                    if let Some(host) = self.in_temporary(at.span(POINTER_BYTES))
                        && self.pointers.iter().all(|pointer| pointer.host != host)
                    {
                        self.pointers.push(Pointer {
                            host,
                            device: on_device(at),
                            bias,
                            device_value: [0; POINTER_BYTES],
                        });
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn place(
        &mut self,
        map: &mut Map,
        section: HostRange,
        align: Align,
        motion: Motion,
        pointers: &[HostRange],
    ) -> Result<HostAddr> {
        let device = on_device(section.start);
        let Some(entry) = map.entry_overlapping_device(device, section.len.max(1) as u64) else {
            if motion.present {
                return Err(errors::of_map(MapError::NotPresent(section), "the host"));
            }
            let host = self.in_temporary(section).map_or_else(|| self.make_temporary(section, align, false), Ok)?;
            self.copy(host.span(section.len), device, motion);
            return Ok(host);
        };
        let host = entry.to_host(device).span(section.len);
        let inside = host.intersection(entry.host);
        if inside != host && !motion.implicit && motion != Motion::NONE {
            return Err(errors::of_map(MapError::PartialOverlap { section, neighbour: entry.into() }, "the host"));
        }
        if motion.always {
            let to_device = |addr: HostAddr| device.plus(addr.offset_from(host.start));
            let mut named: SmallVec<[HostAddr; 4]> = pointers
                .iter()
                .filter(|at| section.covers(**at))
                .map(|at| host.start.plus(at.start.offset_from(section.start)))
                .collect();
            named.sort_unstable();
            map.around_attached(inside, |piece| {
                let mut from = piece.start;
                for until in named.iter().copied().filter(|&at| piece.contains(at)).chain([piece.end()]) {
                    self.copy(HostRange::between(from, until), to_device(from), motion);
                    from = until.plus(POINTER_BYTES);
                }
            });
        }
        Ok(host.start)
    }

    fn copy(&mut self, host: HostRange, device: DeviceAddr, motion: Motion) {
        if motion.to {
            self.inbound.push(Step::ToHost { host, device });
        }
        if motion.from {
            self.outbound.push(Step::ToDevice { host, device });
        }
    }

    fn make_temporary(&mut self, device: HostRange, align: Align, is_private: bool) -> Result<HostAddr> {
        let align = align.bytes().max(16);
        let offset = device.start.0 % align;
        let buffer = Buffer::new(device.len.saturating_add(offset), align)?;
        let host = buffer.start().plus(offset);
        self.temporaries.push(Temporary { device, host, is_private, _buffer: buffer });
        Ok(host)
    }

    fn in_temporary(&self, section: HostRange) -> Option<HostAddr> {
        let temporary = self.temporaries.iter().find(|it| !it.is_private && it.device.covers(section))?;
        Some(temporary.host.plus(section.start.offset_from(temporary.device.start)))
    }

    fn to_host(&self, map: &mut Map, addr: HostAddr) -> Option<HostAddr> {
        let mapped = map.entry_at_device(on_device(addr)).map(|entry| entry.to_host(on_device(addr)));
        mapped.or_else(|| self.in_temporary(addr.span(1)))
    }

    fn translate_pointers(&mut self, directive: Directive, stream: &mut dyn Transfer) -> Result<()> {
        self.pointers.iter_mut().try_for_each(|pointer| stream.read(pointer.device, &mut pointer.device_value))?;
        for pointer in &self.pointers {
            let value = HostAddr(usize::from_ne_bytes(pointer.device_value));
            let pointee =
                self.to_host(&mut directive.device.lock().map, value.plus(pointer.bias)).filter(|_| !value.is_null());
            pointer.set(pointee.map_or(value, |pointee| pointee.minus(pointer.bias)).0.to_ne_bytes());
        }
        Ok(())
    }
}

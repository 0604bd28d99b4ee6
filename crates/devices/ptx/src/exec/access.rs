//! Checks device code's memory accesses. Every load, store and atomic operation, and every byte that `vprintf` reads, goes
//! through [`Memory::locate`].

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use super::registers::{Lanes, Registers, Scratch};
use super::warp::CallStack;
use super::{Launch, Step, fault, fault_at, members};
use crate::arithmetic::Scalar;
use crate::code::Op;
use crate::error::Error;
use crate::host;
use crate::inspect::{Observer, Use, WATCH_CHANGES};
use crate::jit::Span;
use crate::limits::{LOCAL_MEMORY, WARP_SIZE};
use crate::memory::{self, LOCAL_WINDOW, Region, SHARED_WINDOW, Storage, WINDOW_SIZE};
use crate::races::Monitor;
use crate::syntax::Type;

const CACHED_SITES: usize = 64;
const MAX_HELD: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Intent {
    Read,
    Write,
    Update,
}

#[derive(Clone, Copy)]
struct Access {
    intent: Intent,
    size: u8,
    align: u32,
    /// The operation's number in its function.
    site: usize,
}

impl Access {
    /// How many of its bytes must lie inside a region. Libraries read, and update atomically, the whole aligned word
    /// that holds an object's last bytes, which is harmless on a GPU.
    #[inline(always)]
    fn reach(self) -> u64 {
        if self.intent == Intent::Write { self.size.into() } else { 1 }
    }

    #[cold]
    fn refuse<T>(self, error: Error, address: u64, lane: usize, why: &str) -> Step<T> {
        let verb = ["read", "write", "atomic update"][self.intent as usize];
        fault_at(address, error, Some(lane), format!("{verb} of {} bytes at {address:#x}, which {why}", self.size))
    }
}

impl Span {
    const EMPTY: Span = Span { start: 0, size: 0, bytes: std::ptr::null_mut() };

    #[inline(always)]
    fn place(self, address: u64, access: Access) -> Option<Location> {
        let offset = address.wrapping_sub(self.start);
        if offset >= self.size || self.size - offset < access.reach() || address as u32 & (access.align - 1) != 0 {
            std::hint::cold_path();
            return None;
        }
        Some(Location(self.bytes.wrapping_add(offset as usize)))
    }
}

/// What one block may reach, remembered for one time slice so that a release is soon noticed.
pub struct View<'a> {
    device: usize,
    shared: &'a Storage,
    shared_size: u64,
    /// The span that each site last used, for each intent.
    recent: [[Span; CACHED_SITES]; 3],
    /// Keeps the spans' bytes alive.
    held: Vec<Arc<Region>>,
    pub reached_host: bool,
    observer: Option<Observer>,
    /// `WATCH_CHANGES`, from before the spans were found.
    watch_changes: u64,
    /// The addresses whose spans compiled code has yet to forget.
    outdated: Option<Range<u64>>,
    pub monitor: Option<Monitor<'a>>,
}

impl<'a> View<'a> {
    pub fn new(launch: &Launch, shared: &'a Storage, monitor: Option<Monitor<'a>>) -> View<'a> {
        View {
            device: launch.context.owner.device,
            shared,
            shared_size: launch.shared_size(),
            recent: [[Span::EMPTY; CACHED_SITES]; 3],
            held: Vec::new(),
            reached_host: false,
            observer: launch.observer,
            watch_changes: WATCH_CHANGES.load(Acquire),
            outdated: Some(0..u64::MAX),
            monitor,
        }
    }

    /// Has the race detector catch up with the warp.
    #[inline]
    pub fn read_log(&mut self, scratch: &mut Scratch) {
        if let Some((monitor, workspace)) = self.monitor.as_mut().zip(scratch.workspace.as_mut()) {
            monitor.read(workspace.take_log());
        }
    }

    /// More pages may be watched once the host has served a reverse offload, and a fence follows the wait for that.
    #[inline(never)]
    pub fn refresh(&mut self) {
        let changes = WATCH_CHANGES.load(Acquire);
        if std::mem::replace(&mut self.watch_changes, changes) != changes {
            self.forget();
        }
    }

    #[inline(always)]
    fn recent(&self, access: Access) -> Span {
        self.recent[access.intent as usize][access.site % CACHED_SITES]
    }

    /// For when this block itself has released the region that starts here.
    pub fn release(&mut self, start: u64) {
        if let Some(region) = self.held.extract_if(.., |region| region.start == start).last() {
            let known = self.outdated.take().unwrap_or(start..start);
            self.outdated = Some(known.start.min(start)..known.end.max(region.end()));
            self.recent
                .as_flattened_mut()
                .iter_mut()
                .filter(|span| region.contains(span.start))
                .for_each(|span| *span = Span::EMPTY);
        }
    }

    fn forget(&mut self) {
        self.recent = [[Span::EMPTY; CACHED_SITES]; 3];
        self.held.clear();
        self.outdated = Some(0..u64::MAX);
    }

    pub fn take_outdated(&mut self) -> Option<Range<u64>> {
        self.outdated.take()
    }

    /// The span around an address, if the interpreter would use it without a fault or a report.
    pub fn span_for_compiled_code(&mut self, address: u64, reads: bool, writes: bool) -> Option<Span> {
        // Making room would let go of spans that the code is using.
        if is_local(address) || self.held.len() == MAX_HELD && !self.held.iter().any(|held| held.contains(address)) {
            return None;
        }
        let intent = match (reads, writes) {
            (true, true) => Intent::Update,
            (false, true) => Intent::Write,
            (_, false) => Intent::Read,
        };
        let access = Access { intent, size: 1, align: 1, site: 0 };
        let (span, is_watched) = self.span(address, access, 0).ok()?;
        (!is_watched || self.observer.is_none()).then_some(span)
    }

    fn region(&mut self, address: u64) -> Option<&Region> {
        if let Some(index) = self.held.iter().rposition(|region| region.contains(address)) {
            return Some(&self.held[index]);
        }
        let region = memory::find(address)?;
        if self.held.len() == MAX_HELD {
            self.forget();
        }
        self.reached_host |= region.kind.is_at_host_address();
        Some(self.held.push_mut(region))
    }

    /// The span around an address, and whether it is watched. Nothing else in it is.
    fn span(&mut self, address: u64, access: Access, lane: usize) -> Step<(Span, bool)> {
        let refuse = |why: &str| access.refuse(Error::IllegalAddress, address, lane, why);
        if address.wrapping_sub(SHARED_WINDOW) < WINDOW_SIZE {
            return Ok((Span { start: SHARED_WINDOW, size: self.shared_size, bytes: self.shared.as_ptr() }, false));
        }
        let device = self.device;
        match self.region(address) {
            None if host::is_open_to_devices()
                && let Some(Range { start, end }) = host::pages_around(address, access.intent != Intent::Read) =>
            {
                self.reached_host = true;
                Ok((Span { start, size: end - start, bytes: start as *mut u8 }, false))
            }
            None => refuse(&memory::describe_stray(address)),
            Some(region) if region.owner.device != device && !region.kind.is_at_host_address() => {
                refuse(&format!("is device {}'s memory", region.owner.device))
            }
            Some(region) if access.intent != Intent::Read && !region.kind.device_may_write() => refuse("is read-only"),
            Some(region) => {
                let (Range { start, end }, is_watched) =
                    region.quiet_around(address, access.intent != Intent::Write, access.intent != Intent::Read);
                Ok((Span { start, size: end - start, bytes: region.pointer(start) }, is_watched))
            }
        }
    }
}

/// A warp's `.local` stacks. All lanes use the same addresses for their own bytes.
#[derive(Default)]
pub struct LocalStack {
    /// One word of every lane each.
    rows: Vec<Lanes>,
    pub top: u64,
    /// How far `top` may rise: the context's limit, and the frames that a linker would have added to that.
    pub room: u64,
    /// Whether each new frame starts as fresh memory does, and not with what the last one left.
    pub refills: bool,
}

impl LocalStack {
    /// What a call takes at least, for its return address.
    const CALL_BYTES: u64 = 8;

    /// The driver finds room for the frames that its linker can count. A recursive call is not among them.
    pub fn push_frame(&mut self, size: u64, align: u64, is_recursive: bool) -> Step<u64> {
        if is_recursive {
            self.room = self.room.saturating_sub(Self::CALL_BYTES);
            if self.room == 0 {
                return Self::overflow();
            }
        } else {
            self.room = (self.room + (self.top.next_multiple_of(align) - self.top)).saturating_add(size);
        }
        self.push(size, align)
    }

    /// How many more calls of functions without local variables are sure to fit.
    pub fn calls_that_fit(&self) -> usize {
        (self.room.min(LOCAL_MEMORY).saturating_sub(self.top) / Self::CALL_BYTES).saturating_sub(2) as usize
    }

    pub fn rows_address(&mut self) -> u64 {
        self.rows.as_mut_ptr() as u64
    }

    fn overflow<T>() -> Step<T> {
        let text = "stack overflow: nested calls or `alloca` took a thread's stack past CU_LIMIT_STACK_SIZE, which \
                    GOMP_NVPTX_NATIVE_GPU_THREAD_STACK_SIZE raises";
        fault(Error::StackOverflow, None, text)
    }

    pub fn push(&mut self, size: u64, align: u64) -> Step<u64> {
        let start = self.top.next_multiple_of(align);
        if start.saturating_add(size) > LOCAL_MEMORY {
            return fault(
                Error::StackOverflow,
                None,
                format!(
                    "stack overflow: a thread's local memory grew past {LOCAL_MEMORY} bytes, which is a GPU's most"
                ),
            );
        }
        if start + size > self.room {
            return Self::overflow();
        }
        self.top = start + size;
        let rows = self.top.div_ceil(8) as usize;
        if self.refills {
            self.rows.truncate(start.div_ceil(8) as usize);
        }
        if rows > self.rows.len() {
            self.rows.resize(rows, [memory::FRESH; WARP_SIZE]);
        }
        Ok(start)
    }
}

#[inline(always)]
fn is_local(address: u64) -> bool {
    address.wrapping_sub(LOCAL_WINDOW) < WINDOW_SIZE
}

/// A checked, aligned place of its access's size. It is valid until the next call on the `Memory` that gave it.
struct Location(*mut u8);

/// Evaluates the expression with `$cell` as the place's atomic integer of this size.
macro_rules! with_cell {
    ($place:expr, $size:expr, |$cell:ident| $body:expr) => {
        match $size {
            8 => with_cell!(@ $place, AtomicU64, $cell, $body),
            4 => with_cell!(@ $place, AtomicU32, $cell, $body),
            2 => with_cell!(@ $place, AtomicU16, $cell, $body),
            _ => with_cell!(@ $place, AtomicU8, $cell, $body),
        }
    };
    (@ $place:expr, $atomic:ty, $cell:ident, $body:expr) => {{
        // SAFETY: a `Location` is aligned to its size, and lies in storage that the view or the stack holds.
        let $cell = unsafe { <$atomic>::from_ptr($place.0.cast()) };
        $body
    }};
}

// One text serves all four sizes, so some of its conversions are to the same type.
#[allow(clippy::useless_conversion)]
impl Location {
    #[inline(always)]
    fn read(self, ty: Type) -> u64 {
        let bits = with_cell!(self, ty.size(), |cell| u64::from(cell.load(Acquire)));
        match ty {
            Type::S8 => bits as i8 as u64,
            Type::S16 => bits as i16 as u64,
            Type::S32 => bits as i32 as u64,
            _ => bits,
        }
    }

    #[inline(always)]
    fn write(self, size: u8, value: u64) {
        with_cell!(self, size, |cell| cell.store(value as _, Release))
    }

    fn update(self, size: u8, new: impl Fn(u64) -> u64) -> u64 {
        with_cell!(self, size, |cell| cell.update(AcqRel, Acquire, |old| new(old.into()) as _).into())
    }
}

/// Evaluates the expression with `$ty` a constant in the common cases, so that its loop has no choices left.
macro_rules! specialised {
    ($ty:ident, $body:expr) => {
        if $ty == Type::U64 {
            let $ty = Type::U64;
            $body
        } else if $ty == Type::U32 {
            let $ty = Type::U32;
            $body
        } else {
            std::hint::cold_path();
            $body
        }
    };
}

pub struct Memory<'a, 'b> {
    pub view: &'a mut View<'b>,
    pub local: &'a mut LocalStack,
    pub call_stack: &'a CallStack<'a>,
}

impl Memory<'_, '_> {
    /// The one check that all accesses pass.
    #[inline(always)]
    fn locate(&mut self, address: u64, access: Access, lane: usize) -> Step<Location> {
        self.locate_cached(address, access).map_or_else(|| self.locate_uncached(address, access, lane), Ok)
    }

    /// The fast path: the span that this site used last. Local memory is never cached.
    #[inline(always)]
    fn locate_cached(&self, address: u64, access: Access) -> Option<Location> {
        self.view.recent(access).place(address, access)
    }

    /// Locates each lane's address. They mostly share a span, which stays in the processor's registers meanwhile.
    #[inline(always)]
    fn visit(
        &mut self,
        lanes: u32,
        addresses: impl Fn(usize) -> u64,
        access: Access,
        mut visit: impl FnMut(usize, Location),
    ) -> Step {
        let first = lanes.trailing_zeros() as usize % WARP_SIZE;
        // Unoptimised code keeps its variables in local memory, where one address is one row.
        if is_local(addresses(first)) && members(lanes).all(|lane| addresses(lane) == addresses(first)) {
            let Location(word) = self.locate_uncached(addresses(first), access, first)?;
            members(lanes).for_each(|lane| visit(lane, Location(word.wrapping_add((lane - first) * size_of::<u64>()))));
            return Ok(());
        }
        let mut span = self.view.recent(access);
        for lane in members(lanes) {
            if let Some(place) = span.place(addresses(lane), access) {
                visit(lane, place);
            } else {
                std::hint::cold_path();
                visit(lane, self.locate_uncached(addresses(lane), access, lane)?);
                span = self.view.recent(access);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn locate_uncached(&mut self, address: u64, access: Access, lane: usize) -> Step<Location> {
        if address & u64::from(access.align - 1) != 0 {
            let why = format!("is not a multiple of {}", access.align);
            return access.refuse(Error::MisalignedAddress, address, lane, &why);
        }
        if is_local(address) {
            self.call_stack.innermost().for_jit().note_local_access(access.site);
            let offset = address - LOCAL_WINDOW;
            return match access.intent {
                Intent::Update => access.refuse(Error::InvalidAddressSpace, address, lane, "is local memory"),
                _ if offset + access.reach() > self.local.top => {
                    access.refuse(Error::IllegalAddress, address, lane, "is past the top of the thread's stack")
                }
                _ => {
                    let word = self.local.rows[offset as usize / 8].as_mut_ptr().wrapping_add(lane);
                    Ok(Location(word.cast::<u8>().wrapping_add(offset as usize % 8)))
                }
            };
        }
        let (mut span, is_watched) = self.view.span(address, access, lane)?;
        if let Some(observer) = self.view.observer.filter(|_| is_watched) {
            self.report(observer, address, access);
        } else if span.place(address, access).is_some() {
            self.view.recent[access.intent as usize][access.site % CACHED_SITES] = span;
        } else if let Some(observer) = self.view.observer
            && let Some(region) = self.view.region(address)
        {
            // It reaches past the part that needs no report.
            span = Span { start: region.start, size: region.size, bytes: region.pointer(region.start) };
            self.report(observer, address, access);
        }
        let Some(place) = span.place(address, access) else {
            let what = if span.start == SHARED_WINDOW {
                "of shared memory".to_owned()
            } else {
                format!("at {:#x}", span.start)
            };
            let why = format!("goes past the {} bytes {what}", span.size);
            return access.refuse(Error::IllegalAddress, address, lane, &why);
        };
        Ok(place)
    }

    #[cold]
    fn report(&self, observer: Observer, address: u64, Access { intent, size, site, .. }: Access) {
        let is_piece = self.call_stack.calls(site).next().is_some_and(|(callee, op)| callee.copies_a_piece(op));
        let (reads, writes) = (intent != Intent::Write, intent != Intent::Read);
        let lines = || self.call_stack.calls(site).filter_map(|(callee, op)| callee.line(op)).collect();
        observer.report(Use { address, size, reads, writes, is_piece }, &lines);
    }

    /// A read on behalf of one of the driver's own functions.
    pub fn read(&mut self, address: u64, ty: Type, site: usize, lane: usize) -> Step<u64> {
        let access = Access { intent: Intent::Read, size: ty.size(), align: ty.size().into(), site };
        Ok(self.locate(address, access, lane)?.read(ty))
    }

    #[inline(always)]
    pub fn load(&mut self, registers: &mut Registers, op: &Op, ty: Type, site: usize) -> Step {
        let access = Access { intent: Intent::Read, size: ty.size(), align: op.detail, site };
        match registers.uniform(op.sources[0]).and_then(|address| self.locate_cached(address, access)) {
            Some(place) => registers.set(op.destination, specialised!(ty, place.read(ty))),
            None => self.load_lanes(registers, op, ty, site)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn load_lanes(&mut self, registers: &mut Registers, op: &Op, ty: Type, site: usize) -> Step {
        let access = Access { intent: Intent::Read, size: ty.size(), align: op.detail, site };
        let (first, active) = (registers.first(op.sources[0]), registers.active);
        if active.is_power_of_two() || registers.uniform(op.sources[0]).is_some() && !is_local(first) {
            registers.set(op.destination, self.locate(first, access, active.trailing_zeros() as usize)?.read(ty));
            return Ok(());
        }
        let ([addresses], values) = registers.operate_on([op.sources[0]]);
        specialised!(ty, self.visit(active, addresses, access, |lane, place| values[lane] = place.read(ty)))?;
        // Lanes mostly keep the same things on their stacks.
        if is_local(first) {
            let values = *values;
            registers.set_alike(op.destination, &values);
        } else {
            registers.commit(op.destination);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn store(&mut self, registers: &mut Registers, op: &Op, ty: Type, site: usize) -> Step {
        specialised!(ty, {
            let access = Access { intent: Intent::Write, size: ty.size(), align: op.detail, site };
            if let (Some(address), Some(value)) = (registers.uniform(op.sources[0]), registers.uniform(op.sources[1]))
                && let Some(place) = self.locate_cached(address, access)
            {
                place.write(ty.size(), value);
                return Ok(());
            }
        });
        self.store_lanes(registers, op, ty, site)
    }

    #[inline(never)]
    fn store_lanes(&mut self, registers: &mut Registers, op: &Op, ty: Type, site: usize) -> Step {
        let sources = [op.sources[0], op.sources[1]];
        let is_one_store = registers.uniform(sources[0]).is_some_and(|address| !is_local(address))
            && registers.uniform(sources[1]).is_some();
        let lanes = if is_one_store { registers.active & registers.active.wrapping_neg() } else { registers.active };
        let ([addresses, values], _) = registers.operate_on(sources);
        specialised!(ty, {
            let access = Access { intent: Intent::Write, size: ty.size(), align: op.detail, site };
            self.visit(lanes, addresses, access, |lane, place| place.write(ty.size(), values(lane)))
        })
    }

    #[inline(never)]
    pub fn atomic(&mut self, registers: &mut Registers, op: &Op, ty: Type, formula: Scalar, site: usize) -> Step {
        let access = Access { intent: Intent::Update, size: ty.size(), align: op.detail, site };
        let (mut old_values, synchronises) = ([0; WARP_SIZE], self.call_stack.innermost().code.synchronises);
        if synchronises {
            self.view.read_log(registers.scratch);
        }
        for lane in members(registers.active) {
            let [address, b, c] = op.sources.map(|source| registers.lane(source, lane));
            let (place, new) = (self.locate(address, access, lane)?, |old| formula([old, b, c], 0));
            let update = || {
                old_values[lane] = place.update(ty.size(), new);
                (old_values[lane] ^ new(old_values[lane])) << (64 - 8 * ty.size()) != 0
            };
            match self.view.monitor.as_mut().filter(|_| synchronises) {
                Some(monitor) => monitor.update(address, update),
                None => _ = update(),
            }
        }
        registers.set_alike(op.destination, &old_values);
        Ok(())
    }
}

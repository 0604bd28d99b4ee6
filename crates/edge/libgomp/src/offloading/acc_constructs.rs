//! OpenACC's constructs. Most of their entry points are variadic.

use std::ffi::c_int;

use device::region::Arrays;
use device::{Error, OrStop, Result};
use map::{HostAddr, Site};
use offload::DataConstruct;
use offload::acc::{self, Async, Compute, Placement, Waits, queues};
use offload::clauses::ClauseContext;
use sys::arch::Arguments;

use super::{Pointer, answer, arrays, with_clauses};

/// The first argument is inverted, so that the device numbers of older compilers still mean the right thing.
fn placement<'a>(flags: c_int, queue: Async, waits: &'a [Async], site: Site) -> Placement<'a> {
    const HOST_FALLBACK: c_int = 1;
    const LOCAL_DEVICE: c_int = 2;
    Placement { is_on_host: !flags & (HOST_FALLBACK | LOCAL_DEVICE) != 0, queue, waits, site }
}

/// Takes a variadic call's arguments in order.
pub(super) struct Reader {
    arguments: Arguments,
    next: usize,
}

impl Reader {
    /// Runs a construct, and stops the program if it fails.
    ///
    /// # Safety
    /// `construct` reads only the arguments that the entry point has, as what they are.
    #[inline]
    pub unsafe fn run(arguments: Arguments, name: &'static str, construct: impl FnOnce(&mut Self, Site) -> Result<()>) {
        let site = Site(arguments.return_address());
        let _inside = events::Boundary::call(site, name);
        construct(&mut Self { arguments, next: 0 }, site).or_stop(site);
    }

    #[inline]
    pub fn word(&mut self) -> usize {
        self.next += 1;
        // SAFETY: the promise made to `run`.
        unsafe { self.arguments.get(self.next - 1) as usize }
    }

    pub fn int(&mut self) -> c_int {
        self.word() as c_int
    }

    #[inline]
    pub fn arrays<'a>(&mut self) -> Arrays<'a> {
        let len = self.word();
        let [addresses, sizes, kinds] = [(); 3].map(|()| HostAddr(self.word()));
        // SAFETY: the promise made to `run`.
        unsafe { arrays(len, addresses.as_ptr(), sizes.as_ptr(), kinds.as_ptr()) }
    }

    #[inline]
    fn waits(&mut self, count: c_int) -> Waits {
        (0..count).map(|_| Async(self.int())).collect()
    }

    /// An `async` value, and a count of queues to wait for, which follow it.
    #[inline]
    fn queue_and_waits(&mut self) -> (Async, Waits) {
        let (queue, count) = (Async(self.int()), self.int());
        (queue, self.waits(count))
    }
}

/// After the arrays come tagged words, each with an operand and perhaps more words after it, up to a zero.
unsafe extern "C" fn parallel_keyed(arguments: Arguments) {
    const DIMENSIONS: u32 = 1;
    const ASYNC: u32 = 2;
    const WAIT: u32 = 3;
    const OPERAND_FOLLOWS: u32 = 0xffff;
    let construct = |reader: &mut Reader, site| {
        let (flags, function, arrays) = (reader.int(), HostAddr(reader.word()), reader.arrays());
        let (mut dimensions, mut queue, mut waits) = ([0; 3], Async::SYNC, Waits::new());
        while let tag @ 1.. = reader.int() as u32 {
            match (tag >> 28, tag >> 16 & 0xfff, tag & 0xffff) {
                (DIMENSIONS, 0, given) => {
                    (0..3)
                        .filter(|axis| given >> axis & 1 != 0)
                        .for_each(|axis| dimensions[axis] = reader.int().max(0) as u32);
                }
                (ASYNC, 0, OPERAND_FOLLOWS) => queue = Async(reader.int()),
                (ASYNC, 0, id) => queue = Async(id as i32),
                (WAIT, 0, count) => waits = reader.waits(count as c_int),
                _ => {
                    return Err(Error::new(format_args!(
                        "the launch argument {tag:#x} is not one that GCC 12 to 16 emit"
                    )));
                }
            }
        }
        if sched::settings::get().is_debugging() {
            eprintln!(
                "ferry: GOACC_parallel_keyed: region {function}, {} items, {dimensions:?}, {queue:?}",
                arrays.kinds.len()
            );
        }
        with_clauses(arrays, ClauseContext::AccEnter, |clauses| {
            acc::compute(Compute { function, clauses, dimensions }, placement(flags, queue, &waits, site))
        })
    };
    // SAFETY: the arguments are read as GCC passes them.
    unsafe { Reader::run(arguments, "GOACC_parallel_keyed", construct) }
}
export_variadic!("GOACC_2.0.1": "GOACC_parallel_keyed" => parallel_keyed);

macro_rules! data_movers {
    ($($version:literal: $symbol:literal => $name:ident, $construct:expr;)+) => {$(
        unsafe extern "C" fn $name(arguments: Arguments) {
            // SAFETY: the arguments are read as GCC passes them.
            unsafe { Reader::run(arguments, $symbol, |reader, site| move_data(reader, $construct, site)) }
        }
        export_variadic!($version: $symbol => $name);
    )+};
}

data_movers! {
    "GOACC_2.0.2": "GOACC_enter_data" => enter_data, |_| DataConstruct::Enter;
    "GOACC_2.0.2": "GOACC_exit_data" => exit_data, |_| DataConstruct::Exit;
    "GOACC_2.0": "GOACC_enter_exit_data" => enter_exit_data, DataConstruct::of_old_kinds;
    "GOACC_2.0": "GOACC_update" => update, |_| DataConstruct::Update;
}

#[inline]
unsafe fn move_data(reader: &mut Reader, construct: fn(&[u16]) -> DataConstruct, site: Site) -> Result<()> {
    let (flags, arrays, (queue, waits)) = (reader.int(), reader.arrays(), reader.queue_and_waits());
    let construct = construct(arrays.kinds);
    with_clauses(arrays, construct.context(), |clauses| {
        acc::move_data(construct, clauses, placement(flags, queue, &waits, site))
    })
}

unsafe extern "C" fn wait(arguments: Arguments) {
    let construct = |reader: &mut Reader, _| match reader.queue_and_waits() {
        (waiter, waits) if waits.is_empty() => queues::wait_all(waiter),
        (waiter, waits) => queues::wait_clause(&waits, waiter),
    };
    // SAFETY: the arguments are read as GCC passes them.
    unsafe { Reader::run(arguments, "GOACC_wait", construct) }
}
export_variadic!("GOACC_2.0": "GOACC_wait" => wait);

fallible_entry_points! { "GOACC_2.0":
    fn GOACC_data_start(site, flags: c_int, len: usize, addresses: *const usize, sizes: *const usize, kinds: *const u16) {
        let begin = |clauses: &mut _| acc::data_begin(clauses, placement(flags, Async::SYNC, &[], site));
        answer(addresses, with_clauses(arrays(len, addresses, sizes, kinds), ClauseContext::AccEnter, begin)?)
    }
    fn GOACC_data_end(site) {
        acc::data_end()?
    }
}

fallible_entry_points! { "GOACC_2.0.1":
    fn GOACC_declare(site, flags: c_int, len: usize, addresses: *const Pointer, sizes: *const usize, kinds: *const u16) {
        acc::declare(arrays(len, addresses.cast(), sizes, kinds), placement(flags, Async::SYNC, &[], site))?
    }
}

//! Entry points that only GCC 4.9 and 5 call. libgomp still exports them, so ferry does.

use std::ffi::c_int;

use device::{Geometry, images};
use map::HostAddr;
use offload::acc::{self, Async, Compute, Placement};
use offload::clauses::ClauseContext;
use offload::omp::numbers::ConstructDevice;
use offload::omp::{self, Order};
use offload::{DataConstruct, devices};

use super::acc_constructs::Reader;
use super::omp_constructs::{Words, move_data, target};
use super::{Pointer, arrays, host, with_clauses};
use crate::host::slice;
use sys::arch::Arguments;

/// They packed three bits of kind and five of alignment into a byte.
fn widen(kinds: &[u8]) -> Vec<u16> {
    kinds.iter().map(|&kind| u16::from(kind & 7) | u16::from(kind >> 3) << 8).collect()
}

fallible_entry_points! { "GOMP_4.0":
    fn GOMP_target(
        site, device: c_int, function: Pointer, _table: Pointer, len: usize, addresses: Words, sizes: Words,
        kinds: *const u8,
    ) {
        let (kinds, geometry) = (widen(slice(kinds, len)), Geometry::OpenMp { teams: Some(0), thread_limit: 0 });
        let arrays = arrays(len, addresses, sizes, kinds.as_ptr());
        target(ConstructDevice(device), host(function), arrays, geometry, Order::NOW, site)?
    }
    fn GOMP_target_data(site, device: c_int, _table: Pointer, len: usize, addresses: Words, sizes: Words, kinds: *const u8) {
        let kinds = widen(slice(kinds, len));
        let begin = |clauses: &mut _| omp::data_begin(ConstructDevice(device), clauses, site);
        with_clauses(arrays(len, addresses, sizes, kinds.as_ptr()), ClauseContext::OpenMp, begin)?;
    }
    fn GOMP_target_update(site, device: c_int, _table: Pointer, len: usize, addresses: Words, sizes: Words, kinds: *const u8) {
        let kinds = widen(slice(kinds, len));
        move_data(DataConstruct::Update, device, arrays(len, addresses, sizes, kinds.as_ptr()), Order::NOW, site)?
    }
}

fallible_entry_points! { "GOMP_4.0.1":
    fn GOMP_offload_register(site, table: Pointer, machine: c_int, data: Pointer) {
        images::register(0, host(table), machine, host(data))?;
        devices::image_registered()?
    }
    fn GOMP_offload_unregister(site, table: Pointer, machine: c_int, data: Pointer) {
        images::unregister(0, host(table), machine, host(data));
        devices::image_unregistered()?
    }
}

/// No runtime can load its images any more, so the region runs on the host.
unsafe extern "C" fn parallel(arguments: Arguments) {
    let construct = |reader: &mut Reader, site| {
        let (_device, function, arrays) = (reader.int(), HostAddr(reader.word()), reader.arrays());
        let placement = Placement { is_on_host: true, queue: Async::SYNC, waits: &[], site };
        with_clauses(arrays, ClauseContext::AccEnter, |clauses| {
            acc::compute(Compute { function, clauses, dimensions: [1; 3] }, placement)
        })
    };
    // SAFETY: the arguments are read as GCC passes them.
    unsafe { Reader::run(arguments, "GOACC_parallel", construct) }
}
export_variadic!("GOACC_2.0": "GOACC_parallel" => parallel);

// Code that runs on the host is one gang of one thread.
entry_points! { "GOACC_2.0":
    fn GOACC_get_num_threads(_gangs: c_int, _workers: c_int, _vector: c_int) -> c_int { 1 }
    fn GOACC_get_thread_num(_gangs: c_int, _workers: c_int, _vector: c_int) -> c_int { 0 }
}

//! Any bytes can stand for an object's file, its unwinding table and its start-up code.
#![no_main]

#[expect(dead_code, reason = "only the parsers are used")]
#[path = "../../crates/devices/twin/src/elf.rs"]
mod elf;

use map::HostAddr;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let all = HostAddr::of(bytes.as_ptr()).span(bytes.len());
    elf::Sections::parse(bytes, all.start.0);
    let header = |p_type| {
        let (p_offset, p_vaddr, p_paddr, p_filesz, p_align) = Default::default();
        let p_memsz = bytes.len() as u64;
        libc::Elf64_Phdr { p_type, p_flags: libc::PF_X, p_offset, p_vaddr, p_paddr, p_filesz, p_memsz, p_align }
    };
    let headers = [libc::PT_LOAD, libc::PT_GNU_EH_FRAME].map(header).into();
    let functions = sys::functions::Functions::of(&sys::loaded::Object { name: "".into(), bias: all.start.0, headers });
    for addr in bytes.iter().rev().take(4).map(|&offset| all.start.plus(offset.into())) {
        assert!(functions.holding(addr).is_none_or(|function| all.covers(function) && function.contains(addr)));
    }
    assert!(sys::arch::references::references(bytes, all.start.0).all(|it| all.contains(HostAddr(it.instruction))));
});

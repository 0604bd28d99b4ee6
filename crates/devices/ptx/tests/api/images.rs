//! Linking, and images that are saved, damaged or too large.

use std::ptr::null;

use crate::cuda::*;

#[track_caller]
fn assert_refused(units: &[&str], text: &str) {
    let (code, log) = link(units).unwrap_err();
    assert!(code == INVALID_PTX && log.contains(text), "{code}: {log}");
}

#[test]
fn an_unknown_instruction_is_refused_with_its_name_and_line_even_if_unused() {
    let _gpu = Gpu::new();
    for opcode in ["tex.1d.v4.s32.s32", "add.cc.u32", "add.f16", "mul.u32", "add.rn.u32", "div.f32", "ld.spare.u32"] {
        let operands = if opcode.starts_with("ld") { "%r, [0]" } else { "%r, %r, %r" };
        let unused = format!("{HEADER}.func unused {{\n.reg .u32 %r;\n{opcode} {operands};\n}}");
        assert_refused(&[&unused], &format!("line 6: unknown or unsupported instruction `{opcode}`"));
    }
}

#[test]
fn mistakes_in_names_are_refused() {
    let _gpu = Gpu::new();
    assert_refused(&[&unit("", "mov.u32 %r8, 1;")], "`%r8` is not declared");
    assert_refused(&[&unit("", "{ .reg .u32 %inner; } mov.u32 %inner, 1;")], "`%inner` is not declared");
    assert_refused(&[&unit("", "bra nowhere;")], "`nowhere` is not a label");
    assert_refused(&[&unit(".extern .func missing;", "call missing;")], "undefined reference to `missing`");
    assert_refused(&[&unit("", ""), &unit("", "")], "`k` is defined twice");
    assert_refused(&[&unit("", "").replace("sm_52", "sm_120")], "`sm_120` is not supported");
}

#[test]
fn strong_beats_weak_and_private_names_stay_private() {
    let _gpu = Gpu::new();
    let declarations =
        ".weak .global .u32 chosen = 1; .global .u32 own = 10; .weak .func absent; .extern .global .u64 pointer;";
    let body = "ld.u32 %r0, [chosen]; ld.u32 %r1, [own]; ld.u64 %d0, [pointer]; ld.u32 %r2, [%d0]; mov.u64 %d1, absent;
        st.v4.u32 [%out], {%r0, %r1, %r2, %d1};";
    // As GCC's mkoffload writes its tables: without line breaks.
    let other = ".version 6.3.target sm_35.file 1 \"<dummy>\".visible .global .u32 chosen = 2;.global .u32 own[2] = {20, 30};\
        .visible .global .u64 pointer = generic(own) + 4;";
    let out = allocate(16);
    ok(launch(function(load(&[&unit(declarations, body), other]), "k"), [1, 1], 0, [out, 0]));
    assert_eq!(read::<u32>(out, 4), [2, 10, 30, 0]);
}

#[test]
fn an_image_holds_no_state_of_the_context_that_linked_it() {
    let image = {
        let _gpu = Gpu::new();
        link(&[&unit(".visible .global .u32 count = 5;", "red.add.u32 [count], 1;")]).unwrap()
    };
    let _gpu = Gpu::new();
    for _ in 0..2 {
        let module = made(|module| cuModuleLoadData(module, image.as_ptr()));
        ok(launch(function(module, "k"), [1, 3], 0, [0, 0]));
        let count = made(|address| cuModuleGetGlobal_v2(address, &mut 0, module, c"count".as_ptr()));
        assert_eq!(read::<u32>(count, 1), [8]);
        assert_eq!(cuModuleGetFunction(&mut 0, module, c"count".as_ptr()), NOT_FOUND);
        ok(cuModuleUnload(module));
        assert_eq!(cuMemGetAddressRange_v2(&mut 0, &mut 0, count), NOT_FOUND);
    }
}

fn load_bytes(bytes: &[u8]) -> i32 {
    cuModuleLoadData(&mut 0, [bytes, b"\0"].concat().as_ptr())
}

#[test]
fn truncated_and_damaged_images_are_refused() {
    let _gpu = Gpu::new();
    let text = unit(".global .u32 table[2] = {1, 2};", "st.u32 [%mine], 1;");
    let image = link(&[&text]).unwrap();
    for length in 0..image.len() - 1 {
        assert!(matches!(load_bytes(&image[..length]), INVALID_IMAGE | INVALID_PTX), "cut to {length} bytes");
        let mut damaged = image.clone();
        damaged[length] ^= 1;
        assert!(matches!(load_bytes(&damaged), INVALID_IMAGE | INVALID_PTX), "damaged at {length}");
    }
    for length in text.find(".entry").unwrap()..text.len() {
        assert_eq!(load_bytes(&text.as_bytes()[..length]), INVALID_PTX, "cut to {length} bytes");
    }
    assert_eq!(load_bytes(b"\x7fELF"), INVALID_IMAGE);
}

#[test]
fn oversized_images_are_refused() {
    let _gpu = Gpu::new();
    let mut huge = vec![b' '; 256 << 20];
    huge[..HEADER.len()].copy_from_slice(HEADER.as_bytes());
    let link = made(|link| cuLinkCreate_v2(0, null(), std::ptr::null_mut(), link));
    assert_eq!([load_bytes(&huge), cuLinkAddData_v2(link, 1, huge.as_ptr(), huge.len(), null())], [INVALID_IMAGE; 2]);
    assert_refused(&[&unit(".global .u64 a[0x4000000000000000];", "")], "larger than the device's memory");
    assert_refused(&[&unit(".shared .u8 a[100000000];", "")], "bytes of shared variables");
    assert_refused(&[&unit("", ".local .u8 a[1000000];")], "bytes of local memory");
    assert_refused(&[&unit("", ".reg .u32 %many<4000000000>;")], "registers");
    assert_refused(&[&unit(".global .u8 a[1] = {1, 2};", "")], "cannot hold its initial value");
}

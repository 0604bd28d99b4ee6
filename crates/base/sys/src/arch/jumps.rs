//! Writes jumps and traps.

/// Raises [`TRAP_FAULT`].
pub const TRAP: u8 = 0xcc;
pub const TRAP_FAULT: (i32, i32) = (libc::SIGTRAP, libc::SI_KERNEL);
/// Stands in for a jump where there is room for only one byte. It raises [`SLOW_JUMP_FAULT`].
pub const SLOW_JUMP: u8 = 0xf4;
/// The signal and its `si_code`.
pub const SLOW_JUMP_FAULT: (i32, i32) = (libc::SIGSEGV, libc::SI_KERNEL);
pub const NEAR_JUMP_BYTES: usize = 5;
pub const FAR_JUMP_BYTES: usize = 16;

/// A jump at `from`, if `to` is within its reach.
pub fn near_jump(from: usize, to: usize) -> Option<[u8; NEAR_JUMP_BYTES]> {
    let [a, b, c, d] = i32::try_from(to.wrapping_sub(from + NEAR_JUMP_BYTES) as isize).ok()?.to_le_bytes();
    Some([0xe9, a, b, c, d])
}

/// A jump through the word that follows it, which spoils no register.
pub fn far_jump(to: u64) -> [u8; FAR_JUMP_BYTES] {
    let mut code = [0xff, 0x25, 2, 0, 0, 0, TRAP, TRAP, 0, 0, 0, 0, 0, 0, 0, 0];
    code[8..].copy_from_slice(&to.to_le_bytes());
    code
}

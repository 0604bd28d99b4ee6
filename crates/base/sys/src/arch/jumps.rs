//! Writes jumps and traps, and finds the addresses that machine code mentions.

/// Raises SIGTRAP.
pub const TRAP: u8 = 0xcc;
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

pub enum Reference {
    /// A call or a jump.
    Branch(usize),
    Relative(usize),
    /// Only code that is not position independent has an address as a plain number.
    Absolute(usize),
}

/// What each four bytes of `code`, which lies at `start`, would refer to if they were an instruction's operand.
pub fn possible_references(code: &[u8], start: usize) -> impl Iterator<Item = Reference> {
    code.array_windows().enumerate().map(move |(offset, &[before, a, b, c, d])| {
        let field = i32::from_le_bytes([a, b, c, d]) as usize;
        let relative = (start + offset + 5).wrapping_add(field);
        match before {
            CALL | JUMP => Reference::Branch(relative),
            _ if before & 0xc7 == RELATIVE_OPERAND => {
                Reference::Relative(relative.wrapping_add(immediate_bytes(&code[..offset])))
            }
            _ => Reference::Absolute(field),
        }
    })
}

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
/// The operand byte that means "at this distance from the end of the instruction".
const RELATIVE_OPERAND: u8 = 0x05;

/// How many bytes of a constant follow the distance, going by the instruction's first bytes.
fn immediate_bytes(head: &[u8]) -> usize {
    match head {
        [.., 0x66, 0xc7 | 0x81] => 2,
        [.., 0xc7 | 0x81] => 4,
        [.., 0xc6 | 0x80 | 0x83] => 1,
        _ => 0,
    }
}

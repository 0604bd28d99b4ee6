//! One instruction's use of memory.

/// An access of no length stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    pub addr: u64,
    pub len: u64,
    /// Certainly reads all of the bytes.
    pub reads: bool,
    /// May write some of them.
    pub writes: bool,
    /// The program means all of the bytes. An aligned vector load may take in more than it needs, and a mask fewer.
    pub is_exact: bool,
    pub is_atomic: bool,
}

impl Access {
    /// For passing to another process.
    pub fn to_bytes(self) -> [u8; 16] {
        let flags = u128::from(self.is_atomic) << 124
            | u128::from(self.is_exact) << 125
            | u128::from(self.reads) << 126
            | u128::from(self.writes) << 127;
        (u128::from(self.addr) | u128::from(self.len.min(u64::MAX >> 4)) << 64 | flags).to_ne_bytes()
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let word = u128::from_ne_bytes(bytes);
        Self {
            addr: word as u64,
            len: (word >> 64) as u64 & u64::MAX >> 4,
            is_atomic: word >> 124 & 1 != 0,
            is_exact: word >> 125 & 1 != 0,
            reads: word >> 126 & 1 != 0,
            writes: word >> 127 != 0,
        }
    }
}

/// No instruction has more than two, a gather aside.
pub type Accesses = [Access; 2];

//! A piece of a function, compiled for one kind of path, and how registers get into it and out again.

use memmap2::Mmap;

use super::ledger::work_to_move;
use super::plan::Key;
use super::shape::Shape;
use super::workspace::{Resolver, Site, Workspace};
use crate::code::{Operand, Reg};
use crate::exec::{Lanes, Registers, members};
use crate::limits::WARP_SIZE;
use crate::syntax::Type;

/// Compiled code returns its exit's address, plus this if the exit is a `ret` with a uniform result.
pub const HAS_RETURNED: usize = 1;
/// The word of a frame that keeps what a call returned, if the callee did not get to its end. It is `ZERO`'s.
pub const CALLEE_EXIT: usize = 0;

/// Where a register's value is in the frame: an affine one's first lane in one word, any other in an array.
#[derive(Clone, Copy)]
pub struct Binding {
    pub reg: Reg,
    pub shape: Shape,
    pub word: usize,
}

pub struct Input {
    pub binding: Binding,
    pub ty: Type,
    /// The code would be the same for a narrower shape.
    pub takes_any_shape: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Reason {
    /// The turn is over, or the path has left the version's blocks.
    Paused,
    /// The interpreter must run the next operation.
    Interpret,
    /// The race detector must read its log first.
    LogIsFull,
    /// A value was not affine after all.
    GuardFailed,
    /// The operation is a call whose callee has taken an exit of its own.
    InCall,
}

/// A way out of compiled code, which tells how to bring the interpreter's registers up to date.
pub struct Exit {
    /// The function's number in its module.
    pub item: usize,
    pub pc: u32,
    pub reason: Reason,
    pub outputs: Vec<Binding>,
    /// The work on one way here without loops, less that of restoring the outputs.
    pub gain: i32,
}

/// What compiled code points to.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "the code holds each one's address")]
pub struct Tables {
    pub exits: Vec<Box<Exit>>,
    pub sites: Vec<Box<Site>>,
}

pub struct Version {
    pub key: Key,
    /// Its function's epoch when it was compiled.
    pub epoch: u32,
    pub inputs: Vec<Input>,
    /// `None` if the interpreter is to run this piece.
    pub code: Option<(Mmap, Tables)>,
}

/// The active lanes' values of a register that is not stored as uniform.
fn packed<'a>(lanes: &'a Lanes, active: u32, room: &'a mut Lanes) -> &'a [u64] {
    let (first, count) = (active.trailing_zeros() as usize, active.count_ones() as usize);
    if (active >> first).trailing_ones() as usize == count {
        return &lanes[first..first + count];
    }
    members(active).zip(&mut *room).for_each(|(lane, value)| *value = lanes[lane]);
    &room[..count]
}

pub fn shape_in(registers: &Registers, reg: Reg, ty: Type) -> Shape {
    match registers.lanes(reg) {
        Some(lanes) => Shape::of(packed(lanes, registers.active, &mut [0; WARP_SIZE]), ty),
        None => super::shape::UNIFORM,
    }
}

impl Version {
    pub fn work_to_enter(&self) -> i32 {
        self.inputs.iter().map(|input| work_to_move(input.binding.shape, self.key)).sum()
    }

    pub fn fits(&self, registers: &Registers) -> bool {
        let fits = |&Input { binding, ty, takes_any_shape }: &Input| {
            takes_any_shape || shape_in(registers, binding.reg, ty) == binding.shape
        };
        self.inputs.iter().all(fits)
    }

    /// Runs the code, which may nest `depth` calls, and returns the first frame's exit. The registers stay as they
    /// were until [`Exit::restore`].
    ///
    /// # Safety
    /// The version has code, its key is the path's, the registers fit it, and the workspace's state describes the warp.
    /// The spans in the workspace's cache, and those from `resolve`, stay alive until it returns.
    pub unsafe fn run(
        &self,
        registers: &Registers,
        workspace: &mut Workspace,
        depth: usize,
        resolve: Resolver,
    ) -> &Exit {
        let frame = workspace.frame(0);
        for &Input { binding: Binding { reg, shape, word }, .. } in &self.inputs {
            match (shape, registers.lanes(reg)) {
                (Shape::Affine(_), _) => frame[word] = registers.first(Operand::of(reg)),
                (_, None) => frame[word..][..WARP_SIZE].fill(registers.first(Operand::of(reg))),
                (_, Some(lanes)) => {
                    let room = &mut [0; WARP_SIZE];
                    let values = packed(lanes, registers.active, room);
                    frame[word..][..values.len()].copy_from_slice(values);
                }
            }
        }
        let (code, _) = self.code.as_ref().expect("the caller has checked");
        // SAFETY: the caller's promise. The exit belongs to this version.
        unsafe { Exit::at(workspace.run(code.as_ptr(), depth, resolve)) }
    }
}

impl Exit {
    /// # Safety
    /// Compiled code has returned `word`, and its module outlives `'a`.
    unsafe fn at<'a>(word: usize) -> &'a Exit {
        // SAFETY: a module keeps all its versions.
        unsafe { &*((word & !HAS_RETURNED) as *const Exit) }
    }

    /// The exit that this one's callee took.
    ///
    /// # Safety
    /// Compiled code has just left `frame` by this exit.
    pub unsafe fn of_callee(&self, frame: &[u64]) -> Option<&Exit> {
        // SAFETY: such an exit stores the word, and the callee is of the same module.
        (self.reason == Reason::InCall).then(|| unsafe { Exit::at(frame[CALLEE_EXIT] as usize) })
    }

    /// Gives the active lanes the values that compiled code has left in the frame.
    pub fn restore(&self, frame: &[u64], registers: &mut Registers) {
        let active = registers.active;
        for &Binding { reg, shape, word } in &self.outputs {
            let (affine, mut spread): (Lanes, Lanes);
            let mut values = match shape {
                Shape::Affine(0) => {
                    registers.set(reg, frame[word]);
                    continue;
                }
                Shape::Affine(stride) => {
                    affine =
                        std::array::from_fn(|lane| frame[word].wrapping_add_signed(i64::from(stride) * lane as i64));
                    &affine
                }
                Shape::Varying => frame[word..].first_chunk().expect("an array lies inside its frame"),
            };
            if active & active.wrapping_add(1) != 0 {
                spread = [0; WARP_SIZE];
                members(active).zip(values).for_each(|(lane, &value)| spread[lane] = value);
                values = &spread;
            }
            registers.set_alike(reg, values);
        }
    }
}

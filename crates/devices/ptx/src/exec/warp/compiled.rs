//! Runs a warp's top path in compiled code, and takes the registers and calls back from it.

use super::Warp;
use crate::code::{FIRST_PARAMETER, Operand};
use crate::exec::access::View;
use crate::exec::registers::{Registers, Scratch};
use crate::exec::step::Budget;
use crate::exec::{Step, members};
use crate::jit::ledger::{FRAME_WORK, FUEL_WORK, REFILL_WORK};
use crate::jit::{Key, Layout, MAX_CALLEE_REGISTERS, MAX_DEPTH, Reason, Workspace};
use crate::limits::REGISTERS_PER_WARP;

/// How much of compiled code's fuel takes as long as one taken branch in the interpreter.
const FUEL_PER_BRANCH: i64 = 16;

impl Warp<'_> {
    /// Whether the path has moved on, and needs nothing of the interpreter yet.
    pub(super) fn run_compiled(&mut self, view: &mut View, scratch: &mut Scratch, budget: &mut Budget) -> Step<bool> {
        if !scratch.ledger.admits(self.frame().callee.item, self.top().pc) {
            return Ok(false);
        }
        let mut reason = self.run_version(false, view, scratch, budget)?;
        if reason == Reason::GuardFailed {
            reason = self.run_version(true, view, scratch, budget)?;
        }
        if reason == Reason::LogIsFull {
            view.read_log(scratch);
        }
        Ok(reason == Reason::Paused)
    }

    fn run_version(
        &mut self,
        is_fallback: bool,
        view: &mut View,
        scratch: &mut Scratch,
        budget: &mut Budget,
    ) -> Step<Reason> {
        let (function, path) = (self.frame().callee.for_jit(), *self.top());
        let layout = Layout::of(path.lanes, self.identity.is_one_row);
        let registers = registers!(self, scratch);
        let key = Key { pc: path.pc, join: path.join, is_whole: registers.whole, layout, is_fallback };
        let Some(version) = function.version(key, &registers) else { return Ok(Reason::Interpret) };
        if version.code.is_none() {
            scratch.ledger.record(function.item, key.pc, -FRAME_WORK);
            return Ok(Reason::Interpret);
        }
        let Some(mut workspace) = scratch.workspace.take().or_else(Workspace::take) else {
            return Ok(Reason::Interpret);
        };

        if let Some(addresses) = view.take_outdated() {
            workspace.forget(addresses);
        }
        let (fuel, depth) = (i64::from(budget.left) * FUEL_PER_BRANCH, self.depth_for_compiled_calls());
        self.describe(&mut workspace, path.lanes, layout, fuel);
        let mut gain = -version.work_to_enter();
        let resolve = &mut |address, reads, writes| {
            gain -= REFILL_WORK;
            view.span_for_compiled_code(address, reads, writes)
        };
        // SAFETY: the version was found for this path and these registers. The view holds every span that it has
        // given and not reported as outdated, and lets go of none while it gives more.
        let mut exit = unsafe { version.run(&registers!(self, scratch), &mut workspace, depth, resolve) };
        let spent = fuel - workspace.state().fuel;
        // Entering takes about as long as a branch, and a turn must end even if nothing else counts.
        budget.left -= 1 + (spent / FUEL_PER_BRANCH) as i32;

        for depth in 0.. {
            (self.top().pc, gain) = (exit.pc, gain + exit.gain);
            exit.restore(workspace.frame(depth), &mut registers!(self, scratch));
            // SAFETY: this is the frame that the exit has left.
            let Some(inner) = (unsafe { exit.of_callee(workspace.frame(depth)) }) else { break };
            let callee = self.frame().callee.module.callee(inner.item).expect("it has just run");
            let arguments = &workspace.frame(depth + 1)[FIRST_PARAMETER as usize..][..callee.code.parameters as usize];
            self.enter(callee, path.lanes, &arguments.iter().copied().map(Operand::constant).collect::<Vec<_>>())?;
            exit = inner;
        }
        scratch.ledger.record(function.item, key.pc, gain + spent as i32 * FUEL_WORK);
        scratch.workspace = Some(workspace);
        Ok(exit.reason)
    }

    /// Compiled code keeps no account of the stack, so it may nest only calls that could not overflow it even if all
    /// were recursive. The first call after a barrier is the interpreter's too, which ends the turn there.
    fn depth_for_compiled_calls(&self) -> usize {
        let frame = self.frame();
        let slots = frame.first_slot + frame.callee.code.registers as usize + MAX_DEPTH * MAX_CALLEE_REGISTERS as usize;
        if self.is_fresh_from_barrier || slots > REGISTERS_PER_WARP { 0 } else { self.local.calls_that_fit() }
    }

    fn describe(&mut self, workspace: &mut Workspace, active: u32, layout: Layout, fuel: i64) {
        let state = workspace.state();
        (state.fuel, state.active, state.lane_count) = (fuel, active.into(), active.count_ones().into());
        (state.local_rows, state.local_top) = (self.local.rows_address(), self.local.top);
        (state.block_size, state.grid_size) = (self.launch.block.map(u64::from), self.launch.grid.map(u64::from));
        (state.block, state.warp) = (self.identity.block, self.identity.warp.into());
        (state.stack_floor, state.simd_flag) = (self.identity.stack_floor, self.identity.simd_flag.address());
        let count = if layout.is_contiguous && layout.is_one_row { 1 } else { usize::MAX };
        for (index, lane) in members(active).enumerate().take(count) {
            state.lane[index] = lane as u64;
            for (values, slot) in state.thread.iter_mut().zip(&self.identity.thread) {
                values[index] = slot.lane(lane);
            }
        }
    }
}

//! Cranelift's code generator for this processor, and executable memory.

use std::sync::LazyLock;

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{AbiParam, Function, InstBuilder, Signature};
use cranelift_codegen::isa::{CallConv, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use memmap2::{Mmap, MmapMut};

use super::workspace;

pub struct Backend {
    pub isa: OwnedTargetIsa,
    /// Calls [`workspace::refill`] and keeps all registers, so that a check costs the code around it no spills.
    pub refill: Mmap,
}

/// Of a function that takes and gives words.
pub fn signature(convention: CallConv, parameters: usize, results: usize) -> Signature {
    let words = |count| vec![AbiParam::new(I64); count];
    Signature { params: words(parameters), returns: words(results), call_conv: convention }
}

impl Backend {
    /// `None` where the system forbids executable memory.
    pub fn get() -> Option<&'static Backend> {
        static BACKEND: LazyLock<Option<Backend>> = LazyLock::new(Backend::new);
        BACKEND.as_ref()
    }

    fn new() -> Option<Backend> {
        let mut flags = settings::builder();
        let verifies = if cfg!(debug_assertions) { "true" } else { "false" };
        for (name, value) in [
            ("opt_level", "speed"),
            ("enable_verifier", verifies),
            ("unwind_info", "false"),
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
        ] {
            flags.set(name, value).expect("Cranelift has this setting");
        }
        let isa = cranelift_native::builder().ok()?.finish(settings::Flags::new(flags)).ok()?;

        let mut function = Function::with_name_signature(Default::default(), signature(CallConv::PreserveAll, 1, 0));
        let mut context = FunctionBuilderContext::new();
        let mut builder = FunctionBuilder::new(&mut function, &mut context);
        let block = builder.create_block();
        builder.append_block_params_for_function_params(block);
        builder.switch_to_block(block);
        let arguments = builder.block_params(block).to_vec();
        let plain = builder.import_signature(signature(isa.default_call_conv(), 1, 0));
        let callee = builder.ins().iconst(I64, workspace::refill as *const () as i64);
        builder.ins().call_indirect(plain, callee, &arguments);
        builder.ins().return_(&[]);
        builder.seal_all_blocks();
        builder.finalize(isa.frontend_config());
        Some(Backend { refill: compile(&*isa, function)?, isa })
    }
}

/// The function has every address that it needs as a constant, so its code needs no linking.
pub fn compile(isa: &dyn TargetIsa, function: Function) -> Option<Mmap> {
    // A kernel may run on one of the program's threads, whose stack can be too small for Cranelift.
    let mut memory = None;
    let work = || memory = compile_here(isa, function);
    crate::threads::scope(|scope| scope.try_spawn(c"ptx-compiler", sys::thread::USUAL_STACK, work));
    memory
}

fn compile_here(isa: &dyn TargetIsa, function: Function) -> Option<Mmap> {
    let mut context = Context::for_function(function);
    let compiled = context.compile(isa, &mut ControlPlane::default()).map_err(|error| error.inner);
    debug_assert!(compiled.as_ref().is_ok_and(|code| code.buffer.relocs().is_empty()), "{:?}", compiled.err());
    let bytes = compiled.ok().filter(|code| code.buffer.relocs().is_empty())?.code_buffer();
    let mut memory = MmapMut::map_anon(bytes.len()).ok()?;
    memory.copy_from_slice(bytes);
    memory.make_exec().ok()
}

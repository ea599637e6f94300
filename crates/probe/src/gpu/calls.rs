//! One call of the driver by the program, on its way through.

use core::ffi::CStr;

use rankscope_record::gpu::step;

use super::driver::{self, Words};
use super::functions::{Action, COUNT, FUNCTIONS, Function};
use super::{contexts, dumps, exit, journal, launches, lookup, memory, variables};
use crate::process::KeepErrno;

pub struct Call {
    pub function: &'static Function,
    pub words: Words,
    target: usize,
    /// What the program is to find in `errno`.
    errno: KeepErrno,
}

impl Call {
    pub fn run(&mut self) -> u32 {
        drop(KeepErrno(self.errno.0));
        // SAFETY: the target is the function that the program meant, and gets the program's arguments.
        let status = unsafe { driver::invoke(self.target, &self.words) };
        self.errno.0 = KeepErrno::new().0;
        status
    }

    /// The word that the argument at `position` points to, after a call that has written it.
    pub fn result(&self, position: usize) -> u64 {
        let place = self.words[position] as *const u64;
        // SAFETY: callers name a pointer that the driver has just written through, unless it is null.
        if place.is_null() { 0 } else { unsafe { place.read_unaligned() } }
    }

    /// The string at `position`, after a call that has read it.
    pub fn text(&self, position: usize) -> &CStr {
        // SAFETY: the driver has accepted it as a C string.
        unsafe { CStr::from_ptr(self.words[position] as *const _) }
    }

    /// A stream's handle as it would be given to any of the driver's plain functions.
    pub fn stream(&self, handle: usize) -> usize {
        const PER_THREAD: usize = 2;
        if handle == 0 && self.function.is_per_thread() { PER_THREAD } else { handle }
    }

    fn then(&mut self, on_success: impl FnOnce(&Self)) -> u32 {
        let status = self.run();
        if status == 0 {
            on_success(self);
        }
        status
    }
}

fn look_up(call: &Call) {
    let [_, place, version, flags, ..] = call.words;
    if call.result(1) != 0 {
        let entry = lookup::by_version(call.text(0), version as u32, flags, call.result(1) as usize);
        // SAFETY: the driver has just written there.
        unsafe { (place as *mut usize).write_unaligned(entry) };
    }
}

fn wait(call: &mut Call, for_all: bool) -> u32 {
    let before =
        (for_all && contexts::is_single()).then(|| journal::with(|journal| journal.head.steps)).flatten();
    let status = call.run();
    if let Some(before) = before.filter(|_| status == 0) {
        journal::with(|journal| journal.head.waited_through = before);
    }
    exit::note_activity();
    status
}

fn follow(call: &mut Call) -> u32 {
    match call.function.action {
        Action::Start => call.then(|_| dumps::after_start()),
        Action::LookUp => call.run(),
        Action::Launch { has_extra } => launches::plain(call, has_extra),
        Action::LaunchConfigured => launches::configured(call),
        Action::LaunchGraph => launches::graph(call),
        Action::AddKernelNode { has_kernel } => call.then(|call| launches::node(call, has_kernel)),
        Action::Allocate(kind) => memory::allocate(call, kind),
        Action::AllocateRows => memory::allocate_rows(call),
        Action::Adopt(kind) => memory::adopt(call, kind),
        Action::Reserve { size } => memory::reserve(call, size),
        Action::Free => memory::free(call, None),
        Action::Unmap => memory::free(call, Some(call.words[1] as u64)),
        Action::Copy { kind, source, size } => {
            memory::transfer(call, kind, call.words[source], call.words[size])
        }
        Action::CopyShape { size, dimensions } => memory::copy_shape(call, size, dimensions),
        Action::Fill { width } => memory::transfer(call, step::FILL, 0, call.words[2].saturating_mul(width)),
        Action::Wait { for_all } => wait(call, for_all),
        Action::Load { is_file } => {
            call.then(|call| dumps::note_code(if is_file { 0 } else { call.words[1] }))
        }
        Action::Unload => call.then(|_| launches::forget_descriptions()),
        Action::FindBlock => call.then(memory::hide_padding),
        Action::NameKernel => call.then(|call| launches::name(call.result(0), call.text(2).to_bytes())),
        Action::AliasKernel => call.then(|call| launches::alias(call.result(0), call.words[1] as u64)),
        Action::FindVariable => call.then(|call| variables::note(call.result(0), call.result(1))),
        Action::SetLimit => call.then(|call| dumps::note_limit(call.words[0] as u32, call.words[1] as u64)),
        Action::DestroyContext => contexts::destroy(call),
        Action::EndPrimaryContext { is_certain } => contexts::end_primary(call, is_certain),
    }
}

/// `frame` has six arguments, the return address, and whatever follows that on the stack.
pub unsafe extern "C" fn receive(entry: usize, frame: *const [usize; 12]) -> u32 {
    let Some((target, is_driver)) = lookup::target(entry) else { return driver::NOT_INITIALIZED };
    // SAFETY: our entry laid the frame out. Even the outermost caller has five words of stack above it.
    let [a, b, c, d, e, f, _, g, h, i, j, k] = unsafe { frame.read_volatile() };
    let function = &FUNCTIONS[entry % COUNT];
    let mut call =
        Call { function, words: [a, b, c, d, e, f, g, h, i, j, k], target, errno: KeepErrno::new() };
    if function.action == Action::LookUp {
        return call.then(look_up);
    }
    if !is_driver || !journal::is_open(function.action == Action::Start) {
        return call.run();
    }
    let status = follow(&mut call);
    journal::note_status(status);
    status
}

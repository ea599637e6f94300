//! The variables through which a driver is told about dumps. Only older drivers need them.

use core::ffi::c_char;
use core::sync::atomic::{AtomicPtr, Ordering::Release};

use crate::process;

pub const ON_FAULT: &[u8] = b"CUDA_ENABLE_COREDUMP_ON_EXCEPTION";
pub const ON_DEMAND: &[u8] = b"CUDA_ENABLE_USER_TRIGGERED_COREDUMP";
pub const FILE: &[u8] = b"CUDA_COREDUMP_FILE";
pub const PIPE: &[u8] = b"CUDA_COREDUMP_PIPE";
pub const FLAGS: &[u8] = b"CUDA_COREDUMP_GENERATION_FLAGS";
pub const LIGHTWEIGHT: &[u8] = b"CUDA_ENABLE_LIGHTWEIGHT_COREDUMP";
const VARIABLES: [&[u8]; 6] = [ON_FAULT, ON_DEMAND, FILE, PIPE, FLAGS, LIGHTWEIGHT];
/// Has a digit for each of those that we have set, so that a child does not take them for the user's.
const OUR_VARIABLES: &[u8] = b"RANKSCOPE_GPU_VARIABLES";

fn is_inherited(name: &[u8]) -> bool {
    let digits = process::own_variable(OUR_VARIABLES).unwrap_or_default();
    name == OUR_VARIABLES
        || VARIABLES.iter().zip(b'0'..).any(|(it, digit)| *it == name && digits.contains(&digit))
}

/// The value that the job was given, as opposed to one that our parent has set.
pub fn users(name: &[u8]) -> Option<&'static [u8]> {
    process::own_variable(name).filter(|_| !is_inherited(name))
}

/// Gives [`VARIABLES`] these values, and removes those of our parent's.
/// It replaces the environment by a copy: `setenv` would free the old one under another thread's `getenv`.
pub fn set(values: [Option<&[u8]>; 6]) -> Option<()> {
    const TEXT_BYTES: usize = 4096;
    if values == [None; 6] && process::own_variable(OUR_VARIABLES).is_none() {
        return Some(());
    }
    let (mut digits, mut count) = ([0; 6], 0);
    for (_, digit) in values.iter().zip(b'0'..).filter(|(value, _)| value.is_some()) {
        digits[count] = digit;
        count += 1;
    }
    let added = VARIABLES.into_iter().zip(values).chain([(OUR_VARIABLES, Some(&digits[..count]))]);
    // SAFETY: the mapping is new, zeroed and never unmapped, and is split into pointers and text. Like
    // `getenv`, we rely on no concurrent `setenv`.
    unsafe {
        let entries = || process::entries(process::environ);
        let room = entries().count() + VARIABLES.len() + 2;
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let memory = libc::mmap(core::ptr::null_mut(), 8 * room + TEXT_BYTES, access, kind, -1, 0);
        let memory = (memory != libc::MAP_FAILED).then_some(memory.cast::<*const c_char>())?;
        let mut text = core::slice::from_raw_parts_mut(memory.add(room).cast::<u8>(), TEXT_BYTES);
        let kept = entries()
            .filter(|it| !it.to_bytes().split(|&byte| byte == b'=').next().is_some_and(is_inherited));
        let added = added.filter_map(|(name, value)| crate::exec::join(&mut text, &[name, b"=", value?]));
        for (index, entry) in kept.map(|it| it.as_ptr()).chain(added).take(room - 1).enumerate() {
            memory.add(index).write(entry);
        }
        AtomicPtr::from_ptr((&raw const process::environ).cast_mut().cast()).store(memory, Release);
    }
    Some(())
}

//! Keeps the end of standard error and output, where runtimes and programs explain why they give up.
//! A wrapper may send it to `/dev/null`, and a launcher mixes it with that of all other ranks.

mod formatted;

use core::ffi::{CStr, c_char, c_int};
use core::slice;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::{FILE, STDERR_FILENO, STDOUT_FILENO, iovec};
use rankscope_record::layout::{Tail, WORDS};

use crate::{ending, mpi, next, process};

const TRACEBACK: &[u8] = b"Traceback (most recent call last)";

unsafe extern "C" {
    static stderr: *mut FILE;
    static stdout: *mut FILE;
}

fn tail_of(descriptor: c_int) -> Option<*mut Tail> {
    // SAFETY: the record is mapped.
    unsafe {
        match descriptor {
            STDERR_FILENO => Some(&raw mut (*process::record()?).head.errors),
            STDOUT_FILENO => Some(&raw mut (*process::record()?).head.output),
            _ => None,
        }
    }
}

fn tail_of_stream(stream: *mut FILE) -> Option<*mut Tail> {
    // SAFETY: the C library sets both before any code runs.
    let standard = unsafe { [(stderr, STDERR_FILENO), (stdout, STDOUT_FILENO)] };
    tail_of(standard.into_iter().find(|it| it.0 == stream)?.1)
}

/// Call it only after the bytes have been written, which proves that they are readable.
unsafe fn keep(tail: *mut Tail, bytes: *const u8, length: usize) {
    if length == 0 {
        return;
    }
    // SAFETY: the record is mapped, and both parts end within the ring.
    unsafe {
        let bytes = &slice::from_raw_parts(bytes, length)[length.saturating_sub(WORDS)..];
        let written = AtomicU64::from_ptr(&raw mut (*tail).written).fetch_add(bytes.len() as u64, Relaxed);
        let (ring, start) = ((&raw mut (*tail).ring).cast::<u8>(), written as usize % WORDS);
        let (first, rest) = bytes.split_at(bytes.len().min(WORDS - start));
        ring.add(start).copy_from(first.as_ptr(), first.len());
        ring.copy_from(rest.as_ptr(), rest.len());
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn write(descriptor: c_int, bytes: *const u8, length: usize) -> isize {
    // SAFETY: passed on unchanged. Only MPI's client writes to `PMI_FD`, from valid buffers.
    unsafe {
        if descriptor >= 0
            && length > 0
            && process::settings().is_some_and(|it| it.pmi_descriptor == descriptor)
        {
            mpi::notice_pmi_command(slice::from_raw_parts(bytes, length.min(128)));
        }
        let written = next::write(descriptor, bytes, length);
        if let Some(tail) = tail_of(descriptor) {
            keep(tail, bytes, written.max(0) as usize);
        }
        if descriptor == STDERR_FILENO
            && written >= TRACEBACK.len() as isize
            && slice::from_raw_parts(bytes, TRACEBACK.len()) == TRACEBACK
        {
            ending::traceback();
        }
        written
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn writev(descriptor: c_int, parts: *const iovec, count: c_int) -> isize {
    // SAFETY: passed on unchanged; only as much is kept as was written.
    unsafe {
        let written = next::writev(descriptor, parts, count);
        if let Some(tail) = tail_of(descriptor).filter(|_| written > 0) {
            let mut left = written as usize;
            for part in slice::from_raw_parts(parts, count as usize) {
                let length = part.iov_len.min(left);
                keep(tail, part.iov_base.cast(), length);
                left -= length;
            }
        }
        written
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fputs(text: *const c_char, stream: *mut FILE) -> c_int {
    // SAFETY: passed on unchanged; `text` is a C string.
    unsafe {
        let result = next::fputs(text, stream);
        if let Some(tail) = tail_of_stream(stream) {
            keep(tail, text.cast(), CStr::from_ptr(text).count_bytes());
        }
        result
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fwrite(bytes: *const u8, size: usize, count: usize, stream: *mut FILE) -> usize {
    // SAFETY: passed on unchanged; only as much is kept as was written.
    unsafe {
        let written = next::fwrite(bytes, size, count, stream);
        if let Some(tail) = tail_of_stream(stream) {
            keep(tail, bytes, written * size);
        }
        written
    }
}

/// Compilers turn the `fputs` of a lone newline into this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fputc(letter: c_int, stream: *mut FILE) -> c_int {
    // SAFETY: passed on unchanged.
    unsafe {
        if let Some(tail) = tail_of_stream(stream) {
            keep(tail, &(letter as u8), 1);
        }
        next::fputc(letter, stream)
    }
}

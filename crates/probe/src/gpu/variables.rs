//! Keeps what the host copies to `__constant__` and `__device__` variables, which a small dump lacks.

use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::*};

use rankscope_record::gpu::{COPIED_BYTES, COPIES, Journal, Step, VariableCopy, step};

use super::journal;
use crate::process;

/// All of constant memory.
const LARGEST_COPY: u64 = 64 * 1024;

/// The start and the end of each variable whose address the program has asked for.
static KNOWN: [[AtomicU64; 2]; COPIES] = [const { [AtomicU64::new(0), AtomicU64::new(0)] }; COPIES];
static COUNT: AtomicUsize = AtomicUsize::new(0);

fn is_in_variable(address: u64) -> bool {
    KNOWN
        .iter()
        .take(COUNT.load(Acquire))
        .any(|[start, end]| (start.load(Relaxed)..end.load(Relaxed)).contains(&address))
}

pub fn note(address: u64, size: u64) {
    if address != 0
        && !is_in_variable(address)
        && let Some([start, end]) = KNOWN.get(COUNT.fetch_add(1, AcqRel))
    {
        start.store(address, Relaxed);
        end.store(address.saturating_add(size.max(1)), Relaxed);
    }
}

/// The source may be the device's, which a load of ours would fault on.
fn read_host(address: u64, bytes: &mut [u8]) -> bool {
    let to = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let from = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
    // SAFETY: `to` spans exactly `bytes`, and the kernel checks `from`.
    unsafe { libc::process_vm_readv(process::pid(), &to, 1, &from, 1, 0) == bytes.len() as isize }
}

fn keep(journal: &mut Journal, step: &Step) -> Option<()> {
    let size = u32::try_from(step.bytes).ok()?;
    let room = |size: u32| if u64::from(size) <= LARGEST_COPY { size as usize } else { 0 };
    let kept = journal.copies.get(..journal.head.copy_count as usize)?;
    let (index, offset) = match kept.iter().position(|it| (it.address, it.size) == (step.address, size)) {
        Some(index) => (index, kept[index].offset as usize),
        None => (kept.len(), kept.last().map_or(0, |last| last.offset as usize + room(last.size))),
    };
    if index >= COPIES || offset + room(size) > COPIED_BYTES {
        return None;
    }
    let bytes = &mut journal.copied[offset..offset + room(size)];
    let is_known = !bytes.is_empty()
        && matches!(step.kind, step::TO_DEVICE | step::COPY)
        && read_host(step.source, bytes);
    journal.copies[index] = VariableCopy {
        address: step.address,
        step: step.number,
        size,
        offset: offset as u32,
        is_known: is_known.into(),
    };
    journal.head.copy_count = journal.head.copy_count.max(index as u32 + 1);
    Some(())
}

pub fn note_write(step: &Step) {
    if step.bytes != 0 && is_in_variable(step.address) {
        journal::with(|journal| journal.head.lost_copies |= u32::from(keep(journal, step).is_none()));
    }
}

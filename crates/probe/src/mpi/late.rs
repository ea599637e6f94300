//! Stands in for the functions of MPI 4.0, which only some libraries have.
//!
//! Were they exported, a program that looks for one would find it under any library, and fail on
//! calling it. So once the library is known, we change the slots through which binaries call them.

use core::ffi::{CStr, c_int, c_void};
use core::slice;

use libc::{Elf64_Sym, dl_phdr_info};
use rankscope_record::mpi::functions::FUNCTIONS;

use super::exports::{Entry, LARGE, PROFILING};
use super::library::Library;
use crate::arch::{GLOBAL_DATA, JUMP_SLOT, page_size};
use crate::next;
use crate::trace::Binary;

// The tags of a dynamic section.
const JUMPS_SIZE: u64 = 2;
const STRINGS: u64 = 5;
const SYMBOLS: u64 = 6;
const RELOCATIONS: u64 = 7;
const RELOCATIONS_SIZE: u64 = 8;
const JUMPS: u64 = 23;
const RELATIVE_COUNT: u64 = 0x6fff_fff9;

/// One bit for each entry that has a target.
struct Available([u8; FUNCTIONS.len()]);

fn entry_named(name: &[u8], available: &Available) -> Option<Entry> {
    let (name, prefix) = name.strip_prefix(b"P").map_or((name, 0), |rest| (rest, PROFILING));
    let (name, suffix) = name.strip_suffix(b"_c").map_or((name, 0), |rest| (rest, LARGE));
    if !name.starts_with(b"MPI_")
        || (suffix == 0 && !name.starts_with(b"MPI_Is") && !name.starts_with(b"MPI_Comm_id"))
    {
        return None;
    }
    let index = FUNCTIONS.iter().position(|function| function.name.as_bytes() == name)?;
    (available.0[index] >> (prefix | suffix) & 1 != 0).then(|| Entry::new(index, prefix | suffix))
}

/// Writes a slot, which the loader may have made read-only after it had filled it.
unsafe fn overwrite(binary: &Binary, slot: u64, address: usize) {
    let page_size = page_size() as u64;
    let is_protected = binary
        .segments(libc::PT_GNU_RELRO)
        .any(|(start, size)| (start & !(page_size - 1)..(start + size) & !(page_size - 1)).contains(&slot));
    let page = (slot & !(page_size - 1)) as *mut c_void;
    // SAFETY: the slot is an aligned word of the binary's, and its page gets its protection back.
    unsafe {
        if is_protected && libc::mprotect(page, page_size as usize, libc::PROT_READ | libc::PROT_WRITE) != 0 {
            return;
        }
        (slot as *mut usize).write_volatile(address);
        if is_protected {
            libc::mprotect(page, page_size as usize, libc::PROT_READ);
        }
    }
}

unsafe fn redirect(binary: &Binary, available: &Available) -> Option<()> {
    let (start, size) = binary.segments(libc::PT_DYNAMIC).next()?;
    // SAFETY: the loader has used all of these tables, and keeps them while `dl_iterate_phdr` runs.
    unsafe {
        let dynamic = slice::from_raw_parts(start as *const [u64; 2], size as usize / 16);
        let value = |tag| dynamic.iter().take_while(|it| it[0] != 0).find(|it| it[0] == tag).map(|it| it[1]);
        // The loader has made these absolute, except in the vDSO.
        let table = |tag| value(tag).filter(|&address| binary.bytes_from(address).is_some());
        let (symbols, strings) = (table(SYMBOLS)? as *const Elf64_Sym, table(STRINGS)?);
        let relative = value(RELATIVE_COUNT).unwrap_or(0) as usize;
        for (tag, size, skipped) in [(JUMPS, JUMPS_SIZE, 0), (RELOCATIONS, RELOCATIONS_SIZE, relative)] {
            let Some((start, size)) = table(tag).zip(value(size)) else { continue };
            for &[offset, info, _] in
                slice::from_raw_parts(start as *const [u64; 3], size as usize / 24).iter().skip(skipped)
            {
                let symbol = &*symbols.add((info >> 32) as usize);
                if matches!(info & 0xffff_ffff, GLOBAL_DATA | JUMP_SLOT) && symbol.st_shndx == 0 {
                    let name = (strings + u64::from(symbol.st_name)) as *const u8;
                    if matches!(*name, b'M' | b'P')
                        && let Some(entry) = entry_named(CStr::from_ptr(name.cast()).to_bytes(), available)
                    {
                        overwrite(binary, binary.bias.wrapping_add(offset), entry.stand_in());
                    }
                }
            }
        }
    }
    Some(())
}

unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, available: *mut c_void) -> c_int {
    // SAFETY: the loader describes a loaded binary, and `put_in_place` passes an `Available`.
    unsafe { redirect(&Binary::of(&*info), &*available.cast::<Available>()) };
    0
}

/// A binary that is loaded after this calls the library directly.
pub fn put_in_place(library: &Library) {
    let mut available = Available([0; FUNCTIONS.len()]);
    if next::for_caller(library.inside, c"PMPI_Isendrecv").is_none() {
        return;
    }
    for (index, function) in FUNCTIONS.iter().enumerate() {
        // A window's unit of displacement may be large too.
        let has_counts = b"nNvVx".iter().any(|&letter| function.signature.has(letter));
        for form in (0..4).filter(|form| if form & LARGE != 0 { has_counts } else { function.is_recent }) {
            let entry = Entry::new(index, form);
            if let Some(target) = library.definition(entry.name(&mut [0; 64])) {
                entry.set_target(target as usize);
                available.0[index] |= 1 << form;
            }
        }
    }
    // SAFETY: `visit` expects an `Available`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut available).cast()) };
}

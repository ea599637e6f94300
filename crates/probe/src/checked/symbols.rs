//! What the loader has bound, and what it will bind.

use core::ffi::{CStr, c_int, c_void};

use libc::{Elf64_Sym, dl_phdr_info};

use super::system::{self, page_size};
use crate::next;
use crate::trace::Binary;

/// What the program's own use of the name leads to.
pub fn definition(name: &CStr) -> Option<usize> {
    // SAFETY: the name ends with a NUL. The program must not find our failure in its own `dlerror`.
    let address = unsafe {
        // The probe is linked with `-Bsymbolic`, so `RTLD_DEFAULT` would find its own functions first.
        let address = libc::dlsym(libc::dlopen(core::ptr::null(), libc::RTLD_LAZY), name.as_ptr());
        libc::dlerror();
        address as usize
    };
    // An executable at a fixed address that takes a function's address has a stub for it, with no size.
    let is_stub = |address: usize| {
        const RTLD_DL_SYMENT: c_int = 1;
        // SAFETY: zeros are a valid `Dl_info`, and the loader leaves a pointer to a symbol, or null.
        unsafe {
            let (mut info, mut symbol) = (core::mem::zeroed(), core::ptr::null_mut());
            libc::dladdr1(address as *const c_void, &mut info, &mut symbol, RTLD_DL_SYMENT);
            symbol.cast::<Elf64_Sym>().as_ref().is_some_and(|it| it.st_shndx == 0)
        }
    };
    match address {
        0 => None,
        _ if is_stub(address) => ours(name).or_else(|| next::global(name)),
        _ => Some(address),
    }
}

fn ours(name: &CStr) -> Option<usize> {
    crate::heap::EXPORTS.iter().find(|(its, _)| *its == name).map(|(_, function)| *function as usize)
}

pub fn is_ours(name: &CStr) -> bool {
    definition(name) == ours(name)
}

/// Calls `work` with the binary that contains `address`, and returns whether there is one.
fn in_binary(address: usize, mut work: impl FnMut(&Binary)) -> bool {
    type Search<'a> = (usize, &'a mut dyn FnMut(&Binary));
    unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader describes a loaded binary, and `search` is the pair below.
        let (binary, (address, work)) = unsafe { (Binary::of(&*info), &mut *search.cast::<Search>()) };
        binary.bytes_from(*address as u64).is_some().then(|| work(&binary)).is_some().into()
    }
    let mut search: Search = (address, &mut work);
    // SAFETY: `visit` expects such a pair, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) != 0 }
}

/// The first address of the probe itself, and the one after its last.
pub fn own_span() -> Option<(u64, u64)> {
    let mut span = None;
    in_binary(own_span as *const () as usize, |binary| span = binary.span());
    span
}

pub fn is_static(address: usize) -> bool {
    in_binary(address, |_| ())
}

/// Changes an aligned word of a binary's code or constants, at a stroke.
pub fn overwrite(address: usize, change: impl FnOnce(u64) -> u64) -> bool {
    let (page, access) = (address - address % page_size(), libc::PROT_READ | libc::PROT_EXEC);
    let is_open = system::protect(page, page_size(), access | libc::PROT_WRITE);
    if is_open {
        let word = address as *mut u64;
        // SAFETY: the caller names a word of a loaded binary, whose page is now writable.
        unsafe { word.write_volatile(change(word.read())) };
        crate::arch::publish_code(address);
        system::protect(page, page_size(), access);
    }
    is_open
}

fn replace_symbols(binary: &Binary) -> Option<()> {
    const DT_STRTAB: u64 = 5;
    const DT_SYMTAB: u64 = 6;
    let (dynamic, size) = binary.segments(libc::PT_DYNAMIC).next()?;
    let entries: &[[u64; 2]] =
        bytemuck::try_cast_slice(binary.bytes_from(dynamic)?.get(..size as usize)?).ok()?;
    let [names, symbols] =
        [DT_STRTAB, DT_SYMTAB].map(|tag| entries.iter().find(|it| it[0] == tag).map(|it| it[1]));
    // Linkers put the names just after the symbols.
    let count = names?.checked_sub(symbols?)? as usize / size_of::<Elf64_Sym>();
    let (names, table) = (binary.bytes_from(names?)?, binary.bytes_from(symbols?)?);
    for symbol in table.chunks_exact(size_of::<Elf64_Sym>()).take(count) {
        let name = names.get(u32::from_le_bytes(*symbol.first_chunk()?) as usize..)?;
        if let Some(function) = ours(CStr::from_bytes_until_nul(name).ok()?) {
            let value = symbol.as_ptr() as usize + core::mem::offset_of!(Elf64_Sym, st_value);
            overwrite(value, |_| (function as u64).wrapping_sub(binary.bias));
        }
    }
    Some(())
}

/// A library that is loaded with `RTLD_DEEPBIND` takes `free` from the C library, and would hand it our
/// blocks. So the C library's own symbols are made to lead to us.
pub fn replace_in_c_library() {
    let Some(free) = next::global(c"free").filter(|&it| Some(it) == next::global(c"__libc_free")) else {
        return;
    };
    in_binary(free, |binary| _ = replace_symbols(binary));
}

//! Judges from the code that a process loads whether its dump may have global memory.
//!
//! That is of use only with debug info. And the driver cuts such a dump short once it has made a
//! device heap, or any other buffer whose size we cannot choose.

use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use rankscope_cuda::fatbin::{self, MAGIC as FATBIN, bytes};
use rankscope_inspect::memory::CachedMemory;

const WRAPPER: u64 = 0x4662_43b1;
const ELF: u64 = 0x464c_457f;

/// A process that loads more code without debug info than this is not worth delaying for each module.
pub const MOST_PLAIN_CODE: u64 = 1 << 20;
const MOST_VARIABLE_BYTES: u64 = 1 << 20;
const HARMLESS_IMPORTS: [&str; 2] = ["vprintf", "__assertfail"];

pub struct Code {
    pub has_debug_info: bool,
    pub bytes: u64,
}

fn image(memory: &CachedMemory, address: u64) -> Option<Vec<u8>> {
    let field = |offset: u64, size| memory.number(address.checked_add(offset)?, size);
    let unpack = |at| fatbin::unpack(memory, at, MOST_PLAIN_CODE);
    match field(0, 4)? {
        WRAPPER => unpack(field(8, 8).filter(|&fatbin| memory.number(fatbin, 4) == Some(FATBIN))?),
        FATBIN => unpack(address),
        ELF => {
            let end_of_table =
                |start, count, size: u64| field(start, 8)?.checked_add(field(count, 2)? * size);
            bytes(memory, address, end_of_table(32, 56, 56)?.max(end_of_table(40, 60, 64)?))
        }
        _ => memory.c_string(address, 1 << 20).filter(|text| text.len() < 1 << 20).map(String::into_bytes),
    }
}

/// `None` unless it is certain that the code at `address` leaves a dump with global memory whole.
pub fn harmless(memory: &CachedMemory, address: u64) -> Option<Code> {
    let image = image(memory, address)?;
    let bytes = image.len() as u64;
    let Ok(cubin) = object::File::parse(&*image) else {
        // PTX does not tell how large its variables are, short of compiling it.
        let text = String::from_utf8_lossy(&image);
        let is_plain = text.contains(".target") && !text.contains(".extern") && !text.contains("\n.global");
        return is_plain.then(|| Code { has_debug_info: text.contains(".debug_info"), bytes });
    };
    let mut imports = cubin.symbols().filter(|it| it.is_undefined() && it.kind() == SymbolKind::Text);
    let is_variables = |name: &str| name.starts_with(".nv.global");
    let variables =
        cubin.sections().filter(|it| it.kind() != SectionKind::Text && it.name().is_ok_and(is_variables));
    let is_harmless = imports.all(|it| it.name().is_ok_and(|name| HARMLESS_IMPORTS.contains(&name)))
        && variables.fold(0, |sum: u64, it| sum.saturating_add(it.size())) <= MOST_VARIABLE_BYTES;
    is_harmless.then(|| Code { has_debug_info: cubin.section_by_name(".debug_info").is_some(), bytes })
}

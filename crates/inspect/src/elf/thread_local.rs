//! Where the offsets of `DW_OP_form_tls_address` count from.

use object::elf::PT_TLS;
use object::read::elf::ProgramHeader;
use object::{LittleEndian, Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget};

use super::{Binary, ElfAddr};
use crate::abi::{self, THREAD_BLOCK_INDEX, THREAD_DESCRIPTOR, THREAD_OFFSET};

/// How a library's own code finds its thread-local block: through a slot that the loader fills.
#[derive(Clone, Copy, Debug)]
pub enum ThreadBlock {
    /// The slot holds the library's index in each thread's table of blocks.
    Indexed { slot: ElfAddr },
    /// The slot holds the distance from the thread pointer to `offset` in the block.
    Fixed { slot: ElfAddr, offset: u64 },
    /// The slot holds a function, and then either that distance or the address of that index.
    Described { slot: ElfAddr, offset: u64 },
}

impl Binary {
    /// Of an executable: what is added to the thread pointer to give the start of its block.
    pub fn thread_block_distance(&self) -> Option<u64> {
        let headers = self.image.elf.elf_program_headers();
        let block = headers.iter().find(|header| header.p_type(LittleEndian) == PT_TLS)?;
        let start = block.p_vaddr(LittleEndian);
        let end = start.checked_add(block.p_memsz(LittleEndian))?;
        abi::thread_block_distance(start..end, block.p_align(LittleEndian).max(1))
    }

    /// Of a library.
    pub fn thread_block(&self) -> Option<ThreadBlock> {
        let elf = &self.image.elf;
        let blocks = elf.dynamic_relocations()?.filter_map(|(slot, relocation)| {
            let RelocationFlags::Elf { r_type: kind } = relocation.flags() else { return None };
            (matches!(kind, THREAD_BLOCK_INDEX | THREAD_OFFSET) || Some(kind) == THREAD_DESCRIPTOR)
                .then_some(())?;
            let symbol = match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    let symbol = elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
                    Some((!symbol.is_undefined()).then(|| symbol.address())?)
                }
                _ => None,
            };
            let (slot, offset) =
                (ElfAddr(slot), symbol.unwrap_or(0).wrapping_add_signed(relocation.addend()));
            let block = match kind {
                THREAD_BLOCK_INDEX => ThreadBlock::Indexed { slot },
                THREAD_OFFSET => ThreadBlock::Fixed { slot, offset },
                _ => ThreadBlock::Described { slot, offset },
            };
            Some((symbol.is_some(), block))
        });
        // Another binary may have taken over a symbol, so a slot without one is better.
        blocks.min_by_key(|(has_symbol, _)| *has_symbol).map(|(_, block)| block)
    }
}

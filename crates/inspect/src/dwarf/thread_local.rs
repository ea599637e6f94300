//! Where the offsets of `DW_OP_form_tls_address` count from.

use object::elf::{PT_TLS, R_X86_64_DTPMOD64, R_X86_64_TPOFF64};
use object::read::elf::ProgramHeader;
use object::{LittleEndian, Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget};

use crate::elf::{Binary, ElfAddr};

/// How a library's own code finds its thread-local block: through a slot that the loader fills.
#[derive(Clone, Copy, Debug)]
pub enum ThreadBlock {
    /// The slot holds the library's index in each thread's table of blocks.
    Indexed { slot: ElfAddr },
    /// The slot holds the distance from the thread pointer to `offset` in the block.
    Fixed { slot: ElfAddr, offset: u64 },
}

impl Binary {
    /// Of an executable: how far below the thread pointer its block starts.
    pub fn thread_block_distance(&self) -> Option<u64> {
        let headers = self.image.elf.elf_program_headers();
        let block = headers.iter().find(|header| header.p_type(LittleEndian) == PT_TLS)?;
        let start = block.p_vaddr(LittleEndian);
        let end = start.checked_add(block.p_memsz(LittleEndian))?;
        Some(end.checked_next_multiple_of(block.p_align(LittleEndian).max(1))? - start)
    }

    /// Of a library.
    pub fn thread_block(&self) -> Option<ThreadBlock> {
        let elf = &self.image.elf;
        let blocks = elf.dynamic_relocations()?.filter_map(|(slot, relocation)| {
            let RelocationFlags::Elf { r_type: kind @ (R_X86_64_DTPMOD64 | R_X86_64_TPOFF64) } =
                relocation.flags()
            else {
                return None;
            };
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
                R_X86_64_DTPMOD64 => ThreadBlock::Indexed { slot },
                _ => ThreadBlock::Fixed { slot, offset },
            };
            Some((symbol.is_some(), block))
        });
        // Another binary may have taken over a symbol, so a slot without one is better.
        blocks.min_by_key(|(has_symbol, _)| *has_symbol).map(|(_, block)| block)
    }
}

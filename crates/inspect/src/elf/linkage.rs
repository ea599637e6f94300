//! How a binary calls what the loader finds for it.

use object::read::elf::{Rela, SectionHeader};
use object::{LittleEndian, Object, ObjectSymbol, SymbolIndex};

use super::{Binary, ElfAddr, Symbol};
use crate::abi::{GLOBAL_DATA, JUMP_SLOT, PICKED_FUNCTION};
use crate::instruction;
use crate::target::{Loaded, Target};

const STUB_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// What the loader writes into a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Import {
    Named(&'static str),
    /// The version of an indirect function that the code at this address picks.
    Picked(ElfAddr),
}

#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub address: ElfAddr,
    pub import: Import,
    /// The code that jumps through it.
    pub stub: Option<ElfAddr>,
}

impl Target {
    /// Where a call of the function arrives. For an indirect one, that is known once the loader has picked.
    pub fn code_of(&self, loaded: Loaded, symbol: &Symbol) -> Option<u64> {
        let own = loaded.live(symbol.address);
        if !symbol.is_indirect {
            return Some(own);
        }
        let home = self.module_at(own)?;
        let picked_in = |user: Loaded| {
            let slots = user.binary.slots();
            let is_own = std::ptr::eq(user.binary, loaded.binary);
            let is_it = |it: &&Slot| match it.import {
                Import::Named(name) => name == symbol.name && !is_own,
                Import::Picked(picker) => picker == symbol.address && is_own,
            };
            // Until it is bound, a slot leads back to just after its stub.
            let is_stub = |address: u64| {
                slots.iter().filter_map(|it| it.stub).any(|it| user.live(it).abs_diff(address) < 16)
            };
            let mut values =
                slots.iter().filter(is_it).filter_map(|slot| self.memory.word(user.live(slot.address)));
            values.find(|&address| {
                (home.start..home.end).contains(&address) && address != own && !is_stub(address)
            })
        };
        picked_in(loaded).or_else(|| picked_in(self.executable()?))
    }
}

impl Binary {
    /// Sorted by address.
    pub fn slots(&self) -> Vec<Slot> {
        let (image, elf) = (self.image, &self.image.elf);
        let tables =
            elf.elf_section_table().iter().filter_map(|it| it.rela(LittleEndian, image.bytes).ok()?);
        let slot = |entry: &object::elf::Rela64<LittleEndian>| {
            let import = match entry.r_type(LittleEndian, false) {
                PICKED_FUNCTION => Import::Picked(ElfAddr(entry.r_addend(LittleEndian) as u64)),
                JUMP_SLOT | GLOBAL_DATA => {
                    let index = SymbolIndex(entry.r_sym(LittleEndian, false) as usize);
                    let symbol =
                        object::ObjectSymbolTable::symbol_by_index(&elf.dynamic_symbol_table()?, index);
                    Import::Named(symbol.ok()?.name().ok()?)
                }
                _ => return None,
            };
            Some(Slot { address: ElfAddr(entry.r_offset(LittleEndian)), import, stub: None })
        };
        let mut slots: Vec<Slot> = tables.flat_map(|(entries, _)| entries).filter_map(slot).collect();
        slots.sort_by_key(|slot| slot.address);
        for (start, code) in STUB_SECTIONS.iter().filter_map(|name| image.section(name)) {
            for (stub, through) in instruction::stubs_in(code, start) {
                if let Ok(index) = slots.binary_search_by_key(&ElfAddr(through), |slot| slot.address) {
                    slots[index].stub = Some(ElfAddr(stub));
                }
            }
        }
        slots
    }
}

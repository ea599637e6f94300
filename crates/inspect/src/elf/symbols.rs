//! A binary's symbol table, by address and by name.

use object::{Object, ObjectSymbol, SymbolKind};

use super::ElfAddr;
use super::image::Image;

#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    pub name: &'static str,
    pub address: ElfAddr,
    pub size: u64,
    pub is_global: bool,
    /// Its code only picks the version of the function that suits the processor.
    pub is_indirect: bool,
}

#[derive(Default)]
pub struct Symbols {
    /// Each is sorted by address, with the best of several names for one address last.
    pub functions: Vec<Symbol>,
    pub variables: Vec<Symbol>,
    /// Their addresses are offsets into the binary's thread-local block.
    thread_locals: Vec<Symbol>,
}

/// Prefers the name that a programmer would write: `MPI_Send` to `PMPI_Send`, `free` to `__libc_free`.
fn merit(symbol: &Symbol) -> impl Ord + use<> {
    let underscores = symbol.name.bytes().take_while(|&byte| byte == b'_').count();
    let is_mpi = crate::names::mpi_function(symbol.name).is_some();
    let is_archaic = matches!(symbol.name, "cfree" | "gsignal");
    (
        symbol.size > 0,
        is_mpi,
        !is_archaic,
        std::cmp::Reverse(underscores),
        symbol.is_global,
        !symbol.name.len(),
    )
}

fn below(symbols: &[Symbol], address: ElfAddr) -> Option<&Symbol> {
    symbols[..symbols.partition_point(|symbol| symbol.address <= address)].last()
}

impl Symbols {
    pub fn read(image: &'static Image, debug_image: &'static Image) -> Self {
        let mut symbols = Self::default();
        let full = [debug_image, image].into_iter().find(|image| image.elf.symbol_table().is_some());
        for symbol in full.map_or_else(|| image.elf.dynamic_symbols(), |image| image.elf.symbols()) {
            let list = match symbol.kind() {
                _ if symbol.is_undefined() => continue,
                SymbolKind::Text => &mut symbols.functions,
                SymbolKind::Data => &mut symbols.variables,
                SymbolKind::Tls => &mut symbols.thread_locals,
                _ => continue,
            };
            if let Some(name) = symbol.name().ok().and_then(|name| name.split('@').next()) {
                let address = ElfAddr(symbol.address());
                let is_indirect = symbol.elf_symbol().st_type() == object::elf::STT_GNU_IFUNC;
                let (size, is_global) = (symbol.size(), symbol.is_global());
                list.push(Symbol { name, address, size, is_global, is_indirect });
            }
        }
        for list in [&mut symbols.functions, &mut symbols.variables] {
            list.sort_unstable_by(|a, b| a.address.cmp(&b.address).then_with(|| merit(a).cmp(&merit(b))));
        }
        symbols
    }

    /// In a stripped library the nearest symbol is often another function's, so its size must cover us.
    pub fn function_at(&self, address: ElfAddr) -> Option<&Symbol> {
        below(&self.functions, address).filter(|symbol| address.0 - symbol.address.0 < symbol.size.max(1))
    }

    pub fn variable_below(&self, address: ElfAddr) -> Option<&Symbol> {
        below(&self.variables, address)
    }

    /// None if several have the name.
    pub fn thread_local(&self, name: &str) -> Option<&Symbol> {
        let mut all = self.thread_locals.iter().filter(|symbol| symbol.name == name);
        all.next().filter(|_| all.next().is_none())
    }

    pub fn named(&self, name: &str) -> Option<&Symbol> {
        let all = self.functions.iter().chain(&self.variables).chain(&self.thread_locals);
        all.filter(|symbol| symbol.name == name).max_by_key(|symbol| symbol.is_global)
    }
}

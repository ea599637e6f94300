//! One module of GPU code, as the driver has loaded it: its symbols and its debug info hold run-time
//! addresses already.

mod call_frames;
mod lines;
mod register_map;
mod strings;

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

pub use call_frames::{FrameRules, Rule};
pub use lines::{LineStart, LineTable};
pub use register_map::{Home, RegisterMap};

use crate::elf::{self, Fields, Section, Table};

pub const INSTRUCTION_SIZE: u64 = 16;
const SYMBOL_TABLE: u32 = 2;
const RELOCATIONS: [u32; 2] = [4, 9];
const STT_OBJECT: u8 = 1;
const STT_FUNC: u8 = 2;
/// The type of variables in cubins before CUDA 12.8.
const STT_CUDA_OBJECT: u8 = 13;
const STO_ENTRY: u8 = 0x10;

type Reader<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

#[derive(Clone, Debug)]
pub struct Symbol {
    pub name: String,
    pub range: Range<u64>,
    pub is_kernel: bool,
    section: u32,
}

/// A kernel's parameter, within the bytes of all of them.
pub type Parameter = Range<usize>;

pub struct Cubin<'a> {
    pub bytes: &'a [u8],
    table: Table<'a>,
    lines: OnceCell<LineTable>,
    /// By address. Each thread of a warp asks for the same.
    register_maps: RefCell<HashMap<u64, Rc<RegisterMap>>>,
    frame_rules: RefCell<HashMap<u64, Rc<FrameRules>>>,
}

impl<'a> Cubin<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            table: Table::of(bytes),
            lines: OnceCell::new(),
            register_maps: RefCell::default(),
            frame_rules: RefCell::default(),
        }
    }

    fn strings(&self, section: u32) -> Fields<'a> {
        Fields(self.table.get(section).map_or(&[], |it| it.bytes(self.bytes)))
    }

    fn name_of(&self, section: &Section) -> Cow<'a, str> {
        self.strings(self.table.names).text(section.name.into())
    }

    fn named(&self, name: &str) -> &'a [u8] {
        self.table.all().find(|section| self.name_of(section) == name).map_or(&[], |it| it.bytes(self.bytes))
    }

    fn reader(&self, name: &str) -> Reader<'a> {
        Reader::new(self.named(name), gimli::LittleEndian)
    }

    /// Each symbol's entry, and a way to decode it: most are passed over, and names can be long.
    fn symbol_entries(&self) -> (impl Iterator<Item = Fields<'a>>, impl Fn(Fields) -> Symbol) {
        let table = self.table.all().find(|section| section.kind == SYMBOL_TABLE).unwrap_or_default();
        let names = self.strings(table.link);
        let decode = move |it: Fields| Symbol {
            name: names.text(it.u32(0).into()).into_owned(),
            range: it.u64(8)..it.u64(8).saturating_add(it.u64(16)),
            is_kernel: (it.u16(4) >> 8) as u8 & STO_ENTRY != 0,
            section: it.u16(6).into(),
        };
        (table.bytes(self.bytes).chunks_exact(24).map(Fields), decode)
    }

    fn symbols_at(&self, address: u64, kinds: &[u8]) -> Vec<Symbol> {
        let (entries, decode) = self.symbol_entries();
        let covers = |it: &Fields| (1..=address).contains(&it.u64(8)) && address - it.u64(8) < it.u64(16);
        let found = entries.filter(|it| covers(it) && kinds.contains(&(it.u16(4) as u8 & 15)));
        let mut found: Vec<Symbol> = found.take(16).map(decode).collect();
        found.sort_by_key(|symbol| symbol.range.end - symbol.range.start);
        found
    }

    /// From the innermost outwards: optimised code keeps what it does not inline inside the kernel.
    pub fn functions_at(&self, pc: u64) -> Vec<Symbol> {
        self.symbols_at(pc, &[STT_FUNC])
    }

    /// Those that have code here. One that the driver has not loaded yet starts at 0.
    pub fn functions(&self) -> Vec<Symbol> {
        let (entries, decode) = self.symbol_entries();
        entries.filter(|it| it.u16(4) as u8 & 15 == STT_FUNC && it.u16(6) != 0).map(decode).collect()
    }

    /// Each instruction with its address, for a function that has a section of its own.
    pub fn instructions(&self, function: &Symbol) -> impl Iterator<Item = (u64, Fields<'a>)> + use<'a> {
        let section = self.table.get(function.section).filter(|it| it.address == function.range.start);
        let code = section.map_or(&[][..], |it| it.bytes(self.bytes)).chunks_exact(INSTRUCTION_SIZE as usize);
        function.range.clone().step_by(INSTRUCTION_SIZE as usize).zip(code.map(Fields))
    }

    /// Whether its debug info has a C++ symbol with this part, as an inlined function has.
    pub fn mentions(&self, name: &str) -> bool {
        let part = format!("{}{name}", name.len());
        let has = |section| memchr::memmem::find(self.named(section), part.as_bytes()).is_some();
        has(".debug_info") || has(".debug_str")
    }

    /// The `__constant__` or `__device__` variable at a global address.
    pub fn variable_at(&self, address: u64) -> Option<Symbol> {
        self.symbols_at(address, &[STT_OBJECT, STT_CUDA_OBJECT]).into_iter().next()
    }

    /// Whether it calls a function of the driver's, such as `malloc`.
    pub fn imports(&self, name: &str) -> bool {
        let (entries, decode) = self.symbol_entries();
        entries.filter(|it| it.u16(6) == 0).any(|it| decode(it).name == name)
    }

    pub fn is_constant(&self, variable: &Symbol) -> bool {
        self.table.get(variable.section).is_some_and(|it| self.name_of(&it).starts_with(".nv.constant"))
    }

    /// What the source gives a `__constant__` variable, from `address` on.
    pub fn initial_value(&self, variable: &Symbol, address: u64) -> Option<&'a [u8]> {
        let section = self.table.get(variable.section).filter(|_| self.is_constant(variable))?;
        // The bank is loaded as a whole, and starts with its first variable.
        let neighbours = self.symbol_entries().0.filter(|it| u32::from(it.u16(6)) == section.index);
        let start = neighbours.filter(|it| it.u64(16) != 0).map(|it| it.u64(8)).min()?;
        section.bytes(self.bytes).get(address.checked_sub(start)? as usize..)
    }

    pub fn instruction_at(&self, pc: u64) -> Option<Fields<'a>> {
        let function = self.functions_at(pc).pop()?;
        let code = self.table.get(function.section)?.bytes(self.bytes);
        Some(Fields(elf::part(code, pc - function.range.start, INSTRUCTION_SIZE)))
    }

    /// The instructions that the linker has given `function`'s address: calls to it, and loads of pointers.
    pub fn references(&self, function: &Symbol) -> Vec<u64> {
        let symbols: Vec<_> = self.symbol_entries().0.collect();
        let is_it = |it: &Fields| {
            symbols.get(it.u32(12) as usize).is_some_and(|it| it.u64(8) == function.range.start)
        };
        let within = |table: Section| {
            let start = self.table.get(table.info).map_or(0, |code| code.address);
            let own = table.rows(self.bytes).filter(is_it).filter(move |_| start != 0);
            own.map(move |it| start.wrapping_add(it.u64(0)))
        };
        self.table.all().filter(|it| RELOCATIONS.contains(&it.kind)).flat_map(within).collect()
    }

    pub fn has_variables(&self) -> bool {
        !self.named(".nv_debug_info_reg_sass").is_empty() && !self.named(".debug_info").is_empty()
    }

    pub fn lines(&self) -> &LineTable {
        self.lines.get_or_init(|| LineTable::read(self.reader(".debug_line"), self.named(".debug_str")))
    }

    pub fn register_map(&self, function: &Symbol) -> Rc<RegisterMap> {
        let read = || RegisterMap::read(self.reader(".nv_debug_info_reg_sass"), &function.name).into();
        self.register_maps.borrow_mut().entry(function.range.start).or_insert_with(read).clone()
    }

    pub fn frame_rules(&self, pc: u64) -> Rc<FrameRules> {
        let read = || call_frames::rules_at(self.reader(".debug_frame"), pc).unwrap_or_default().into();
        self.frame_rules.borrow_mut().entry(pc).or_insert_with(read).clone()
    }

    /// The number of general registers that a kernel's threads have.
    pub fn register_count(&self, kernel: &Symbol) -> Option<u8> {
        const REGISTER_COUNT: u16 = 0x2f;
        let (mut symbols, _) = self.symbol_entries();
        let own =
            symbols.position(|it| it.u64(8) == kernel.range.start && it.u16(4) as u8 & 15 == STT_FUNC)?;
        let is_it =
            |(attribute, it): &(u16, Fields)| *attribute == REGISTER_COUNT && it.u32(4) as usize == own;
        self.attributes(".nv.info").find(is_it)?.1.u32(8).try_into().ok()
    }

    /// The records of a section that have a size, each with its kind.
    fn attributes(&self, section: &str) -> impl Iterator<Item = (u16, Fields<'a>)> + use<'a> {
        const SIZED: u16 = 4;
        let is_sized = |it: &Fields| it.u16(0) & 0xff == SIZED;
        let next = move |it: &Fields<'a>| {
            Some(Fields(elf::part(it.0, 4 + if is_sized(it) { it.u16(2).into() } else { 0 }, u64::MAX)))
        };
        let all = std::iter::successors(Some(Fields(self.named(section))), next);
        all.take_while(|it| !it.0.is_empty()).filter(is_sized).map(|it| (it.u16(0) >> 8, it))
    }

    /// In the order of the source. They are known without debug info too.
    pub fn parameters(&self, kernel: &Symbol) -> Vec<Parameter> {
        const PARAMETER: u16 = 0x17;
        let all = self.attributes(&format!(".nv.info.{}", kernel.name));
        let place = |(_, it): (u16, Fields)| {
            let start = usize::from(it.u16(10));
            (it.u16(8), start..start + (it.u32(12) >> 18) as usize)
        };
        let mut found: Vec<_> = all.filter(|(attribute, _)| *attribute == PARAMETER).map(place).collect();
        found.sort_by_key(|(position, _)| *position);
        found.into_iter().map(|(_, bytes)| bytes).collect()
    }
}

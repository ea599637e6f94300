//! All the code on one device, and the frames that the source has at an address.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use rankscope_inspect::dwarf::{Line, SourceFrame};
use rankscope_inspect::elf::Wanted;
use rankscope_inspect::maps::{Mapping, Maps};
use rankscope_inspect::source::{self, Ages, SourceText};
use rankscope_inspect::stack::Entry;
use rankscope_inspect::target::Module;
use rankscope_inspect::unwind::{Backtrace, PhysicalFrame};
use rankscope_inspect::{Context, Stack, Target};
use rankscope_model::report::Excerpt;
use rankscope_model::units::file_name;
use rankscope_model::{Frame, Location, Owner};
use rankscope_observe::Observer;

use crate::cubin::{Cubin, INSTRUCTION_SIZE, Symbol};
use crate::{names, owners};

/// Stands where a frame on the CPU has the path of its binary.
pub const MODULE_NAME: &str = "GPU code";
/// Addresses below this one are null pointers with an offset.
pub const NULL_PAGE: u64 = 1 << 16;

/// Opcodes that must be known without nvdisasm. They are the same from sm_70 on.
pub const BARRIER: [u16; 1] = [0x11d];
/// `BSYNC` and `WARPSYNC`, at which the branches of a warp come together.
pub const JOIN: [u16; 2] = [0x141, 0x148];
pub const CALL: [u16; 2] = [0x143, 0x144];

pub struct Loaded<'a> {
    pub cubin: Cubin<'a>,
    target: OnceCell<Option<Target>>,
}

/// The index of a module, and its functions at an address.
type Found = (usize, Vec<Symbol>);

pub struct Code<'a> {
    pub observer: &'a Observer,
    modules: Vec<Loaded<'a>>,
    /// A full GPU has a quarter of a million threads, at few addresses.
    found: RefCell<HashMap<u64, Option<Found>>>,
}

impl Loaded<'_> {
    /// The module as the readers of DWARF know one, if it was compiled with `-G`.
    pub fn target(&self, context: &Rc<Context>) -> Option<&Target> {
        let load = || {
            let path =
                context.binaries.add_cubin(Some(self.cubin.bytes).filter(|_| self.cubin.has_variables())?)?;
            let module = Module::new(0, u64::MAX, Wanted { path: path.clone(), ..Wanted::default() });
            let mut target = Target::without_memory(context, vec![module], &path);
            // A dump does not say what is mapped, so only a null pointer is known to lead nowhere.
            let all = Mapping { start: NULL_PAGE, end: u64::MAX, ..Mapping::default() };
            target.maps = Maps::new(vec![all]);
            Some(target)
        };
        self.target.get_or_init(load).as_ref()
    }
}

impl<'a> Code<'a> {
    pub fn new(observer: &'a Observer, cubins: impl Iterator<Item = &'a [u8]>) -> Self {
        let modules = cubins.map(|bytes| Loaded { cubin: Cubin::new(bytes), target: OnceCell::new() });
        Self { observer, modules: modules.collect(), found: RefCell::default() }
    }

    /// Adds a module, or replaces the one at `index`. Gives its index.
    pub fn put(&mut self, index: Option<usize>, bytes: &'a [u8]) -> usize {
        let module = Loaded { cubin: Cubin::new(bytes), target: OnceCell::new() };
        self.found.get_mut().clear();
        match index {
            Some(index) => self.modules[index] = module,
            None => self.modules.push(module),
        }
        index.unwrap_or(self.modules.len() - 1)
    }

    pub fn modules(&self) -> &[Loaded<'a>] {
        &self.modules
    }

    fn find(&self, pc: u64) -> Option<Found> {
        // The driver's own modules come first.
        let search = || {
            let mut all = self.modules.iter().map(|it| it.cubin.functions_at(pc)).enumerate().rev();
            all.find(|(_, functions)| !functions.is_empty())
        };
        self.found.borrow_mut().entry(pc).or_insert_with(search).clone()
    }

    pub fn module_at(&self, pc: u64) -> Option<&Loaded<'a>> {
        self.modules.get(self.find(pc)?.0)
    }

    pub fn cubin_at(&self, pc: u64) -> Option<&Cubin<'a>> {
        Some(&self.module_at(pc)?.cubin)
    }

    pub fn function_at(&self, pc: u64) -> Option<Symbol> {
        self.find(pc)?.1.into_iter().next()
    }

    /// The kernel whose own code includes `pc`.
    pub fn kernel_at(&self, pc: u64) -> Option<Symbol> {
        self.find(pc)?.1.into_iter().find(|function| function.is_kernel)
    }

    pub fn has_opcode(&self, pc: u64, opcodes: &[u16]) -> bool {
        let instruction = self.cubin_at(pc).and_then(|cubin| cubin.instruction_at(pc));
        instruction.is_some_and(|it| opcodes.contains(&(it.u16(0) & 0x1ff)))
    }

    /// The address of the instruction before `pc`, if it has one of these opcodes.
    pub fn preceding(&self, pc: u64, opcodes: &[u16]) -> Option<u64> {
        pc.checked_sub(INSTRUCTION_SIZE).filter(|&previous| self.has_opcode(previous, opcodes))
    }

    /// `pc` and the calls that lead to it from a kernel's `entry`, if the code has just one such chain.
    pub fn only_chain(&self, pc: u64, entry: u64) -> Option<Vec<u64>> {
        const MOST_STEPS: usize = 64;
        let (mut pending, mut found) = (vec![vec![pc]], Vec::new());
        for _ in 0..MOST_STEPS {
            let Some(chain) = pending.pop() else { return found.pop().filter(|_| found.is_empty()) };
            let last = chain[chain.len() - 1];
            let function = self.function_at(last)?;
            if function.range.start == entry {
                found.push(chain);
                continue;
            }
            let calls = self
                .cubin_at(last)?
                .references(&function)
                .into_iter()
                .filter(|&it| self.has_opcode(it, &CALL));
            pending.extend(calls.take(MOST_STEPS).map(|call| [&chain[..], &[call]].concat()));
        }
        None
    }

    fn ages(&self) -> Ages {
        Ages { binary: None, job: self.observer.job_started }
    }

    /// A cubin records the size of each source, and that tells more than a date, which copying changes.
    fn doubt(&self, pc: u64, path: &str) -> Option<String> {
        let compiled = self.cubin_at(pc)?.lines().size_of(path)?;
        let has_changed = source::locate(path).metadata().ok()?.len() != compiled;
        has_changed.then(|| {
            format!("{} has changed since it was compiled, so these lines may have moved", file_name(path))
        })
    }

    /// The text of a file that the code at `pc` was compiled from.
    pub fn source(&self, pc: u64, path: &str) -> Option<SourceText> {
        Some(SourceText { doubt: self.doubt(pc, path), ..source::read(path, None, self.ages()).ok()? })
    }

    pub fn excerpt(&self, pc: u64, line: Line) -> Option<Excerpt> {
        let excerpt = source::excerpt(line, self.ages())?;
        Some(Excerpt { warning: excerpt.warning.or_else(|| self.doubt(pc, &line.file.path)), ..excerpt })
    }

    /// Fortran's main program has a symbol that does not tell its name.
    fn program_name(&self, pc: u64, line: Line) -> Option<String> {
        let text = self.source(pc, &line.file.path).filter(|text| text.doubt.is_none())?;
        text.lines.iter().take(line.line as usize).rev().find_map(|line| {
            let mut words = line
                .split(|letter: char| letter.is_whitespace() || letter == '!')
                .filter(|it| !it.is_empty());
            let is_program =
                words.next()?.eq_ignore_ascii_case("program") && !line.trim_start().starts_with('!');
            words.next().filter(|_| is_program).map(str::to_ascii_lowercase)
        })
    }

    fn by_line_table(&self, pc: u64, cubin: &Cubin, functions: &[Symbol]) -> Vec<SourceFrame> {
        let outer = functions.last().map_or("", |it| &it.name);
        let symbol = functions.first().map_or("", |it| names::inside(&it.name, outer));
        let mut places = cubin.lines().at(pc);
        // The compiler's own helpers stand at the kernel's end, and its last line would cover them.
        if places.is_empty() || symbol.starts_with("__cuda_") {
            places = vec![(None, None)];
        }
        let frame = |(line, inlined): (Option<Line>, Option<String>)| {
            let is_fortran = line.is_some_and(|it| names::is_fortran(&it.file.path));
            let (name, openmp) = names::of_function(inlined.as_deref().unwrap_or(symbol), is_fortran);
            let program =
                line.filter(|_| name == names::MAIN_PROGRAM).and_then(|it| self.program_name(pc, it));
            SourceFrame { function: Some(program.unwrap_or(name)), line, openmp, scopes: Vec::new() }
        };
        places.into_iter().map(frame).collect()
    }

    /// From the innermost inlined function outwards. Their owners are not yet set, except
    /// that a region's wrappers, which have no lines, are marked as the runtime's.
    pub fn frames_at(&self, pc: u64) -> Vec<(Frame, SourceFrame)> {
        let Some((index, functions)) = self.find(pc) else {
            let location = Location { offset: Some(pc), ..Location::default() };
            return vec![(Frame { location, ..Frame::default() }, SourceFrame::default())];
        };
        let module = &self.modules[index];
        let described = || {
            let (binary, address) = module.target(&self.observer.context)?.binary_at(pc)?;
            let is_plain = !names::of_function(&functions[0].name, false).1;
            Some(binary.source_frames(address).to_vec())
                .filter(|it| is_plain && it.iter().any(|it| !it.scopes.is_empty()))
        };
        let sources = described().unwrap_or_else(|| self.by_line_table(pc, &module.cubin, &functions));
        let count = sources.len();
        let describe = |(depth, source): (usize, SourceFrame)| {
            let line = source.line.filter(|it| it.line != 0);
            let location = Location {
                file: line.map(|it| it.file.path.clone()),
                line: line.map(|it| it.line),
                function: source.function.as_deref().map(names::shortened),
                module: Some(MODULE_NAME.to_owned()),
                function_offset: line.is_none().then(|| pc - functions[0].range.start),
                ..Location::default()
            };
            let owner = if source.openmp && line.is_none() { Owner::Runtime } else { Owner::User };
            (Frame { location, owner, inlined: depth + 1 < count, ..Frame::default() }, source)
        };
        sources.into_iter().enumerate().map(describe).collect()
    }

    /// The frames of a stack with an instruction at each of `pcs`, with recursion folded.
    pub fn stack(&self, pcs: &[u64]) -> Vec<Frame> {
        let physical = Backtrace::from_addresses(pcs).frames;
        let groups: Vec<_> = physical.iter().map(|it| self.frames_at(it.address())).collect();
        let mut frames = Vec::new();
        for (index, (physical, group)) in physical.iter().zip(&groups).enumerate() {
            let start = frames.len();
            frames.extend(group.iter().map(|(frame, _)| frame.clone()));
            // A cycle was counted in the processor's frames.
            frames[start].repeat = physical.repeat.map(|mut repeat| {
                repeat.frames = groups[index..].iter().take(repeat.frames as usize).flatten().count() as u32;
                repeat
            });
            frames[start + group.len() - 1].omitted = physical.omitted;
        }
        owners::assign(frames.iter_mut(), &self.observer.context.my_code);
        frames
    }

    /// A stack for the evaluator. `path` has each instruction with its frame's address, the innermost first.
    pub fn stack_with_scopes(&self, path: impl Iterator<Item = (u64, Option<u64>)>) -> Stack {
        let (mut backtrace, mut entries) = (Backtrace::default(), Vec::new());
        for (physical, (pc, frame_address)) in path.enumerate() {
            backtrace.frames.push(PhysicalFrame { frame_address, ..PhysicalFrame::at(pc) });
            entries.extend(self.frames_at(pc).into_iter().map(|(frame, source)| Entry {
                frame,
                physical,
                source,
            }));
        }
        owners::assign(entries.iter_mut().map(|it| &mut it.frame), &self.observer.context.my_code);
        Stack { backtrace, entries, ..Stack::default() }
    }

    /// The name of the kernel that starts at `entry`.
    pub fn kernel_name(&self, entry: u64) -> String {
        self.frames_at(entry).pop().and_then(|(frame, _)| frame.location.function).unwrap_or_default()
    }
}

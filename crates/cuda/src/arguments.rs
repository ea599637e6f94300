//! A kernel's arguments as they were launched. They are known even without debug info: the cubin has
//! their places, the symbol their types, and the source their names.

use std::ops::Range;

use rankscope_model::gpu::Pointer;
use rankscope_model::report::Variable;

use crate::code::Code;
use crate::cubin::Symbol;
use crate::elf::Fields;
use crate::names;

/// Device memory and the host's heap and stack lie here, and few integers or reals do.
const LIKELY_ADDRESSES: Range<u64> = 1 << 40..1 << 47;
const MOST_POINTERS: usize = 64;
/// How many lines a kernel's list of parameters may take.
const LONGEST_HEADING: usize = 24;

pub struct Argument<'a> {
    pub name: String,
    /// Within the bytes of all.
    pub start: usize,
    type_name: Option<String>,
    bytes: &'a [u8],
}

fn names_in_debug_info(code: &Code, kernel: &Symbol) -> Option<Vec<String>> {
    let function = *code.frames_at(kernel.range.start).pop()?.1.scopes.first()?;
    let parameters = function.children().into_iter().filter(|it| it.tag == gimli::DW_TAG_formal_parameter);
    parameters.map(|it| it.name().map(str::to_owned)).collect()
}

/// The first instruction of a kernel has the line of its name.
fn names_in_source(code: &Code, kernel: &Symbol) -> Option<Vec<String>> {
    let (_, source) = code.frames_at(kernel.range.start).pop()?;
    let (line, function) = (source.line.filter(|_| !source.openmp)?, source.function?);
    let text = code.source(kernel.range.start, &line.file.path).filter(|text| text.doubt.is_none())?;
    let lines = text.lines.iter().skip((line.line as usize).checked_sub(1)?).take(LONGEST_HEADING);
    let heading: String = lines.flat_map(|line| [line.split("//").next().unwrap_or(""), " "]).collect();
    let name = function.split('<').next()?.rsplit("::").next()?;
    let list = heading.split('{').next()?.split_once(&format!("{name}("))?.1.trim_end().strip_suffix(')')?;
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let declared = |item: &str| {
        let (before, name) = item.rsplit_once(|letter| !is_word(letter))?;
        let is_plain = !before.contains(['=', '(', '/']) && name.starts_with(|it: char| !it.is_ascii_digit());
        is_plain.then(|| name.to_owned())
    };
    names::list_items(list).into_iter().map(declared).collect()
}

pub fn of<'a>(code: &Code, kernel: &Symbol, bytes: &'a [u8]) -> Vec<Argument<'a>> {
    let places = code.cubin_at(kernel.range.start).map(|cubin| cubin.parameters(kernel)).unwrap_or_default();
    let fitting = |list: Option<Vec<String>>| list.filter(|list| list.len() == places.len());
    let names = fitting(names_in_debug_info(code, kernel)).or_else(|| fitting(names_in_source(code, kernel)));
    let types = fitting(names::parameter_types(&kernel.name));
    let argument = |(index, place): (usize, &Range<usize>)| {
        Some(Argument {
            name: names.as_ref().map_or_else(|| format!("argument {}", index + 1), |it| it[index].clone()),
            start: place.start,
            type_name: types.as_ref().map(|it| it[index].clone()),
            bytes: bytes.get(place.clone())?,
        })
    };
    places.iter().enumerate().filter_map(argument).collect()
}

impl Argument<'_> {
    fn is_pointer(&self) -> bool {
        let is_its_type = |name: &String| name.ends_with('*') || name.contains("(*)");
        self.bytes.len() == 8 && self.type_name.as_ref().is_some_and(is_its_type)
    }

    fn number(&self) -> Option<String> {
        let mut padded = [0; 8];
        padded.get_mut(..self.bytes.len()).filter(|it| !it.is_empty())?.copy_from_slice(self.bytes);
        let (bits, unused) = (u64::from_le_bytes(padded), 64 - 8 * self.bytes.len());
        Some(match self.type_name.as_deref()? {
            _ if self.is_pointer() && bits == 0 => "NULL".to_owned(),
            _ if self.is_pointer() => format!("{bits:#x}"),
            "float" => format!("{:?}", f32::from_bits(bits as u32)),
            "double" => format!("{:?}", f64::from_bits(bits)),
            "bool" => (bits != 0).to_string(),
            "char" | "signed char" | "short" | "int" | "long" | "long long" => {
                ((bits << unused) as i64 >> unused).to_string()
            }
            name if name.starts_with("unsigned ") && !name.contains(['*', '&']) => bits.to_string(),
            _ => return None,
        })
    }

    /// Structures are left out: their members are not known.
    pub fn variable(&self) -> Option<Variable> {
        Some(Variable {
            name: self.name.clone(),
            value: self.number()?,
            note: Some("as passed to the kernel".to_owned()),
        })
    }

    /// The name of the word at `offset` within the bytes of all arguments.
    pub fn name_of_word(&self, offset: usize) -> Option<String> {
        let distance = offset.checked_sub(self.start).filter(|&it| it < self.bytes.len())?;
        let is_whole = self.is_pointer() || (self.bytes.len() == 8 && self.type_name.is_none());
        Some(if is_whole {
            self.name.clone()
        } else {
            format!("the pointer at byte {distance} of {}", self.name)
        })
    }

    fn pointers(&self) -> Vec<Pointer> {
        let words = self.bytes.chunks_exact(8).map(|word| Fields(word).u64(0)).zip((self.start..).step_by(8));
        let may_be = |address: &u64| {
            self.is_pointer() || (self.number().is_none() && LIKELY_ADDRESSES.contains(address))
        };
        let pointer = |(address, offset)| Some(Pointer { name: self.name_of_word(offset)?, address });
        words.filter(|(address, _)| may_be(address)).filter_map(pointer).collect()
    }
}

pub fn pointers(arguments: &[Argument]) -> Vec<Pointer> {
    arguments.iter().flat_map(Argument::pointers).take(MOST_POINTERS).collect()
}

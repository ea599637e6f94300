//! Where a location that the user names is in a module of GPU code.

use std::collections::BTreeMap;
use std::path::Path;

use rankscope_cuda::code::Code;
use rankscope_cuda::cubin::{Cubin, LineStart, Symbol};
use rankscope_cuda::names;
use rankscope_debug::Spot;
use rankscope_model::Location;

/// Below it are the offsets of functions that are not loaded.
const LOWEST_ADDRESS: u64 = 1 << 28;

fn is_file(path: &str, tail: &str) -> bool {
    Path::new(path).ends_with(tail.trim_start_matches("./"))
}

/// `solve` stands for `ns::solve<float>` too.
fn is_called(full: &str, name: &str) -> bool {
    let (mut bare, mut depth) = (String::new(), 0);
    for letter in full.chars() {
        depth += i32::from(letter == '<');
        bare.extend((depth == 0).then_some(letter));
        depth -= i32::from(letter == '>' && depth > 0);
    }
    [full, &bare].iter().any(|it| it.strip_suffix(name).is_some_and(|it| it.is_empty() || it.ends_with("::")))
}

pub fn name_of(function: &Symbol) -> String {
    let own = function.name.strip_prefix('$').and_then(|it| it.rsplit_once('$')).map(|(_, own)| own);
    names::of_function(own.unwrap_or(&function.name), false).0
}

pub fn functions_called(cubin: &Cubin, name: &str) -> Vec<Symbol> {
    // Demangling all of a library's kernels would take seconds.
    let word = name.split('<').next().unwrap_or(name).rsplit("::").next().unwrap_or(name);
    let is_it = |it: &Symbol| {
        let own = it.name.contains(word).then(|| name_of(it));
        it.name == name || own.is_some_and(|own| is_called(&own, name) || own.strip_suffix('_') == Some(name))
    };
    cubin.functions().into_iter().filter(is_it).collect()
}

/// The line itself if it has code, or else the next one with code in a function around it.
pub fn line_with_code(cubin: &Cubin, file: &str, line: u32) -> Option<LineStart> {
    let nearest = |starts: Vec<LineStart>| {
        let is_around = starts.first().is_some_and(|it| is_file(it.file, file) && it.line <= line)
            && starts.last().is_some_and(|it| it.line >= line);
        let fits =
            |it: &LineStart| (it.line == line || is_around && it.line > line) && is_file(it.file, file);
        starts.into_iter().filter(fits).min_by_key(|it| it.line)
    };
    cubin.lines().functions().filter_map(|(_, starts)| nearest(starts.collect())).min_by_key(|it| it.line)
}

/// Whether the spot is in this module, loaded or not.
pub fn may_have(cubin: &Cubin, spot: &Spot) -> bool {
    match spot {
        Spot::Line { file, line } => line_with_code(cubin, file, *line).is_some(),
        Spot::Function { name, .. } => !functions_called(cubin, name).is_empty() || cubin.mentions(name),
        Spot::Address(_) => true,
        Spot::Offset { .. } => false,
    }
}

pub fn loaded_functions(cubin: &Cubin) -> impl Iterator<Item = Symbol> + use<> {
    cubin.functions().into_iter().filter(|it| it.range.start >= LOWEST_ADDRESS)
}

/// The addresses in the function at which a line starts, in their order.
pub fn line_starts(cubin: &Cubin, function: &Symbol) -> Vec<u64> {
    let own = cubin.lines().functions().filter(|(range, _)| range.contains(&function.range.start));
    let starts = own.flat_map(|(_, starts)| starts).map(|it| it.address);
    let mut starts: Vec<u64> = starts.filter(|it| function.range.contains(it)).collect();
    starts.dedup();
    starts
}

/// Where the function's parameters can be read. Optimised code has no prologue to speak of.
pub fn body(cubin: &Cubin, function: &Symbol) -> u64 {
    let second = cubin.has_variables().then(|| line_starts(cubin, function).get(1).copied());
    second.flatten().unwrap_or(function.range.start)
}

pub fn location(code: &Code, pc: u64) -> Location {
    code.frames_at(pc).into_iter().next().map(|(frame, _)| frame.location).unwrap_or_default()
}

/// The first address in each copy of the code that `level` picks among the frames at an address.
fn first_of_each_copy(
    code: &Code,
    starts: impl Iterator<Item = u64>,
    level: impl Fn(&[Location]) -> Option<usize>,
) -> Vec<u64> {
    let mut firsts = BTreeMap::new();
    for pc in starts {
        let frames: Vec<_> = code.frames_at(pc).into_iter().map(|(frame, _)| frame.location).collect();
        if let Some((level, function)) = level(&frames).zip(code.function_at(pc)) {
            firsts.entry((function.range.start, frames[level + 1..].to_vec())).or_insert(pc);
        }
    }
    firsts.into_values().collect()
}

/// Among the functions that are loaded.
pub fn find(code: &Code, cubin: &Cubin, spot: &Spot) -> Vec<u64> {
    let starts = || {
        let loaded = cubin.lines().functions().filter(|(range, _)| range.start >= LOWEST_ADDRESS);
        loaded.flat_map(|(_, starts)| starts)
    };
    let mut found = match spot {
        Spot::Line { file, line } => {
            let Some(wanted) = line_with_code(cubin, file, *line) else { return Vec::new() };
            let own = starts().filter(|it| it.line == wanted.line && is_file(it.file, file));
            let has_line = |frames: &[Location]| frames.iter().position(|it| it.line == Some(wanted.line));
            first_of_each_copy(code, own.map(|it| it.address), has_line)
        }
        Spot::Function { file, name } => {
            let own = functions_called(cubin, name).into_iter().map(|it| it.range.start);
            let mut found: Vec<u64> = own.filter(|&it| it >= LOWEST_ADDRESS).collect();
            if found.is_empty() && cubin.mentions(name) {
                let is_it = |it: &Location| it.function.as_ref().is_some_and(|it| is_called(it, name));
                let inlined = |frames: &[Location]| frames.split_last()?.1.iter().position(is_it);
                found = first_of_each_copy(code, starts().map(|it| it.address), inlined);
            }
            let is_in = |pc, file| location(code, pc).file.is_some_and(|path| is_file(&path, file));
            found.retain(|&pc| file.as_ref().is_none_or(|file| is_in(pc, file)));
            found
        }
        Spot::Address(address) => {
            let is_code = *address % 16 == 0 && !cubin.functions_at(*address).is_empty();
            return is_code.then_some(*address).into_iter().collect();
        }
        Spot::Offset { .. } => Vec::new(),
    };
    for pc in &mut found {
        if let Some(function) = code.function_at(*pc).filter(|it| it.range.start == *pc) {
            *pc = body(cubin, &function);
        }
    }
    found
}

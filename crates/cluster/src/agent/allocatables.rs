//! Tells Fortran's allocatables from its pointers, by their declarations. Only the latter can leak.

use rankscope_model::frame;
use rankscope_model::heap_check::Place;

const LARGEST_SOURCE: u64 = 8 << 20;

/// A Fortran program's own allocatables last until its end, but a compiler need not keep their addresses.
pub fn is_lasting_allocatable(place: &Place, blocks: u64) -> bool {
    let path = place.location().and_then(|it| it.file.as_deref()).filter(|_| place.is_fortran());
    let Some(path) = path else { return false };
    let is_sane = std::fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() < LARGEST_SOURCE);
    let text = is_sane.then(|| std::fs::read(path).ok()).flatten().unwrap_or_default().to_ascii_lowercase();
    let words = |line: &str| -> Vec<String> {
        let code = line.split('!').next().unwrap_or("").to_ascii_lowercase();
        code.split(|letter: char| !letter.is_alphanumeric() && letter != '_').map(str::to_owned).collect()
    };
    let named = match place.assignee() {
        Some(name) => words(name.rsplit('%').next().unwrap_or(name)),
        None => words(place.text().unwrap_or("")),
    };
    let is_declared = |attribute: &str| {
        String::from_utf8_lossy(&text).lines().filter(|line| line.contains(attribute)).any(|line| {
            let declared = words(line.rsplit("::").next().unwrap_or(line));
            words(line).iter().any(|it| it == attribute)
                && named.iter().any(|it| !it.is_empty() && declared.contains(it))
        })
    };
    let user = frame::user_frame(&place.frames).unwrap_or(0);
    let is_in_main = place.frames[user..].iter().rev().skip(1).all(|it| it.inlined);
    !is_declared("pointer") && ((is_in_main && blocks == 1) || is_declared("allocatable"))
}

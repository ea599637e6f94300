//! The ways in which compute-sanitizer writes a place, from CUDA 11 to 13.
//!
//! ```text
//! fill(float *, int)+0x70 in /src/app.cu:16       0x70 in /src/app.cu:16:fill(float *, int)
//! main in /src/app.cu:65 [0xae61] in /src/app     /src/app.cu:65:main [0xae61]
//! ```

use rankscope_model::{Frame, Location};

pub fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

/// A file, a line, and what follows them after a colon.
fn file_and_line(text: &str) -> Option<(&str, u32, &str)> {
    text.match_indices(':').find_map(|(colon, _)| {
        let (line, rest) = text[colon + 1..].split_once(':').unwrap_or((&text[colon + 1..], ""));
        Some((&text[..colon], line.parse().ok()?, rest))
    })
}

/// Without its parameters, its result's type and the mark of a clone.
fn function_name(signature: &str) -> Option<String> {
    let signature = signature.trim().trim_end_matches(" const");
    let signature =
        signature.strip_prefix("[clone ").and_then(|it| it.split_once("] ")).map_or(signature, |it| it.1);
    let (mut depth, mut end) = (0_i32, signature.len());
    if signature.ends_with(')') {
        let opening = signature.char_indices().rev().find(|&(_, letter)| {
            depth += i32::from(letter == ')') - i32::from(letter == '(');
            depth == 0
        });
        end = opening.map_or(end, |(index, _)| index);
    }
    Some(signature[..end].trim_start_matches("void ").to_owned()).filter(|name| !name.is_empty())
}

pub fn parse(text: &str) -> Frame {
    let mut location = Location::default();
    let mut text = text.trim();
    if let Some((before, after)) = text.rsplit_once("[0x")
        && let Some((offset, module)) = after.split_once(']')
    {
        location.offset = u64::from_str_radix(offset, 16).ok();
        location.module = module.trim().strip_prefix("in ").map(String::from);
        text = before.trim();
    }
    let (mut function, mut place) = text.split_once(" in ").unwrap_or((text, ""));
    if let Some(offset) = hexadecimal(function) {
        (location.function_offset, function, place) = (Some(offset), place, "");
    } else if let Some((name, offset)) =
        function.rsplit_once(['+', ':']).and_then(|(a, b)| Some((a, hexadecimal(b)?)))
    {
        (location.function_offset, function) = (Some(offset), name);
    }
    if let Some((file, line, name)) = file_and_line(if place.is_empty() { function } else { place }) {
        (location.file, location.line) = (Some(file.to_owned()), Some(line).filter(|&line| line != 0));
        function = if place.is_empty() { name } else { function };
        location.function_offset = None;
    }
    location.function = function_name(function);
    Frame { location, ..Frame::default() }
}

#[cfg(test)]
mod tests {
    #[test]
    fn places_of_all_versions_are_read() {
        let cases = [
            ("fill(float *, int)+0x70 in /my src/app.cu:16", "app.cu:16 in fill"),
            ("0x70 in /src/app.cu:16:ns::fill(float *, void (*)(int))", "app.cu:16 in ns::fill"),
            ("fill():0x160 in app.cu:6", "app.cu:6 in fill"),
            ("0x70 in fill(float *)", "fill+0x70"),
            ("void scale<double>(T1 *)+0x50", "scale<double>+0x50"),
            ("[clone kernel(int *)] wait()+0x11f0 in app.cu:42", "app.cu:42 in wait"),
            ("main in /src/app.cu:65 [0xae61] in /src/app", "app.cu:65 in main"),
            ("/src/app.cu:65:main [0xae61]", "app.cu:65 in main"),
            ("step() [0xacd4] in app", "step (app)"),
            (" [0x20d6ea] in libcuda.so.1", "libcuda.so.1+0x20d6ea"),
        ];
        for (text, expected) in cases {
            assert_eq!(super::parse(text).location.to_string(), expected, "{text}");
        }
    }
}

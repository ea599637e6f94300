//! Quantities as people read them. Sizes are powers of 1024, as schedulers count them.

use std::fmt;

#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0 < 1024 {
            return f.write_str(&counted(self.0, "byte"));
        }
        let power = self.0.ilog(1024);
        let amount = self.0 as f64 / 1024_f64.powi(power as i32);
        let unit = ["kB", "MB", "GB", "TB", "PB", "EB"][power as usize - 1];
        let decimals = usize::from(amount < 99.95 && (amount - amount.round()).abs() >= 0.05);
        write!(f, "{amount:.decimals$} {unit}")
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Millis(pub u64);

impl fmt::Display for Millis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let seconds = self.0 / 1000;
        match seconds {
            0 => write!(f, "{} ms", self.0),
            1..60 => write!(f, "{:.1} s", self.0 as f64 / 1e3),
            60..3600 => write!(f, "{} min {} s", seconds / 60, seconds % 60),
            _ => write!(f, "{} h {} min", seconds / 3600, seconds % 3600 / 60),
        }
    }
}

/// "1 block" or "3 blocks".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// "1st", "12th" or "23rd".
pub fn ordinal(number: u64) -> String {
    let ending = match (number % 10, number % 100) {
        (_, 11..=13) => "th",
        (1, _) => "st",
        (2, _) => "nd",
        (3, _) => "rd",
        _ => "th",
    };
    format!("{number}{ending}")
}

/// Whether a source file is Fortran, as far as its name tells.
pub fn is_fortran(path: &str) -> bool {
    let known = ["f", "for", "ftn", "fpp", "f77", "f90", "f95", "f03", "f08", "f18", "fypp", "cuf"];
    path.rsplit_once('.')
        .is_some_and(|(_, extension)| known.iter().any(|it| extension.eq_ignore_ascii_case(it)))
}

/// "a, b, c", and of a long list the first few "and 20 more".
pub fn abridged<T: std::borrow::Borrow<str>>(names: &[T]) -> String {
    const SHOWN: usize = 8;
    match names.len().saturating_sub(SHOWN) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..SHOWN].join(", ")),
    }
}

/// The last component of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

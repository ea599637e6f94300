//! Quantities as people read them. Sizes are powers of 1024, as schedulers count them.

use std::fmt;

#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0 < 1024 {
            return write!(f, "{} byte{}", self.0, if self.0 == 1 { "" } else { "s" });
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

/// The last component of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

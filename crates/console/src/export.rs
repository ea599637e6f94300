//! Writes arrays as NumPy's files and as CSV, a piece at a time.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use rankscope_debug::Elements;
use rankscope_model::Rank;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Npy,
    Csv,
}

impl Format {
    pub fn of(file: &str) -> Option<Self> {
        match file.rsplit_once('.')?.1 {
            "npy" => Some(Self::Npy),
            "csv" => Some(Self::Csv),
            _ => None,
        }
    }
}

/// A file that takes its name only when it is complete.
pub struct Sheet {
    format: Format,
    path: PathBuf,
    draft: PathBuf,
    file: BufWriter<File>,
    has_heading: bool,
}

impl Sheet {
    pub fn create(path: &Path, format: Format) -> Result<Self, String> {
        let draft = path.with_extension(format!("{}.part", std::process::id()));
        let file = File::create_new(&draft).map_err(|error| cannot_write(path, error))?;
        Ok(Self { format, path: path.to_owned(), draft, file: BufWriter::new(file), has_heading: false })
    }

    /// `fetch` gives the elements from a position on. Gives their number.
    pub fn add(
        &mut self,
        rank: Rank,
        mut fetch: impl FnMut(u64) -> Result<Elements, String>,
    ) -> Result<u64, String> {
        let mut piece = fetch(0)?;
        let size = piece.dtype.get(2..).and_then(|size| size.parse::<usize>().ok()).filter(|&size| size > 0);
        let size = size.ok_or_else(|| format!("elements of the type {} cannot be exported", piece.dtype))?;
        let count = piece.dimensions.iter().fold(1_u64, |count, (_, length)| count.saturating_mul(*length));
        if !std::mem::replace(&mut self.has_heading, true) {
            self.write(&if self.format == Format::Npy { npy_header(&piece) } else { csv_heading(&piece) })?;
        }
        let mut done = 0;
        while done < count {
            if done > 0 {
                piece = fetch(done)?;
            }
            if piece.bytes.len() < size {
                return Err(format!("rank {rank} could read only {done} of the {count} elements"));
            }
            match self.format {
                Format::Npy => self.write(&piece.bytes)?,
                Format::Csv => {
                    for (position, bytes) in (done..).zip(piece.bytes.chunks_exact(size)) {
                        let value =
                            number(&piece.dtype, bytes).ok_or("these elements can be saved only as .npy")?;
                        self.write(format!("{rank},{}{value}\n", subscripts(&piece, position)).as_bytes())?;
                    }
                }
            }
            done += (piece.bytes.len() / size) as u64;
        }
        Ok(count)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), String> {
        self.file.write_all(bytes).map_err(|error| cannot_write(&self.path, error))
    }

    pub fn finish(mut self) -> Result<(), String> {
        let done = self.file.flush().and_then(|()| fs::rename(&self.draft, &self.path));
        done.map_err(|error| cannot_write(&self.path, error))
    }
}

impl Drop for Sheet {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.draft);
    }
}

fn cannot_write(path: &Path, error: std::io::Error) -> String {
    format!("cannot write {}: {error}", path.display())
}

/// Version 1.0 of the format, in which the data starts at a multiple of 64 bytes.
fn npy_header(array: &Elements) -> Vec<u8> {
    const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
    let shape: String = array.dimensions.iter().map(|(_, length)| format!("{length},")).collect();
    let order = if array.is_column_major { "True" } else { "False" };
    let fields = format!("{{'descr': '{}', 'fortran_order': {order}, 'shape': ({shape})}}", array.dtype);
    let before = MAGIC.len() + 2;
    let width = (before + fields.len() + 1).next_multiple_of(64) - before - 1;
    [MAGIC, &(width as u16 + 1).to_le_bytes(), format!("{fields:width$}\n").as_bytes()].concat()
}

fn csv_heading(array: &Elements) -> Vec<u8> {
    let subscripts: String =
        ('i'..='z').take(array.dimensions.len()).map(|name| format!("{name},")).collect();
    let value = if array.dtype.get(1..2) == Some("c") { "real,imaginary" } else { "value" };
    format!("rank,{subscripts}{value}\n").into_bytes()
}

/// As the source would write them, each followed by a comma.
fn subscripts(array: &Elements, mut position: u64) -> String {
    let mut subscript = |&(lower, length): &(i64, u64)| {
        let index = position % length.max(1);
        position /= length.max(1);
        format!("{},", i128::from(lower) + i128::from(index))
    };
    match array.is_column_major {
        true => array.dimensions.iter().map(subscript).collect(),
        false => {
            array.dimensions.iter().rev().map(&mut subscript).collect::<Vec<_>>().into_iter().rev().collect()
        }
    }
}

fn number(dtype: &str, bytes: &[u8]) -> Option<String> {
    let widened = |filler: u8| {
        let mut wide = [filler; 16];
        wide.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(wide)
    };
    Some(match (dtype.get(1..2)?, bytes.len()) {
        ("f", 4) => format!("{:?}", f32::from_le_bytes(bytes.try_into().ok()?)),
        ("f", 8) => format!("{:?}", f64::from_le_bytes(bytes.try_into().ok()?)),
        ("c", size) => format!("{},{}", number("<f", &bytes[..size / 2])?, number("<f", &bytes[size / 2..])?),
        ("i", _) => i128::from_le_bytes(widened(if *bytes.last()? < 0x80 { 0 } else { 0xff })?).to_string(),
        ("u" | "b", _) => u128::from_le_bytes(widened(0)?).to_string(),
        _ => return None,
    })
}

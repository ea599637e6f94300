//! `rankscope report`

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use rankscope_model::Report;
use rankscope_model::report::FORMAT;

use crate::output::Output;
use crate::text::{self, Detail, Style};

const LARGEST_REPORT: u64 = 1 << 30;

/// Show a saved report, or convert it
#[derive(clap::Args)]
pub struct Arguments {
    /// A report that was saved as .json or .html
    file: PathBuf,

    /// Convert it to .html, .xml, .json or .txt instead of showing it; may be repeated
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, std::io::Error),
    #[error(
        "{0} is not a report of rankscope's: {1}\nhelp: give the file that `--output` wrote as .json or .html"
    )]
    NotAReport(PathBuf, String),
    #[error(
        "{0} has format {1}, and this rankscope reads up to {FORMAT}\nhelp: use the rankscope that wrote it, or a newer one"
    )]
    TooNew(PathBuf, u64),
}

pub fn read(path: &Path) -> Result<Report, ReadError> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| match file.metadata()?.len() > LARGEST_REPORT {
        true => Err(std::io::Error::other("it is larger than 1 GB, and no report is")),
        false => file.take(LARGEST_REPORT).read_to_end(&mut bytes),
    });
    read.map_err(|error| ReadError::Unreadable(path.to_owned(), error))?;
    let refuse = |why: &dyn ToString| ReadError::NotAReport(path.to_owned(), why.to_string());
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let in_page = rankscope_page::html::extract(json, LARGEST_REPORT);
    let value =
        in_page.unwrap_or_else(|| Ok(serde_json::from_slice(json)?)).map_err(|error| refuse(&error))?;
    match value["format"].as_u64() {
        None => Err(refuse(&"it has no `format`")),
        Some(format) if format > FORMAT.into() => Err(ReadError::TooNew(path.to_owned(), format)),
        Some(_) => serde_json::from_value(value).map_err(|error| refuse(&error)),
    }
}

pub fn execute(arguments: Arguments) -> crate::Outcome {
    let outputs = Output::checked(&arguments.output)?;
    let report = read(&arguments.file)?;
    for output in &outputs {
        output.write(&report)?;
    }
    if outputs.is_empty() {
        let shown = text::render(&report, Detail::Full, Style::of(&std::io::stdout()));
        std::io::stdout().write_all(shown.as_bytes())?;
    }
    Ok(0)
}

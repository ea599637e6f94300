//! Writes reports to files, atomically: a reader sees the old report or the new one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rankscope_model::Report;

use crate::text::{self, Detail, Style};

#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error("cannot tell a format from the name {0}\nhelp: end it with .html, .xml, .json or .txt")]
    UnknownFormat(PathBuf),
    #[error("cannot write {0}: {1}\nhelp: name a file in a folder that exists and that you may write to")]
    Unwritable(PathBuf, io::Error),
}

#[derive(Clone, Copy)]
enum Format {
    Json,
    Text,
    Html,
    Xml,
}

#[derive(Clone)]
pub struct Output {
    path: PathBuf,
    format: Format,
    /// The permissions before the umask.
    mode: u32,
}

/// A name beside `path` that no other process on any node uses.
fn draft_of(path: &Path) -> PathBuf {
    path.with_file_name(format!(".rankscope-{}-{}.tmp", rankscope_cluster::host_name(), std::process::id()))
}

/// Never opens what is there: in a shared folder that may be another user's link.
fn create(draft: &Path, mode: u32) -> io::Result<File> {
    let _ = fs::remove_file(draft);
    File::options().write(true).create_new(true).mode(mode).open(draft)
}

/// Only writing shows whether a folder can be written: permissions do not tell of read-only mounts.
fn try_writing_beside(path: &Path) -> io::Result<()> {
    let draft = draft_of(path);
    create(&draft, 0o600).and_then(|_| fs::remove_file(&draft))
}

pub fn check_folder(folder: &Path) -> Result<(), OutputError> {
    let tried = fs::create_dir_all(folder).and_then(|()| try_writing_beside(&folder.join("core")));
    tried.map_err(|error| OutputError::Unwritable(folder.to_owned(), error))
}

impl Output {
    pub fn new(path: &Path) -> Result<Self, OutputError> {
        let format = match path.extension().map(|it| it.to_string_lossy().to_lowercase()).as_deref() {
            Some("json") => Format::Json,
            Some("txt") => Format::Text,
            Some("html" | "htm") => Format::Html,
            Some("xml") => Format::Xml,
            _ => return Err(OutputError::UnknownFormat(path.to_owned())),
        };
        // Renaming over a link would replace the link, not the file that it names.
        let path =
            if path.is_symlink() { path.canonicalize().unwrap_or(path.to_owned()) } else { path.to_owned() };
        Ok(Self { path, format, mode: 0o666 })
    }

    /// For a report that nobody asked for: it has the program's data and source.
    pub fn private(self) -> Self {
        Self { mode: 0o600, ..self }
    }

    /// Refuses now what could not be written hours from now.
    pub fn checked(paths: &[PathBuf]) -> Result<Vec<Self>, OutputError> {
        let check = |path: &PathBuf| {
            let output = Self::new(path)?;
            let tried = match output.path.metadata() {
                Ok(status) if !status.is_file() => Err(io::Error::other("it is not a regular file")),
                Ok(_) => File::options().append(true).open(&output.path).map(drop),
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                Err(error) => Err(error),
            };
            let tried = tried.and_then(|()| try_writing_beside(&output.path));
            tried.map(|()| output).map_err(|error| OutputError::Unwritable(path.clone(), error))
        };
        paths.iter().map(check).collect()
    }

    /// `report.node7.json` for `report.json`.
    pub fn for_host(&self, host: &str) -> Self {
        let extension = self.path.extension().unwrap_or_default().to_string_lossy();
        Self { path: self.path.with_extension(format!("{host}.{extension}")), ..*self }
    }

    /// The page of the same name.
    pub fn as_page(&self) -> Self {
        Self { path: self.path.with_extension("html"), format: Format::Html, ..*self }
    }

    pub fn name(&self) -> String {
        self.path.display().to_string()
    }

    pub fn write(&self, report: &Report) -> Result<(), OutputError> {
        let draft = draft_of(&self.path);
        let written = || {
            let contents = match self.format {
                Format::Json => serde_json::to_string_pretty(report)? + "\n",
                Format::Text => text::render(report, Detail::Full, Style::PLAIN),
                Format::Html => {
                    let brief = text::render(report, Detail::Brief, Style::PLAIN);
                    rankscope_page::html::render(serde_json::to_value(report)?, text::title(&brief), &brief)?
                }
                Format::Xml => rankscope_page::xml::render(&serde_json::to_value(report)?),
            };
            create(&draft, self.mode)?.write_all(contents.as_bytes())?;
            fs::rename(&draft, &self.path)
        };
        written().map_err(|error| {
            let _ = fs::remove_file(&draft);
            OutputError::Unwritable(self.path.clone(), error)
        })
    }

    /// Takes back a report that said only that the job was running, and its page.
    pub fn remove(&self) {
        let is_ours = |report: Report| report.findings.is_empty() || !report.job.finished;
        if fs::read(&self.path)
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .is_some_and(is_ours)
        {
            let _ = fs::remove_file(&self.path);
            let _ = fs::remove_file(self.as_page().path);
        }
    }
}

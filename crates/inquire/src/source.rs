//! Lines of source.

use rankscope_debug::{Answer, Refusal, Reply, Spot};
use rankscope_inspect::source::{self, Ages};
use rankscope_inspect::stack::is_scripted;
use rankscope_observe::Observer;

use crate::Standpoint;
use crate::locator::{self, catalog};

struct File {
    path: String,
    md5: Option<[u8; 16]>,
    /// When the binary that has it was written.
    built: Option<(i64, i64)>,
}

/// Of several files with the name, the frame's own is meant.
fn file_named(here: &Standpoint, name: &str) -> Result<File, Refusal> {
    let own = here.entry().and_then(|entry| entry.frame.location.file.as_ref());
    let frames =
        here.thread.stack.entries.iter().map(|entry| &entry.frame).filter(|frame| is_scripted(frame));
    let mut scripts = frames.filter_map(|frame| frame.location.file.clone());
    if let Some(path) = scripts.find(|path| path == name || path.ends_with(&format!("/{name}"))) {
        return Ok(File { path, md5: None, built: None });
    }
    let found = catalog::files_named(here.target(), name);
    let (file, loaded) = match (found.iter().find(|(file, _)| Some(&file.path) == own), &found[..]) {
        (Some(one), _) | (None, [one]) => one,
        (None, []) => return Err(Refusal::NoSuchSpot(catalog::explain_file(here.target(), name))),
        (None, [(first, _), (second, _), ..]) => {
            let why = format!("`{name}` may be {} or {}; write its folder too", first.path, second.path);
            return Err(Refusal::Because(why));
        }
    };
    Ok(File { path: file.path.clone(), md5: file.md5, built: loaded.binary.modified() })
}

fn place(observer: &Observer, here: &Standpoint, spot: Option<&Spot>) -> Result<(File, u32), Refusal> {
    let location = match spot {
        Some(Spot::Line { file, line }) => return Ok((file_named(here, file)?, *line)),
        Some(spot) => locator::require(here.target(), spot)?.swap_remove(0).location,
        None => here.entry().map(|entry| entry.frame.location.clone()).unwrap_or_default(),
    };
    let Some((path, line)) = location.file.clone().zip(location.line) else {
        let name = location.function.as_deref().unwrap_or("this code");
        return Err(Refusal::because(format!("{name} has no debug info, so its source is unknown")));
    };
    if spot.is_some() {
        return Ok((file_named(here, &path)?, line));
    }
    let md5 = here.entry().and_then(|entry| entry.source.line?.file.md5);
    let built = observer.ages(here.target(), &here.thread.stack, here.index()).binary;
    Ok((File { path, md5, built: built.filter(|_| !here.is_scripted()) }, line))
}

pub fn list(observer: &Observer, here: &Standpoint, spot: Option<&Spot>, before: u32, after: u32) -> Answer {
    let (File { path, md5, built }, line) = place(observer, here, spot)?;
    let text = source::read(&path, md5, Ages { binary: built, job: observer.job_started })
        .map_err(Refusal::Because)?;
    let (first_line, count) = (line.saturating_sub(before).max(1), text.lines.len());
    if first_line as usize > count {
        return Err(Refusal::because(format!("{path} has only {count} lines")));
    }
    let lines =
        text.lines.into_iter().take(line.saturating_add(after) as usize).skip(first_line as usize - 1);
    let own = here.entry().map(|entry| &entry.frame.location).filter(|it| it.file.as_ref() == Some(&path));
    Ok(Reply::Source { marked: own.and_then(|it| it.line), file: path, first_line, lines: lines.collect() })
}

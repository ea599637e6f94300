//! Observes a job through the cores of its ranks.
//!
//! It takes two passes, since ranks are compared with the one that failed, whose core may come last.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rankscope_inspect::elf::{build_id_of_file, hex, open_regular};
use rankscope_model::end::End;
use rankscope_model::gpu::Event;
use rankscope_model::units::{abridged, file_name};
use rankscope_model::{Observation, Rank, RankSet, Signal};
use rankscope_observe::{Observer, Subject, Thread};

use crate::ending::{self, Failure};
use crate::files::{self, Candidate};
use crate::gpu;
use crate::ranks::{self, Claim, Origin};
use crate::read::{Core, CoreError};

/// Beyond these, a core is opened again for the second pass.
pub const MOST_OPEN: usize = 128;
pub const MOST_SCRATCH_BYTES: u64 = 1 << 30;
/// Of notes on single files, which a full disk may make true of every rank's.
const MOST_FILE_NOTES: usize = 6;

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error("{} {error}", path.display())]
    Unusable { path: PathBuf, error: CoreError },
    #[error("{} {error}", path.display())]
    UnusableDump { path: PathBuf, error: rankscope_cuda::DumpError },
    #[error(
        "found no core file in {0}\nhelp: `ulimit -c` and /proc/sys/kernel/core_pattern say whether and where \
         cores are written; `rankscope run --save-cores` needs neither"
    )]
    NoCores(String),
    #[error(
        "there are only GPU dumps, and the debugger needs a core\nhelp: `rankscope core` explains GPU dumps"
    )]
    OnlyGpuDumps,
    #[error("{} cannot be read: {error}", path.display())]
    UnreadableBinary { path: PathBuf, error: std::io::Error },
    #[error(
        "{} is not a binary of these cores: its build id is {found}, and that of {name} is {wanted}\n\
         help: name the very file that ran; in a rebuilt one, lines and variables are elsewhere",
        path.display()
    )]
    WrongBinary { path: PathBuf, found: String, name: String, wanted: String },
}

struct Seen {
    file: Candidate,
    origin: Origin,
    outline: Option<End>,
    threads: Vec<u32>,
    open: Option<(Core, Option<Failure>)>,
}

/// Binaries by path, and the build ids that cores have for them.
type BuildIds = BTreeSet<(String, Option<Vec<u8>>)>;

fn open(path: &Path, observer: &Observer) -> Result<(Core, Option<Failure>), CoreError> {
    let core = Core::open(path, &observer.context)?;
    let failure = Failure::find(&core);
    Ok((core, failure))
}

#[derive(Default)]
struct FirstPass {
    seen: Vec<Seen>,
    dumps: Vec<gpu::Examined>,
    file_notes: Vec<String>,
    build_ids: BuildIds,
    program: String,
}

impl FirstPass {
    fn over(paths: &[PathBuf], observer: &Observer, with_build_ids: bool) -> Result<Self, JobError> {
        let (mut pass, mut failed, mut scratch_bytes) = (Self::default(), Vec::new(), 0);
        for file in files::candidates(paths) {
            if gpu::is_dump(&file.path) {
                match gpu::examine(&file.path, observer) {
                    Ok(dump) => pass.dumps.push(dump),
                    Err(error) => failed.push(error),
                }
                continue;
            }
            let (core, failure) = match open(&file.path, observer) {
                Ok(opened) => opened,
                Err(error @ CoreError::Unreadable(_)) if file.modified.is_none() => {
                    return Err(JobError::Unusable { path: file.path, error });
                }
                Err(CoreError::NotACore) if !file.is_named => continue,
                Err(CoreError::Empty | CoreError::Unreadable(_) | CoreError::BadCompression(_))
                    if !file.is_expected() =>
                {
                    continue;
                }
                Err(error) => {
                    failed.push(JobError::Unusable { path: file.path, error });
                    continue;
                }
            };
            pass.file_notes.extend(core.loss().map(|loss| format!("{} {loss}", file.path.display())));
            if with_build_ids {
                pass.build_ids.extend(core.build_ids().map(|(path, id)| (path.to_owned(), id)));
                pass.program = core.target.program.clone();
            }
            scratch_bytes += core.dump.contents.scratch_bytes;
            let stays_open =
                pass.seen.is_empty() || (pass.seen.len() < MOST_OPEN && scratch_bytes <= MOST_SCRATCH_BYTES);
            let (origin, outline) = (Origin::of(&core), failure.as_ref().map(|it| it.outline(&core)));
            let threads = core.threads().iter().map(|thread| thread.tid as u32).collect();
            pass.seen.push(Seen {
                file,
                origin,
                outline,
                threads,
                open: stays_open.then_some((core, failure)),
            });
        }
        if pass.seen.is_empty() && pass.dumps.is_empty() {
            let names: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
            return Err(failed.into_iter().next().unwrap_or(JobError::NoCores(names.join(", "))));
        }
        pass.file_notes.extend(failed.iter().map(JobError::to_string));
        Ok(pass)
    }

    /// A binary that the user names and no core has is a mistake, and must not be passed over in silence.
    fn check(&self, path: &Path) -> Result<(), JobError> {
        let file = open_regular(path)
            .map_err(|error| JobError::UnreadableBinary { path: path.to_owned(), error })?;
        let (found, text) = (build_id_of_file(&file), path.to_string_lossy());
        let is_namesake = |known: &str| file_name(known) == file_name(&text);
        if self
            .build_ids
            .iter()
            .any(|(known, id)| if id.is_some() { *id == found } else { is_namesake(known) })
        {
            return Ok(());
        }
        let meant =
            self.build_ids.iter().max_by_key(|(known, _)| (is_namesake(known), *known == self.program));
        let (name, wanted) = meant.cloned().unwrap_or_default();
        let unknown = || format!("not in the core, so the file must be called {}", file_name(&name));
        let (found, wanted) =
            (found.as_deref().map_or("missing".to_owned(), hex), wanted.as_deref().map_or_else(unknown, hex));
        Err(JobError::WrongBinary { path: path.to_owned(), found, name, wanted })
    }
}

fn survey(observer: &Observer, rank: Rank, core: &Core, failure: Option<Failure>, into: &mut Observation) {
    let failed = failure.map(|failure| failure.thread);
    let others =
        core.threads().iter().filter(|state| failed.as_ref().is_none_or(|it| it.state.tid != state.tid));
    let mut threads: Vec<Thread> = others.map(|state| ending::unwind(core, state)).collect();
    threads.extend(failed);
    threads.sort_by_key(|thread| !thread.is_main);
    let first = into.ends.first().filter(|end| !end.ranks.contains(rank)).cloned();
    observer.survey(Subject { rank, target: &core.target }, &threads, first.as_ref(), into);
}

/// A dump does not tell its rank. It is that of the one core which has a thread that it names; the
/// driver's abort in that core is then no end of its own.
fn place_dumps(
    dumps: Vec<gpu::Examined>,
    cores: &mut BTreeMap<Rank, Seen>,
    into: &mut Observation,
) -> Vec<End> {
    let is_alone = cores.is_empty() && dumps.len() == 1;
    let (mut ends, mut numbered) = (Vec::new(), Vec::new());
    for gpu::Examined { name, end, host_threads } in dumps {
        let mut owners =
            cores.iter_mut().filter(|(_, core)| core.threads.iter().any(|it| host_threads.contains(it)));
        let rank = match (owners.next(), owners.next()) {
            (Some((rank, core)), None) => {
                core.outline.take_if(|end| end.ending.signal() == Some(Signal::ABRT));
                *rank
            }
            _ => {
                let rank = Rank(into.size);
                into.size = into.size.saturating_add(1);
                into.watched.add(&rank.into());
                numbered.push(format!("{name} is called rank {rank}"));
                rank
            }
        };
        // A kernel that was only running is no cause of another's fault.
        let is_running = end.gpu.as_ref().is_some_and(|gpu| gpu.event == Event::Running);
        ends.push(End { ranks: rank.into(), at: if is_running { ending::OWN_DOING } else { end.at }, ..end });
    }
    if !is_alone && !numbered.is_empty() {
        let list = abridged(&numbered);
        into.notes
            .insert(format!("a GPU dump does not tell its rank, so these numbers are not MPI's: {list}"));
    }
    ends
}

/// `paths` are cores and GPU dumps, or folders of them. `binaries` are the files that the user has named as theirs.
pub fn observe(
    paths: &[PathBuf],
    binaries: &[PathBuf],
    observer: &Observer,
) -> Result<Observation, JobError> {
    Ok(observe_with_files(paths, binaries, observer)?.0)
}

/// Also gives each rank's core.
pub fn observe_with_files(
    paths: &[PathBuf],
    binaries: &[PathBuf],
    observer: &Observer,
) -> Result<(Observation, BTreeMap<Rank, PathBuf>), JobError> {
    let pass = FirstPass::over(paths, observer, !binaries.is_empty())?;
    // A GPU dump has its code inside it.
    binaries.iter().filter(|_| !pass.seen.is_empty()).try_for_each(|path| pass.check(path))?;
    let FirstPass { seen, dumps, mut file_notes, .. } = pass;
    let claim = |it: &Seen| Claim {
        name: it.file.path.display().to_string(),
        origin: it.origin.clone(),
        modified: it.file.modified,
        has_failed: it.outline.is_some(),
    };
    let numbering = ranks::number(&seen.iter().map(claim).collect::<Vec<_>>());
    let mut members: BTreeMap<Rank, Seen> =
        numbering.ranks.iter().zip(seen).filter_map(|(rank, seen)| Some(((*rank)?, seen))).collect();
    let mut observation = Observation { size: numbering.size, ..Observation::default() };
    observation.watched = members.keys().copied().collect();
    observation.notes.extend(numbering.notes);
    let files = members.iter().map(|(rank, member)| (*rank, member.file.path.clone())).collect();
    let gpu_ends = place_dumps(dumps, &mut members, &mut observation);
    for (&rank, member) in &mut members {
        if let Some(end) = member.outline.take() {
            observation.add_end(End { ranks: rank.into(), ..end });
        }
    }
    if observation.ends.first().is_some_and(|end| end.at <= ending::OWN_DOING) {
        observation.known_since = Some(ending::OWN_DOING);
    }
    // Each way of ending is described by its first rank, and the first of all is what the others are compared with.
    let speakers: Vec<Rank> = observation.ends.iter().filter_map(|end| end.ranks.first()).collect();
    let order: Vec<Rank> = speakers.iter().chain(members.keys()).copied().collect();
    for (index, rank) in order.into_iter().enumerate() {
        let Some(Seen { file, open: opened, .. }) = members.remove(&rank) else { continue };
        let (core, failure) = opened
            .map_or_else(|| open(&file.path, observer), Ok)
            .map_err(|error| JobError::Unusable { path: file.path, error })?;
        if let (Some(end), Some(failure)) = (observation.ends.get_mut(index), &failure) {
            *end = End { ranks: end.ranks.clone(), at: end.at, ..failure.describe(observer, &core, rank) };
        }
        survey(observer, rank, &core, failure, &mut observation);
    }
    for end in gpu_ends {
        observation.known_since = observation.known_since.or(Some(ending::OWN_DOING));
        observation.add_end(end);
    }
    let without_core = RankSet::below(observation.size).without(&observation.watched);
    if !without_core.is_empty() {
        observation.missing.insert("no core".to_owned(), without_core);
    }
    if file_notes.len() > MOST_FILE_NOTES {
        let more = file_notes.split_off(MOST_FILE_NOTES - 1).len();
        file_notes.push(format!("{more} more files are cut short or cannot be used"));
    }
    observation.notes.extend(file_notes);
    observation.notes.extend(observer.context.problems());
    observation.compilers = observer.context.compilers.names();
    Ok((observation, files))
}

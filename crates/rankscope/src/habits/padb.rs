//! padb's flags, as `rankscope stacks`, `jobs` and `core`.

use std::ffi::OsString;

use rankscope_attach::{local_jobs, slurm};

use super::Words;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Meaning {
    /// `stacks` does so anyway.
    Usual,
    Full,
    FullReport,
    Watch,
    AllJobs,
    AnyJob,
    ShowJobs,
    Configure,
    Core,
    Executable,
    Otherwise(&'static str),
}

const FLAGS: &[(&[&str], Meaning)] = &[
    (&["-x", "--stack-trace", "-t", "--tree", "-c", "--compress", "-C", "--compress-long"], Meaning::Usual),
    (&["-j", "--deadlock", "--strip-below-main", "--strip-above-wait", "--core-stack"], Meaning::Usual),
    (&["-X", "--stack-trace-full", "--nostrip-below-main", "--nostrip-above-wait"], Meaning::Full),
    (&["-Q", "--mpi-queue", "-q", "--message-queue", "--proc-summary", "--proc-info"], Meaning::Full),
    (&["--full-report"], Meaning::FullReport),
    (&["--mpi-watch"], Meaning::Watch),
    (&["-a", "--all"], Meaning::AllJobs),
    (&["-A", "--any"], Meaning::AnyJob),
    (&["--show-jobs"], Meaning::ShowJobs),
    (&["-O", "--config-option"], Meaning::Configure),
    (&["--core"], Meaning::Core),
    (&["--exe"], Meaning::Executable),
    (
        &["-r", "--rank"],
        Meaning::Otherwise(
            "give `stacks` that rank's PID, or use `on RANK backtrace` in `rankscope debug --attach`",
        ),
    ),
    (
        &["-u", "--user"],
        Meaning::Otherwise("only your own jobs can be looked into; `rankscope jobs` lists them"),
    ),
    (&["--kill", "--signal"], Meaning::Otherwise("use `scancel --signal`, or `kill` on the launcher")),
    (
        &["--list-rmgrs"],
        Meaning::Otherwise("no resource manager needs naming; `rankscope jobs` lists what is found"),
    ),
];

fn meaning(name: &str) -> Option<Meaning> {
    FLAGS.iter().find(|(names, _)| names.contains(&name)).map(|(_, meaning)| *meaning)
}

/// Short flags may be bundled, as in `-axt`, and `-O` may have its value attached.
fn unbundled(name: &str) -> Vec<String> {
    match name.strip_prefix('-').filter(|letters| !letters.starts_with('-')) {
        Some(letters) => {
            let end = letters.find('O').map_or(letters.len(), |at| at + 1);
            letters[..end].chars().map(|letter| format!("-{letter}")).collect()
        }
        None => vec![name.to_owned()],
    }
}

pub fn is_flag(word: &str) -> bool {
    let names = unbundled(word.split('=').next().unwrap_or(word));
    word == "--watch" || (!names.is_empty() && names.iter().all(|name| meaning(name).is_some()))
}

fn running_in_slurm() -> Vec<String> {
    slurm::own_jobs().into_iter().flatten().filter(|job| !job.nodes.is_empty()).map(|job| job.id).collect()
}

/// What to give to `stacks` for the user's one job, or for the first.
fn own_job(takes_any: bool) -> Result<String, String> {
    let mut jobs: Vec<String> = running_in_slurm().iter().map(|id| format!("--job={id}")).collect();
    if jobs.is_empty() {
        jobs.extend(local_jobs().iter().map(|job| job.pid.to_string()));
    }
    match jobs.as_slice() {
        [] => Err("you have no running job in Slurm, and no ranks on this node".to_owned()),
        [first, rest @ ..] if takes_any || rest.is_empty() => Ok(first.clone()),
        all => {
            Err(all.iter().fold(format!("you have {} jobs; look into each with", all.len()), |text, job| {
                format!("{text}\n  rankscope stacks {job}")
            }))
        }
    }
}

pub fn translate(stacks: &clap::Command, mut words: Words) -> Result<Vec<OsString>, String> {
    let (mut options, mut said) = (Vec::<OsString>::new(), Vec::new());
    let (mut job, mut manager, mut files) = (None, None, Vec::new());
    while !words.0.is_empty() {
        let Some(mut flag) = words.next_flag() else {
            options.extend(job.take());
            job = words.0.pop_front();
            continue;
        };
        if !is_flag(&flag.name) || flag.name == "--watch" {
            options.extend(words.own(stacks, &flag).unwrap_or(vec![flag.typed]));
            continue;
        }
        if let Some((_, key)) = flag.name.split_once('O').filter(|(_, key)| !key.is_empty()) {
            flag.attached = Some(format!("{key}={}", flag.attached.unwrap_or_default()));
        }
        for (name, meaning) in unbundled(&flag.name).iter().filter_map(|name| Some((name, meaning(name)?))) {
            match meaning {
                Meaning::Otherwise(way) => return Err(format!("padb's {name} is not taken here: {way}")),
                Meaning::FullReport => job = Some(words.value_of(&flag)?.into()),
                Meaning::Core => files.push(words.value_of(&flag)?),
                Meaning::Executable => files.push(format!("--binary={}", words.value_of(&flag)?)),
                Meaning::Configure => {
                    let setting = words.value_of(&flag)?;
                    manager = setting.strip_prefix("rmgr=").map(str::to_owned).or(manager);
                    if setting.starts_with("stack-shows-") && setting.ends_with("=1") {
                        crate::text::tell(&format!(
                            "rankscope: in place of {setting}, --print EXPR shows a value on every rank\n"
                        ));
                    }
                }
                _ => {}
            }
            said.push(meaning);
        }
    }
    if said.contains(&Meaning::ShowJobs) {
        return Ok(vec!["jobs".into()]);
    }
    if said.contains(&Meaning::Core) {
        return Ok(["core".into()]
            .into_iter()
            .chain(options)
            .chain(files.into_iter().map(Into::into))
            .collect());
    }
    let has =
        |options: &[OsString], name: &str| options.iter().any(|it| it.to_string_lossy().starts_with(name));
    if (said.contains(&Meaning::Full) || said.contains(&Meaning::FullReport)) && !has(&options, "--full") {
        options.push("--full".into());
    }
    if said.contains(&Meaning::Watch) && !has(&options, "--watch") {
        options.push("--watch".into());
    }
    let is_slurms = |id: &OsString| match manager.as_deref() {
        Some(manager) => manager == "slurm",
        None => !said.is_empty() && running_in_slurm().iter().any(|it| id == it.as_str()),
    };
    match job {
        Some(id) if is_slurms(&id) => options.extend(["--job".into(), id]),
        Some(pid) => options.push(pid),
        None if said.contains(&Meaning::AllJobs) || said.contains(&Meaning::AnyJob) => {
            options.push(own_job(said.contains(&Meaning::AnyJob))?.into());
        }
        None => {}
    }
    Ok(["stacks".into()].into_iter().chain(options).collect())
}

//! `ddt --offline`, as `rankscope run`.

use std::ffi::OsString;

use super::Words;

/// DDT starts the launcher itself if it is given a number of processes.
fn launcher() -> Result<&'static str, String> {
    let is_there = |name: &&str| rankscope_cluster::environment::on_path(name).is_some();
    let is_in_allocation = std::env::var_os("SLURM_JOB_ID").is_some();
    let mut launchers = ["mpirun", "mpiexec"].into_iter().chain(is_in_allocation.then_some("srun"));
    launchers.find(is_there).ok_or(
        "found no launcher for -n; write the launch line, as in `rankscope run -- srun -n 4 ./app`"
            .to_owned(),
    )
}

pub fn translate(run: &clap::Command, mut words: Words) -> Result<Vec<OsString>, String> {
    let (mut options, mut environment, mut launch) = (vec![OsString::from("run")], Vec::new(), Vec::new());
    while let Some(flag) = words.next_flag() {
        if let Some(own) = words.own(run, &flag) {
            options.extend(own);
            continue;
        }
        match flag.name.as_str() {
            // GPUs are always watched, and the report merges all ranks and has the values that matter.
            "--offline" | "--cuda" | "--no-cuda" | "--mpi" | "--no-mpi" | "--nompi" => {}
            "--offline-frames" | "--leak-report-top-ranks" => drop(words.value_of(&flag)?),
            "-n" | "-np" | "--np" | "--processes" => {
                launch = vec![launcher()?.to_owned(), "-n".to_owned(), words.value_of(&flag)?];
            }
            "--openmp-threads" => {
                environment = vec!["env".to_owned(), format!("OMP_NUM_THREADS={}", words.value_of(&flag)?)]
            }
            "--evaluate" => {
                let expressions = words.value_of(&flag)?;
                let each = expressions.split(';').map(str::trim).filter(|it| !it.is_empty());
                options.extend(each.map(|it| format!("--print={it}").into()));
            }
            "--mem-debug" => match flag.attached.as_deref() {
                Some("off") => {}
                None | Some("fast" | "balanced" | "thorough") => options.push("--check=memory".into()),
                Some(other) => {
                    return Err(format!("--mem-debug is fast, balanced, thorough or off, not `{other}`"));
                }
            },
            "--check-bounds" => match words.value_of(&flag)?.as_str() {
                "off" if !options.contains(&"--check=memory".into()) => {}
                "off" => options.push("--guard=none".into()),
                side => options.push(format!("--guard={side}").into()),
            },
            "--session" => {
                return Err("DDT's session files cannot be read\nhelp: give --trace-at, --break-at and --check here, \
                            or keep them in a settings file; `rankscope doctor` says where"
                    .to_owned());
            }
            "--connect" => {
                return Err("a job calls a waiting prompt with `rankscope debug --connect`".to_owned());
            }
            _ => options.push(flag.typed),
        }
    }
    let separator =
        words.0.front().filter(|word| *word == "--").cloned().inspect(|_| drop(words.0.pop_front()));
    let added = environment.into_iter().chain(launch).map(OsString::from).filter(|_| !words.0.is_empty());
    Ok(options.into_iter().chain(separator).chain(added.collect::<Vec<_>>()).chain(words.0).collect())
}

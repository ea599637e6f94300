//! What a launcher's command line says of the programs that it starts.

use std::ffi::OsString;
use std::path::PathBuf;

use rankscope_inspect::paths;
use rankscope_model::end::StartFailure;
use rankscope_model::units::file_name;

use super::start_failure;

const LAUNCHERS: [&str; 10] =
    ["mpirun", "mpiexec", "orterun", "prterun", "prte", "srun", "aprun", "jsrun", "lrun", "ibrun"];

pub fn is_launcher(program: &str) -> bool {
    LAUNCHERS.iter().any(|name| file_name(program).split('.').next() == Some(name))
}

/// How many values an option of `mpirun` takes, for the usual ones.
fn values_of(option: &str) -> Option<usize> {
    let one = "n np c N x H host hosts hostfile machinefile f ppn npernode map-by bind-to rank-by timeout";
    let none = "oversubscribe allow-run-as-root use-hwthread-cpus report-bindings tag-output l prepend-rank q quiet v";
    let lists = [none, one, "mca gmca genv env"];
    lists.iter().position(|list| list.split(' ').any(|name| name == option.trim_start_matches('-')))
}

/// The same for `srun`, whose short options may have their values attached.
fn values_of_srun(option: &str) -> Option<usize> {
    let one = "n N c p t A J w x o e G C m q ntasks nodes ntasks-per-node cpus-per-task partition time account mpi mem gres gpus";
    let none = "K l u O k v Q exclusive overlap exact label unbuffered overcommit kill-on-bad-exit pty";
    let is_in = |list: &str, name: &str| list.split(' ').any(|it| it == name);
    match option.strip_prefix("--") {
        None if option.len() > 2 => (is_in(one, option.get(1..2)?) || option.starts_with("-K")).then_some(0),
        name => [none, one].iter().position(|list| is_in(list, name.unwrap_or(&option[1..]))),
    }
}

/// Whether a word of a launch line changes what a program's name means.
fn moves_program(word: &str) -> bool {
    let name = word.split('=').next().unwrap_or(word);
    let options = [
        "chdir",
        "wdir",
        "wd",
        "export",
        "path",
        "prefix",
        "container",
        "container-image",
        "container-name",
        "uenv",
    ];
    name == "PATH" || (name.starts_with('-') && options.contains(&name.trim_start_matches('-')))
}

/// The programs that a launch line starts, where it has only options that we know, each with its file.
fn programs_of(command: &[OsString]) -> Vec<(String, Option<PathBuf>)> {
    let words: Vec<String> = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let Some((launcher, arguments)) = words.split_first().filter(|(first, _)| is_launcher(first)) else {
        return Vec::new();
    };
    if arguments.iter().any(|word| moves_program(word)) {
        return Vec::new();
    }
    let values = |option: &str| match option.split_once('=') {
        Some(_) => Some(0),
        None if file_name(launcher) == "srun" => values_of_srun(option),
        None => values_of(option),
    };
    let program = |mut part: &[String]| {
        while part.first()?.starts_with('-') {
            part = part.get(1 + values(&part[0])?..)?;
        }
        let name = part.first()?;
        let path = std::env::var_os("PATH").filter(|_| !name.contains('/')).unwrap_or_default();
        let mut places = std::env::split_paths(&path).chain([".".into()]).map(|it| it.join(name));
        Some((
            name.clone(),
            places.find_map(|it| Some(paths::real(&it).into_owned()).filter(|it| it.is_file())),
        ))
    };
    arguments.split(|word| word == ":").filter_map(program).collect()
}

/// Open MPI and Slurm try the programs themselves, where we do not see it. This finds the one that was refused.
pub fn refused_program(command: &[OsString]) -> Option<(String, StartFailure)> {
    programs_of(command).into_iter().find_map(|(name, file)| match file {
        None => Some((name, StartFailure::NoProgram)),
        Some(file) => rustix::fs::access(file, rustix::fs::Access::EXEC_OK)
            .err()
            .map(|_| (name, StartFailure::NotExecutable)),
    })
}

/// Why no agent was started on the nodes that a launch line went to.
pub fn why_unseen(command: &[OsString]) -> String {
    match programs_of(command)
        .into_iter()
        .find(|(_, file)| file.as_deref().is_some_and(start_failure::is_static))
    {
        Some((name, _)) => format!(
            "{name} is static, so on other nodes only the inside form can watch it: put `rankscope run` just before {name}"
        ),
        None => "none was started, or the nodes do not share the probe's folder (RANKSCOPE_CACHE)".to_owned(),
    }
}

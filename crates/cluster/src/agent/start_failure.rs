//! Explains a program that never got as far as loading the probe.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rankscope_inspect::paths;
use rankscope_model::end::StartFailure;
use rankscope_model::units::file_name;

use super::processes::Exec;

const LAUNCHERS: [&str; 10] =
    ["mpirun", "mpiexec", "orterun", "prterun", "prte", "srun", "aprun", "jsrun", "lrun", "ibrun"];

/// The interpreter of a script, or the dynamic loader of an ELF file.
fn interpreter(program: &Path) -> Option<String> {
    let mut start = Vec::new();
    std::fs::File::open(program).ok()?.take(4096).read_to_end(&mut start).ok()?;
    if let Some(line) = start.strip_prefix(b"#!") {
        let word = line.split(|byte| b" \t\n".contains(byte)).find(|word| !word.is_empty())?;
        return Some(String::from_utf8_lossy(word).into_owned());
    }
    let number =
        |at: usize| Some(u64::from_le_bytes(start.get(at..at.checked_add(8)?)?.try_into().ok()?) as usize);
    let headers = (0..number(56)? & 0xffff).map_while(|index| number(32)?.checked_add(56 * index));
    let header =
        headers.into_iter().find(|&at| number(at).is_some_and(|kind| kind as u32 == libc::PT_INTERP))?;
    Some(super::record::text(start.get(number(header + 8)?..)?))
}

/// Has the loader itself list the libraries, as `ldd` does: only it knows all of its search rules.
/// None of the program's code runs.
fn loader_complaint(exec: &Exec, folder: &Path) -> Option<String> {
    let program = paths::real(&folder.join(&exec.program)).into_owned();
    let loader = interpreter(&program).filter(|path| file_name(path).starts_with("ld-"))?;
    let mut command = Command::new(loader);
    command.arg(program).current_dir(folder).env_clear().stdin(Stdio::null());
    command.envs([("LD_TRACE_LOADED_OBJECTS", "1"), ("LD_WARN", "1"), ("LD_BIND_NOW", "1")]);
    let output = command.env("LD_LIBRARY_PATH", &exec.library_path).output().ok()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let with = |words: &str| {
        text.lines().filter(|line| line.contains(words)).map(str::trim).take(8).collect::<Vec<_>>()
    };
    let complaints = ["not found", "error while loading", "undefined symbol"].map(with);
    complaints.into_iter().find(|lines| !lines.is_empty()).map(|lines| lines.join("\n"))
}

fn has_byte_order_mark(program: &Path) -> bool {
    let mut start = [0; 5];
    let read = std::fs::File::open(program).and_then(|mut it| it.read_exact(&mut start));
    read.is_ok() && start == "\u{feff}#!".as_bytes()
}

/// The loader gives up with status 127, or with 1 over a symbol version.
pub fn of_exec(exec: &Exec, folder: &str, exit_status: Option<i32>) -> Option<StartFailure> {
    let folder = &paths::real(Path::new(folder));
    let program = paths::real(&folder.join(&exec.program)).into_owned();
    match exec.errno {
        Some(libc::ENOENT) if exec.program.contains('/') && program.is_file() => {
            Some(StartFailure::NoInterpreter(interpreter(&program).unwrap_or_default()))
        }
        Some(libc::ENOENT | libc::ENOTDIR) => Some(StartFailure::NoProgram),
        Some(libc::EACCES) => Some(StartFailure::NotExecutable),
        Some(libc::ENOEXEC) if has_byte_order_mark(&program) => Some(StartFailure::ByteOrderMark),
        Some(errno) => Some(StartFailure::Other(std::io::Error::from_raw_os_error(errno).to_string())),
        None if matches!(exit_status, None | Some(1 | 127)) => {
            loader_complaint(exec, folder).map(StartFailure::Loader)
        }
        None => None,
    }
}

pub fn is_launcher(program: &str) -> bool {
    LAUNCHERS.iter().any(|name| file_name(program).split('.').next() == Some(name))
}

/// How many values an option of `mpirun` takes, for the usual ones.
fn values_of(option: &str) -> Option<usize> {
    let one = "n np c N x H host hosts hostfile machinefile f ppn npernode map-by bind-to rank-by wdir wd prefix timeout";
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

/// The programs that a launch line starts, where it has only options that we know, each with its file.
fn programs_of(command: &[OsString]) -> Vec<(String, Option<PathBuf>)> {
    let words: Vec<String> = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let Some((launcher, arguments)) = words.split_first().filter(|(first, _)| is_launcher(first)) else {
        return Vec::new();
    };
    let values = |option: &str| match option.split_once('=') {
        // These change what the program's name means.
        Some(("--chdir" | "--export", _)) => None,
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
pub fn of_launch_line(command: &[OsString]) -> Option<(String, StartFailure)> {
    programs_of(command).into_iter().find_map(|(name, file)| match file {
        None => Some((name, StartFailure::NoProgram)),
        Some(file) => rustix::fs::access(file, rustix::fs::Access::EXEC_OK)
            .err()
            .map(|_| (name, StartFailure::NotExecutable)),
    })
}

/// Why no agent was started on the nodes that a launch line went to.
pub fn why_unseen(command: &[OsString]) -> String {
    let is_static = |file: &PathBuf| {
        let mut mark = [0; 4];
        let read = std::fs::File::open(file).and_then(|mut it| it.read_exact(&mut mark));
        read.is_ok() && mark == *b"\x7fELF" && interpreter(file).is_none()
    };
    match programs_of(command).into_iter().find(|(_, file)| file.as_ref().is_some_and(is_static)) {
        Some((name, _)) => format!(
            "{name} is static, so on other nodes only the inside form can watch it: put `rankscope run` just before {name}"
        ),
        None => "none was started, or the nodes do not share the probe's folder (RANKSCOPE_CACHE)".to_owned(),
    }
}

//! Explains a program that never got as far as loading the probe.

use std::ffi::OsString;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};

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
    let program = folder.join(&exec.program);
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

/// The loader gives up with status 127, or with 1 over a symbol version.
pub fn of_exec(exec: &Exec, folder: &str, exit_status: Option<i32>) -> Option<StartFailure> {
    let (folder, program) = (Path::new(folder), Path::new(folder).join(&exec.program));
    match exec.errno {
        Some(libc::ENOENT) if exec.program.contains('/') && program.is_file() => {
            Some(StartFailure::NoInterpreter(interpreter(&program).unwrap_or_default()))
        }
        Some(libc::ENOENT | libc::ENOTDIR) => Some(StartFailure::NoProgram),
        Some(libc::EACCES) => Some(StartFailure::NotExecutable),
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

/// Open MPI checks the programs itself, and then starts nothing. This finds the one that it refused,
/// where the launch line has only options that we know.
pub fn of_launch_line(command: &[OsString]) -> Option<(String, StartFailure)> {
    let words: Vec<String> = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let (_, arguments) = words.split_first().filter(|(first, _)| is_launcher(first))?;
    arguments.split(|word| word == ":").find_map(|mut part| {
        while part.first()?.starts_with('-') {
            part = part.get(1 + if part[0].contains('=') { 0 } else { values_of(&part[0])? }..)?;
        }
        let name = part.first()?;
        let path = std::env::var_os("PATH").filter(|_| !name.contains('/')).unwrap_or_default();
        let found =
            std::env::split_paths(&path).chain([".".into()]).map(|it| it.join(name)).find(|it| it.is_file());
        match found {
            None => Some((name.clone(), StartFailure::NoProgram)),
            Some(path) => rustix::fs::access(path, rustix::fs::Access::EXEC_OK)
                .err()
                .map(|_| (name.clone(), StartFailure::NotExecutable)),
        }
    })
}

//! Explains a program that never got as far as loading the probe.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rankscope_inspect::paths;
use rankscope_model::end::StartFailure;
use rankscope_model::units::file_name;

use super::processes::Exec;

/// What a program's file begins with.
enum Head {
    /// With its interpreter.
    Script(String),
    /// A byte order mark hides its `#!`.
    MarkedScript,
    /// With its loader, unless it is static.
    Elf(Option<String>),
}

fn head(program: &Path) -> Option<Head> {
    let file = rankscope_inspect::elf::open_regular(program).ok()?;
    let page = |at: u64| {
        let mut bytes = vec![0; 4096];
        let length = file.read_at(&mut bytes, at).ok()?;
        bytes.truncate(length);
        Some(bytes)
    };
    let number = |bytes: &[u8], at: usize| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let start = page(0)?;
    if let Some(line) = start.strip_prefix(b"#!") {
        let word = line.split(|byte| b" \t\n".contains(byte)).find(|word| !word.is_empty())?;
        return Some(Head::Script(String::from_utf8_lossy(word).into_owned()));
    }
    if !start.starts_with(b"\x7fELF\x02") {
        return start.starts_with("\u{feff}#!".as_bytes()).then_some(Head::MarkedScript);
    }
    // Tools such as patchelf move both the table and the loader's name.
    let table = page(number(&start, 32)?)?;
    let mut headers = table.chunks_exact(56).take(number(&start, 56)? as usize & 0xffff);
    let Some(header) = headers.find(|it| it.starts_with(&libc::PT_INTERP.to_le_bytes())) else {
        return Some(Head::Elf(None));
    };
    Some(Head::Elf(Some(super::record::text(&page(number(header, 8)?)?))))
}

pub fn is_static(program: &Path) -> bool {
    matches!(head(program), Some(Head::Elf(None)))
}

/// Has glibc's loader list the libraries, as `ldd` does: only it knows all of its search rules.
/// None of the program's code runs. Any other loader would ignore the variables, and run it.
fn loader_complaint(program: &Path, folder: &Path, library_path: &str) -> Option<String> {
    let Head::Elf(loader) = head(program)? else { return None };
    let is_glibcs = |path: &String| ["ld-linux", "ld-2."].iter().any(|it| file_name(path).starts_with(it));
    let mut command = Command::new(loader.filter(is_glibcs)?);
    command.arg(program).current_dir(folder).env_clear().stdin(Stdio::null());
    command.envs([("LD_TRACE_LOADED_OBJECTS", "1"), ("LD_WARN", "1"), ("LD_BIND_NOW", "1")]);
    let output = command.env("LD_LIBRARY_PATH", library_path).output().ok()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let with = |words: &str| {
        text.lines().filter(|line| line.contains(words)).map(str::trim).take(8).collect::<Vec<_>>()
    };
    let complaints = ["not found", "error while loading", "undefined symbol"].map(with);
    complaints.into_iter().find(|lines| !lines.is_empty()).map(|lines| lines.join("\n"))
}

/// The loader gives up with status 127, or with 1 over a symbol version.
pub fn of_exec(exec: &Exec, folder: &str, exit_status: Option<i32>) -> Option<StartFailure> {
    let folder = &paths::real(Path::new(folder));
    let program = paths::real(&folder.join(&exec.program)).into_owned();
    match exec.errno {
        Some(libc::ENOENT) if exec.program.contains('/') && program.is_file() => {
            Some(StartFailure::NoInterpreter(match head(&program) {
                Some(Head::Script(name) | Head::Elf(Some(name))) => name,
                _ => String::new(),
            }))
        }
        Some(libc::ENOENT | libc::ENOTDIR) => Some(StartFailure::NoProgram),
        Some(libc::EACCES) => Some(StartFailure::NotExecutable),
        Some(libc::ENOEXEC) if matches!(head(&program), Some(Head::MarkedScript)) => {
            Some(StartFailure::ByteOrderMark)
        }
        Some(errno) => Some(StartFailure::Other(std::io::Error::from_raw_os_error(errno).to_string())),
        None if matches!(exit_status, None | Some(1 | 127)) => {
            loader_complaint(&program, folder, &exec.library_path).map(StartFailure::Loader)
        }
        None => None,
    }
}

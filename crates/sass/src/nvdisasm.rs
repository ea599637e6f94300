//! Finds and runs NVIDIA's disassembler.
//!
//! It gets the bare code of one function. Given a whole cubin it is slow, and it refuses one from a dump
//! as soon as that has a call.

use std::borrow::Cow;
use std::env;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::cubin::{self, Code};
use crate::listing::Listing;

const VARIABLE: &str = "RANKSCOPE_NVDISASM";
const DEADLINE: Duration = Duration::from_secs(20);
const MOST_CODE_BYTES: usize = 8 << 20;
const MOST_OUTPUT_BYTES: u64 = 128 << 20;
/// One toolkit may not know a GPU that another does: CUDA 13 dropped sm_70.
const MOST_ATTEMPTS: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum ListingError {
    #[error("nvdisasm was not found; put the CUDA toolkit's bin folder on PATH, or name it in {VARIABLE}")]
    Missing,
    #[error("{VARIABLE} names {}, which is not a program", .0.display())]
    NotAProgram(PathBuf),
    #[error("the module has no readable code at that place")]
    NoCode,
    #[error("the function is too large to list")]
    TooLarge,
    #[error("the code is for sm_{0}, and only that for sm_70 and later is read")]
    TooOld(u32),
    #[error("cannot run {}: {error}", program.display())]
    CannotRun { program: PathBuf, error: io::Error },
    #[error("{} did not finish within {} s", .0.display(), DEADLINE.as_secs())]
    TooSlow(PathBuf),
    #[error("{} could not list the code: {complaint}", program.display())]
    Refused { program: PathBuf, complaint: String },
}

pub struct Disassembler {
    programs: Vec<PathBuf>,
}

pub fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

/// The entries of `folder` whose names begin with `prefix`, the last by name first.
fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let all = folder.read_dir().into_iter().flatten().flatten();
    let matching = all.filter(|it| it.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()));
    let mut paths: Vec<_> = matching.map(|it| it.path()).collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

/// The copies of one of the CUDA toolkit's programs, the likeliest first.
pub fn toolkit_programs(name: &str) -> impl Iterator<Item = PathBuf> {
    let variables = |names: &'static [&str]| names.iter().filter_map(env::var_os).map(PathBuf::from);
    let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let roots =
        variables(&["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_DIR", "NVHPC_CUDA_HOME", "CONDA_PREFIX"]);
    let beside_compiler = path
        .clone()
        .into_iter()
        .filter_map(|folder| Some(folder.join("nvcc").canonicalize().ok()?.parent()?.to_path_buf()));
    let hpc_sdk =
        variables(&["NVHPC_ROOT"]).flat_map(|root| [root.join("compilers/bin"), root.join("cuda/bin")]);
    // pip puts NVIDIA's own programs, and Triton's copies, inside their packages.
    let pythons = variables(&["VIRTUAL_ENV", "CONDA_PREFIX"])
        .chain(path.clone().into_iter().filter_map(|folder| Some(folder.parent()?.to_path_buf())))
        .chain(variables(&["HOME"]).map(|home| home.join(".local")))
        .flat_map(|prefix| entries(&prefix.join("lib"), "python3"))
        .flat_map(|python| [python.join("site-packages"), python.join("dist-packages")]);
    let wheels = pythons.flat_map(|packages| {
        let nvidia = entries(&packages.join("nvidia"), "cu").into_iter();
        nvidia.chain([packages.join("triton/backends/nvidia")]).map(|package| package.join("bin"))
    });
    let installed = ["/usr/local", "/opt"].into_iter().flat_map(|folder| entries(folder.as_ref(), "cuda"));
    let folders = path.into_iter().chain(roots.map(|root| root.join("bin"))).chain(beside_compiler);
    let folders = folders.chain(hpc_sdk).chain(installed.map(|root| root.join("bin"))).chain(wheels);
    let programs = folders.filter(|folder| folder.is_absolute()).map(move |folder| folder.join(name));
    programs.filter(|program| is_program(program))
}

/// The ELF parser needs this, and a cubin may lie anywhere in a dump.
fn aligned(cubin: &[u8]) -> Cow<'_, [u8]> {
    if cubin.as_ptr().cast::<u64>().is_aligned() { cubin.into() } else { cubin.to_vec().into() }
}

fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("rankscope", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

fn contents(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MOST_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// The output and the complaints, or `None` after the deadline. They pass through files in memory,
/// because the program cannot read a pipe, and `/tmp` may be full.
fn run(program: &Path, architecture: &str, code: &Code) -> io::Result<Option<(String, String)>> {
    let (mut input, output, errors) = (memory_file()?, memory_file()?, memory_file()?);
    input.write_all(code.bytes)?;
    input.rewind()?;
    let mut child = Command::new(program)
        .args([
            "--binary",
            architecture,
            "--base-address",
            &format!("{:#x}", code.address),
            "/proc/self/fd/0",
        ])
        .env_remove("LD_PRELOAD")
        .stdin(Stdio::from(input))
        .stdout(output.try_clone()?)
        .stderr(errors.try_clone()?)
        .spawn()?;
    let start = Instant::now();
    // An error means that the child was reaped for us, where SIGCHLD is ignored.
    while let Ok(None) = child.try_wait() {
        if start.elapsed() > DEADLINE {
            let _ = child.kill().and_then(|()| child.wait());
            return Ok(None);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(Some((contents(output)?, contents(errors)?)))
}

fn list_with(program: &Path, code: &Code) -> Result<Listing, ListingError> {
    let mut complaint = String::new();
    // The instructions that only one GPU has need the suffix, and a cubin's header has no fixed place for it.
    for suffix in if code.architecture >= 90 { &["", "a"][..] } else { &[""] } {
        let (output, errors) = run(program, &format!("SM{}{suffix}", code.architecture), code)
            .map_err(|error| ListingError::CannotRun { program: program.into(), error })?
            .ok_or_else(|| ListingError::TooSlow(program.into()))?;
        if let Some(listing) = Listing::of(code, &output) {
            return Ok(listing);
        }
        if complaint.is_empty() {
            let line = errors.lines().next().unwrap_or("its output is not a listing");
            complaint = line.split_once(" : ").map_or(line, |(_, words)| words).chars().take(200).collect();
        }
    }
    Err(ListingError::Refused { program: program.into(), complaint })
}

impl Disassembler {
    pub fn find() -> Result<Self, ListingError> {
        match env::var_os(VARIABLE) {
            Some(value) if value.is_empty() || value == "none" => Err(ListingError::Missing),
            Some(value) => Self::at(value.into()),
            None => {
                let mut programs = Vec::new();
                for program in toolkit_programs("nvdisasm").filter_map(|it| it.canonicalize().ok()) {
                    if !programs.contains(&program) && programs.len() < MOST_ATTEMPTS {
                        programs.push(program);
                    }
                }
                if programs.is_empty() { Err(ListingError::Missing) } else { Ok(Self { programs }) }
            }
        }
    }

    /// In the order in which they are tried.
    pub fn programs(&self) -> &[PathBuf] {
        &self.programs
    }

    pub fn at(program: PathBuf) -> Result<Self, ListingError> {
        match std::path::absolute(&program) {
            Ok(program) if is_program(&program) => Ok(Self { programs: vec![program] }),
            _ => Err(ListingError::NotAProgram(program)),
        }
    }

    /// Lists the function of a loaded cubin that holds `pc`, with the functions that share its section.
    pub fn list(&self, cubin: &[u8], pc: u64) -> Result<Listing, ListingError> {
        self.list_code(cubin::code(&aligned(cubin), |_, addresses| addresses.contains(&pc)))
    }

    /// Lists a function by its symbol. In a cubin that was never loaded, each begins at address 0.
    pub fn list_function(&self, cubin: &[u8], symbol: &str) -> Result<Listing, ListingError> {
        self.list_code(cubin::code(&aligned(cubin), |name, _| {
            name.strip_prefix(b".text.") == Some(symbol.as_bytes())
        }))
    }

    fn list_code(&self, code: Option<Code>) -> Result<Listing, ListingError> {
        let code = code.ok_or(ListingError::NoCode)?;
        if code.architecture < 70 {
            return Err(ListingError::TooOld(code.architecture));
        }
        if code.bytes.len() > MOST_CODE_BYTES {
            return Err(ListingError::TooLarge);
        }
        let mut first_error = None;
        for program in &self.programs {
            match list_with(program, &code) {
                Err(error) if !matches!(error, ListingError::TooSlow(_)) => {
                    _ = first_error.get_or_insert(error)
                }
                outcome => return outcome,
            }
        }
        Err(first_error.unwrap_or(ListingError::Missing))
    }
}

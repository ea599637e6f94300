//! Other people's programs: each is found as the command that uses it finds it, and is started.

use std::path::Path;
use std::process::Command;

use rankscope_cluster::sanitizer::{Sanitizer, SanitizerError};
use rankscope_cluster::valgrind::{self, ValgrindError};
use rankscope_sass::{Disassembler, ListingError};

use super::{Answer, Grade, trial};

fn start_toolkit_program(program: &Path, variable: &str) -> Answer {
    match trial::output(Command::new(program).arg("--version")) {
        Ok(said) => {
            let version = said.lines().find(|line| line.contains("release ") || line.starts_with("Version"));
            let version = version.map(|line| format!(" [{}]", line.trim())).unwrap_or_default();
            Grade::Ok.because(format!("{}{version} starts", program.display()))
        }
        Err(why) => Grade::Limited
            .because(format!("{} does not start: {why}", program.display()))
            .fix(&format!("name another in {variable}")),
    }
}

fn missing(loss: &str, variable: &str) -> Answer {
    Grade::Absent
        .because(loss)
        .fix(&format!("load the CUDA toolkit's module, or name the program in {variable}"))
}

pub fn nvdisasm() -> Answer {
    const VARIABLE: &str = "RANKSCOPE_NVDISASM";
    match Disassembler::find().as_ref().map(Disassembler::programs) {
        Ok([program, ..]) => start_toolkit_program(program, VARIABLE),
        Ok([]) | Err(ListingError::Missing) => {
            missing("a GPU fault's instruction is not read without it", VARIABLE)
        }
        Err(error) => Grade::Broken.because(error.to_string()).fix("correct the variable, or unset it"),
    }
}

pub fn compute_sanitizer() -> Answer {
    const VARIABLE: &str = "RANKSCOPE_COMPUTE_SANITIZER";
    match Sanitizer::find("memcheck", &[]) {
        Ok(sanitizer) => start_toolkit_program(sanitizer.program().as_ref(), VARIABLE),
        Err(SanitizerError::Missing) => missing("`--check gpu` needs it", VARIABLE),
        Err(error) => Grade::Broken.because(error.to_string()).fix("correct the variable, or unset it"),
    }
}

pub fn valgrind() -> Answer {
    let valgrind = match valgrind::program() {
        Ok(valgrind) => valgrind,
        Err(ValgrindError::Missing) => {
            return Grade::Absent
                .because("`--check memcheck`, `--check threads` and `--profile` need it")
                .fix("load its module, or name the program in RANKSCOPE_VALGRIND");
        }
        Err(error) => {
            return Grade::Broken.because(error.to_string()).fix("correct the variable, or unset it");
        }
    };
    // A Valgrind that is too old for the loader or the processor fails on any program.
    let mut command = Command::new(&valgrind);
    match trial::output(command.args(["--quiet", "--vgdb=no", "/bin/sh", "-c", ":"])) {
        Ok(_) => Grade::Ok.because(format!("{} runs a program", valgrind.display())),
        Err(why) => Grade::Limited
            .because(format!("{} does not run a program: {why}", valgrind.display()))
            .ask("Valgrind fails on /bin/sh. Please install a newer one, and glibc's debug symbols."),
    }
}

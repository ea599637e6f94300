//! Reads every variable of every frame of stopped programs, and compares each number with GDB's.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rankscope_control::Pid;
use rankscope_control::follow::Tracer;
use rankscope_inspect::{Context, Stack};
use rankscope_values::{Absent, Effort, Number, Scope};

struct Halted(Child);

impl Drop for Halted {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn programs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/values")
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !complaints.contains("Traceback"), "{command:?}: {complaints}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn start(compiler: &str, source: &str, folder: &Path) -> Halted {
    let (sources, mut words) = (programs().join("compared"), compiler.split(' '));
    output(Command::new("gcc").arg("-c").arg(sources.join("halt.c")).current_dir(folder));
    let mut build = Command::new(words.next().unwrap());
    output(build.arg("-g").args(words).arg(sources.join(source)).arg("halt.o").current_dir(folder));
    let mut program = Halted(Command::new(folder.join("a.out")).stdout(Stdio::piped()).spawn().unwrap());
    program.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    while Pid(program.0.id() as i32).stat().unwrap().state != 'S' {
        std::thread::yield_now();
    }
    program
}

fn agrees(ours: &Result<Number, Absent>, theirs: &str) -> bool {
    match *ours {
        Ok(Number::Integer(number)) => theirs.parse() == Ok(number),
        Ok(Number::Real(number)) => {
            theirs.parse().is_ok_and(|it: f64| it == number || (it.is_nan() && number.is_nan()))
        }
        Err(_) => false,
    }
}

/// `explained` has the starts of known differences: with our value, or else we say "optimised out".
fn compare(compiler: &str, source: &str, at_least: usize, explained: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let program = start(compiler, source, folder.path());
    let pid = Pid(program.0.id() as i32);
    let mut gdb = Command::new("gdb");
    gdb.args(["-nx", "-batch", "-iex", "set auto-load off", "-iex", "set debug-file-directory", "-p"]);
    let leaves = output(
        gdb.arg(pid.0.to_string())
            .arg("-x")
            .arg(programs().join("gdb_leaves.py"))
            .env_remove("DEBUGINFOD_URLS"),
    );

    let mut tracer = Tracer::default();
    let stopped = tracer.stop(&[pid], Duration::from_secs(60));
    let (thread, target) = (stopped.state(pid).unwrap(), pid.target(&Context::new(&[], &[])).unwrap());
    let stack = Stack::of_thread(&target, thread.registers, true);
    let (mut same, mut differences) = (0, Vec::new());
    for line in leaves.lines().filter_map(|line| line.strip_prefix("leaf\t")) {
        let [pc, earlier, expression, theirs] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let is_there = |index: &usize| {
            stack.backtrace.frames[stack.entries[*index].physical].registers.pc().to_string() == pc
        };
        let Some(entry) = (0..stack.entries.len()).filter(is_there).nth(earlier.parse().unwrap()) else {
            // We hide the `main` that a Fortran compiler writes.
            assert!(source.ends_with(".f90"), "no frame for {line}");
            continue;
        };
        let scope = Scope::new(&target, &thread, &stack, entry, Effort::Asked);
        let ours = scope.evaluate(expression).and_then(|value| scope.number(&value));
        let place = format!("{}: {expression}", stack.entries[entry].frame.function());
        let difference = format!("{place} is {ours:?}, but {theirs} in GDB");
        let explains = |start: &&str| {
            difference.starts_with(start) && (start.contains(" is ") || ours == Err(Absent::OptimisedOut))
        };
        if agrees(&ours, theirs) {
            same += 1;
        } else if explained.iter().any(explains) {
            println!("explained: {difference}");
        } else {
            differences.push(difference);
        }
    }
    println!("{compiler} {source}: {same} numbers agree");
    assert!(differences.is_empty(), "{compiler} {source}:\n{}", differences.join("\n"));
    assert!(same >= at_least, "{compiler} {source}: only {same} numbers were compared");
}

macro_rules! comparisons {
    ($($name:ident: $compiler:literal, $source:literal, $at_least:literal, $explained:expr;)*) => {
        $(#[test]
        fn $name() {
            compare($compiler, $source, $at_least, &$explained);
        })*
    };
}

/// `view => u(3:-2:-2, 2:3)` starts at `u(3, 2)`, which is 32. GDB 13 misplaces a negative stride.
const REVERSED_VIEW: [&str; 2] =
    ["arrays: part%view(1,1) is Ok(Real(32.0))", "arrays: part%view(1,2) is Ok(Real(33.0))"];

/// The debug info has no length for `label`, which has six characters. GDB takes it to have one.
const STRING_WITHOUT_LENGTH: &str = "relax: label == 'r' is Err(Unknown";

// In each of Clang's explained differences we say "optimised out", and GDB prints a number that the source
// shows to be wrong. It fills a missing last piece of a structure with zeros (`mixed.total`,
// `shifted.last`, `best.second`), and in an outer frame it reads a register that calls do not
// preserve (`kept`, `flags`, `__vla_expr0`).
comparisons! {
    gcc_types: "gcc -O0", "types.c", 100, [];
    gcc_types_optimised: "gcc -O2", "types.c", 100, [];
    gcc_types_dwarf_3: "gcc -O1 -gdwarf-3", "types.c", 100, [];
    clang_types: "clang -O0", "types.c", 100, [];
    clang_types_optimised: "clang -O2", "types.c", 100, ["middle: flags.", "middle: __vla_expr0"];
    gcc_calls: "gcc -O0", "optimised.c", 40, [];
    gcc_calls_optimised: "gcc -O2", "optimised.c", 40, [];
    gcc_calls_dwarf_4: "gcc -O2 -gdwarf-4", "optimised.c", 40, [];
    gcc_calls_link_time_optimised: "gcc -O2 -flto", "optimised.c", 40, [];
    gcc_calls_split_dwarf: "gcc -O2 -gsplit-dwarf", "optimised.c", 40, [];
    clang_calls: "clang -O0", "optimised.c", 40, [];
    clang_calls_optimised: "clang -O2", "optimised.c", 40,
        ["innermost: mixed.total", "innermost: shifted.last", "jumped_to: kept"];
    gcc_classes: "g++ -O0", "classes.cpp", 100, [];
    gcc_classes_optimised: "g++ -O2", "classes.cpp", 50, [];
    clang_classes: "clang++ -O0", "classes.cpp", 100, [];
    clang_classes_optimised: "clang++ -O2 -stdlib=libc++", "classes.cpp", 50, ["kernel: best.second"];
    gfortran_arrays: "gfortran -O0", "arrays.f90", 100, REVERSED_VIEW;
    gfortran_arrays_link_time_optimised: "gfortran -O0 -flto", "arrays.f90", 70,
        [REVERSED_VIEW[0], REVERSED_VIEW[1], STRING_WITHOUT_LENGTH];
    gfortran_arrays_optimised: "gfortran -O2", "arrays.f90", 100, REVERSED_VIEW;
}

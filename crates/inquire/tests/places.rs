//! Breakpoints are at the addresses that GDB chooses.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use rankscope_inquire::Locator;
use rankscope_inspect::maps::Maps;
use rankscope_inspect::memory::NoMemory;
use rankscope_inspect::{Context, Target};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../rankscope/tests/programs/inquire");

fn sh(folder: &Path, command: &str) -> String {
    let output = Command::new("sh").args(["-c", command]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// For each spot, our offsets and GDB's.
fn places(folder: &Path, build: &str, spots: &[String]) -> Vec<[BTreeSet<u64>; 2]> {
    let script =
        spots.iter().map(|it| format!("-ex 'break {it}' -ex 'info break' -ex delete -ex 'echo @@' "));
    let script: String = script.collect();
    let theirs =
        sh(folder, &format!("rm -f program; {build} -g -o program && gdb -nx -q -batch {script} program"));
    let program = folder.join("program").display().to_string();
    let maps = Maps::parse(&format!("10000000-20000000 r-xp 00000000 00:00 0 {program}"));
    let target = Target::new(&Context::new(&[], &[]), Box::new(NoMemory), maps, &program, None);
    let mut locator = Locator::default();
    let both = |(spot, theirs): (&String, &str)| {
        let addresses =
            theirs.split_whitespace().filter_map(|it| it.strip_prefix("0x")).filter(|it| it.len() == 16);
        let ours =
            locator.find(&target, &spot.parse().unwrap()).into_iter().filter_map(|it| it.location.offset);
        [ours.collect(), addresses.map(|it| u64::from_str_radix(it, 16).unwrap()).collect()]
    };
    spots.iter().zip(theirs.split("@@")).map(both).collect()
}

/// The spots at which we differ, among `functions` and all lines.
fn differences(compiler: &str, source: &str, functions: &str) -> Vec<String> {
    let text = std::fs::read_to_string(format!("{PROGRAMS}/{source}")).unwrap();
    let lines = text.lines().zip(1..).map(|(text, line)| (format!("{source}:{line}"), text.trim()));
    let (spots, texts): (Vec<_>, Vec<_>) =
        lines.chain(functions.split(' ').map(|it| (it.to_owned(), it))).unzip();
    let found =
        places(tempfile::tempdir().unwrap().path(), &format!("{compiler} {PROGRAMS}/{source}"), &spots);
    assert!(found.iter().filter(|[ours, _]| !ours.is_empty()).count() > text.lines().count() / 2);
    texts
        .into_iter()
        .zip(found)
        .filter(|(_, [ours, theirs])| ours != theirs)
        .map(|(it, _)| it.to_owned())
        .collect()
}

#[test]
fn in_c() {
    for compiler in ["gcc", "clang", "gcc -O2", "clang -O2"] {
        assert_eq!(
            differences(compiler, "things.c", "main twice many things.c:moved"),
            [""; 0],
            "{compiler}"
        );
    }
}

#[test]
fn in_cpp() {
    let functions = "grow Tile::grow(int) norm norm<int> area Tile::Tile ~Shape label Tile::operator() size";
    for compiler in ["g++", "clang++"] {
        assert_eq!(differences(compiler, "things.cpp", functions), [""; 0], "{compiler}");
    }
}

#[test]
fn in_fortran_except_where_gdb_stops_before_a_parallel_loop() {
    let found = differences("gfortran -fopenmp", "things.f90", "deposit mesh::total report things MAIN__");
    assert_eq!(found, ["do i = 1, size(field, 2)", "field(1, i) = field(1, i) + weight ! @parallel"]);
}

#[test]
fn among_so_many_units_that_they_are_searched() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write(
        "shared.h",
        "static inline __attribute__((always_inline)) int shared(int x) {\n  return 3 * x;\n}\n",
    );
    write("main.c", "int main(void) {}\n");
    for unit in 0..12 {
        let (include, call) = if unit % 5 == 1 { ("#include \"shared.h\"", "shared") } else { ("", "") };
        write(&format!("u{unit}.c"), &format!("{include}\nint f{unit}(int x) {{ return {call}(x); }}\n"));
    }
    let spots = ["shared", "shared.h:2", "f0", "u7.c:2", "u9.c:f9"].map(str::to_owned);
    for build in ["gcc *.c", "gcc -gdwarf-4 *.c", "gcc -flto *.c", "clang *.c"] {
        let found = places(folder.path(), build, &spots);
        assert_eq!(found[0][0].len(), 3, "{build}");
        assert!(found.iter().all(|[ours, theirs]| ours == theirs), "{build}: {found:x?}");
    }
}

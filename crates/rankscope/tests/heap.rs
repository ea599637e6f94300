//! `--check memory` and the heap profile, on real programs.

use std::collections::BTreeSet;

use crate::support::{Expected, MPIS, Run, Sandbox, signal, wait_until};
use Kind::{HeapOverflow, InvalidFree, Leak, Uninitialized, UseAfterFree};
use rankscope_model::{Kind, Rank, Report};

const OVERFLOW: Expected = (HeapOverflow, "0", &["@overflow", "@flux"], "wrote just past the end of `flux`");
const SEGFAULT: i32 = 128 + libc::SIGSEGV;

struct Program {
    sandbox: Sandbox,
    source: &'static str,
}

impl Program {
    /// `build` is a command that lacks only its source and its output.
    fn build(source: &'static str, build: &str) -> Self {
        let sandbox = Sandbox::with(&[&format!("heap/{source}"), "heap/library.c", "heap/old_kernel.c"]);
        sandbox.sh(&build.replace("{}", &format!("-g -w -pthread {source} -o app")));
        Self { sandbox, source }
    }

    fn run(&self, rest: &str) -> Run {
        self.sandbox.rankscope(&format!("--check memory {rest}"))
    }

    #[track_caller]
    fn finds(&self, rest: &str, status: i32, expected: &[Expected]) -> Run {
        let run = self.run(rest);
        self.sandbox.expect(self.source, &run, expected);
        assert_eq!(run.status, status, "{run}");
        run
    }
}

fn faults_in_c() -> Program {
    let library = "mkdir spack && gcc -O1 -shared -fPIC library.c -o spack/libtuned.so";
    Program::build(
        "faults.c",
        &format!("{library} && gcc old_kernel.c -o old_kernel && gcc {{}} $PWD/spack/libtuned.so"),
    )
}

#[test]
fn a_guard_page_stops_the_very_access() {
    let program = faults_in_c();
    for rest in ["./app overflow", "./app handled", "./app thread", "./app late", "./old_kernel ./app late"] {
        let run = program.finds(rest, SEGFAULT, &[OVERFLOW]);
        assert!(run.cause().variables.iter().any(|it| it.name == "i" && it.value == "100"), "{run}");
    }
    program.finds("./app child", 0, &[OVERFLOW]);
    for rest in ["./app stale", "./old_kernel ./app stale"] {
        program.finds(
            rest,
            SEGFAULT,
            &[(UseAfterFree, "0", &["@stale", "@grown"], "read `old`, a block of 1 MB")],
        );
    }
    program.finds("--guard exact ./app odd", SEGFAULT, &[(HeapOverflow, "0", &["@odd"], "at byte 36")]);
    // What it wrote in the padding on its way is no second finding.
    let run = program.finds("./app sizeof", SEGFAULT, &[(HeapOverflow, "0", &["@past", "@small"], "`row`")]);
    assert!(run.cause().advice[0].contains("`sizeof`"), "{run}");
    let underflow = (HeapOverflow, "0", &["@underflow"][..], "read 4 bytes before the start of `row`");
    program.finds("--guard before ./app underflow", SEGFAULT, &[underflow]);
    let unset = (Uninitialized, "0", &["@unset", "@field"][..], "a real from `field` that was never set");
    program.finds("--fill-nan --trap-fp ./app unset", 128 + libc::SIGFPE, &[unset]);
}

#[test]
fn other_faults_are_told_and_the_program_goes_on() {
    let program = faults_in_c();
    let survivable: [Expected; 7] = [
        (HeapOverflow, "0", &["@name"], "byte 13 is changed"),
        (InvalidFree, "0", &["@again", "@first"], "a second time"),
        (InvalidFree, "0", &["@inside"], "2 bytes into `text`"),
        (InvalidFree, "0", &["@stack"], "to the stack"),
        (InvalidFree, "0", &["@static"], "`table`"),
        (InvalidFree, "0", &["@wild"], "to no block"),
        (HeapOverflow, "0", &["@ghost"], "8 bytes before the start of `ghost`"),
    ];
    assert_eq!(program.finds("./app survivable", 0, &survivable).stdout, "done\n");
    program.finds(
        "--error-exitcode 9 --guard none ./app overflow",
        9,
        &[(HeapOverflow, "0", &["@flux"], "bytes 800 to 807")],
    );
    program.finds("./app leak", 0, &[(Leak, "0", &["@node", "@label"], "160 bytes in 10 blocks of `node`")]);

    let run = program.run("./app wrapper");
    let leaks: Vec<_> =
        run.report().findings.iter().filter_map(|it| it.summary.split("leaked ").nth(1)).collect();
    assert_eq!(leaks, ["600 bytes in 2 blocks", "70 bytes in 1 block"], "{run}");

    // One overflow through many blocks is one finding.
    let run = program.run("./app crowd");
    let kinds: BTreeSet<Kind> = run.report().findings.iter().map(|it| it.kind).collect();
    assert_eq!((kinds, run.report().findings.len()), ([HeapOverflow, UseAfterFree].into(), 2), "{run}");
    assert!(run.stderr.contains("had red zones and no guard page"), "{run}");
    assert!(run.stderr.contains("beyond the budget"), "{run}");

    assert!(program.finds("./app library", 0, &[]).stderr.contains("libtuned.so load a vector"));
    program.sandbox.write("known.supp", "{\n known\n Memcheck:Addr8\n fun:overflow\n}\n");
    assert_eq!(program.finds("--suppressions known.supp ./app overflow", 0, &[]).stdout, "done\n");
}

/// Each write is made in a child of its own, next to a block from a line of its own.
#[test]
fn every_write_next_to_a_block_is_caught() {
    let mut source =
        "#include <stdlib.h>\n#include <unistd.h>\n#include <sys/wait.h>\nchar *p;\nint main() {\n"
            .to_owned();
    let sizes = [0, 1, 13, 16, 24, 255, 4080, 4096, 16_352, 16_384, 100_001, 50_000_000];
    for (index, size) in sizes.into_iter().enumerate() {
        for (offset, release) in [(-1, "free(p);"), (size, "free(p);"), (-1, ""), (size, "")] {
            let alignment = [16, 64, 4096][index % 3];
            source += &format!(
                "if (!fork()) {{ p = aligned_alloc({alignment}, {size}); p[{offset}] = 0; {release} exit(0); }} wait(0);\n"
            );
        }
    }
    let sandbox = Sandbox::with(&[]);
    sandbox.write("writes.c", &(source + "}\n"));
    sandbox.sh("gcc -g -w writes.c -o app");
    for guard in ["after", "before", "none"] {
        let run = sandbox.rankscope(&format!("--guard {guard} ./app"));
        let overflows = run.report().findings.iter().filter(|it| it.kind == HeapOverflow);
        let lines: BTreeSet<_> = overflows.map(|it| it.location.as_ref().and_then(|it| it.line)).collect();
        assert_eq!(lines.len(), 4 * sizes.len(), "{lines:?} {run}");
    }
}

#[test]
fn cpp_and_fortran_have_their_own_ways() {
    let program = Program::build("faults.cpp", "g++ {}");
    let mismatches: [Expected; 4] = [
        (InvalidFree, "0", &["@single"], "with delete, but it is from new[]"),
        (InvalidFree, "0", &["@free"], "with free, but it is from new"),
        (InvalidFree, "0", &["@cookie"], "but it is from new[]"),
        (Leak, "0", &["@ring"], "in 1 block"),
    ];
    assert_eq!(program.finds("./app mismatch", 0, &mismatches).stdout, "caught\n");
    let reference = (UseAfterFree, "0", &["@reference", "@cells", "@grown"][..], "read `first`");
    program.finds("./app reference", SEGFAULT, &[reference]);

    let program = Program::build("faults.f90", "gfortran -O2 {}");
    program.finds("./app", 0, &[]);
    program.finds("./app leak", 0, &[(Leak, "0", &["@work"], "808 bytes in 1 block of `work`")]);
    program.finds(
        "./app overflow",
        SEGFAULT,
        &[(HeapOverflow, "0", &["@overflow", "@t"], "past the end of `t`")],
    );
}

#[test]
fn findings_merge_over_ranks_and_leave_out_the_runtimes() {
    for mpi in MPIS {
        let program = Program::build("ranks.c", &format!("mpicc.{mpi} {{}}"));
        let expected: [Expected; 3] = [
            (HeapOverflow, "1", &["@window"], "just past the end of `window`, a block of 100 bytes"),
            (InvalidFree, "2", &["@mismatch"], "but it is from MPI_Alloc_mem"),
            (Leak, "0-2", &["@leak"], "150 kB in 150 blocks"),
        ];
        program.finds(&format!("--check mpi mpirun.{mpi} -n 3 ./app faults"), 0, &expected);
        let run = program.run(&format!("mpirun.{mpi} -n 2 ./app receive"));
        run.blames(HeapOverflow, "1")
            .at(program.sandbox.line_of("ranks.c", "@receive"))
            .says("inside MPI_Recv");
    }
}

fn correct_program() -> Program {
    let deep =
        "echo 'void free(void *); void release(void *p) { free(p); }' | gcc -shared -fPIC -xc - -o deep.so";
    Program::build(
        "correct.c",
        &format!("{deep} && gcc old_kernel.c -o old_kernel && gcc -O1 -Wl,-z,now {{}}"),
    )
}

#[test]
fn correct_programs_give_no_finding() {
    let program = correct_program();
    for rest in ["./app forks", "./old_kernel ./app forks", "./app corners"] {
        assert_eq!(program.finds(rest, 0, &[]).stdout, "done\n");
    }
    let run = program.finds("./old_kernel ./app many 1000000", 0, &[]);
    let mappings: u32 =
        std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
    assert_eq!(run.stderr.contains("vm.max_map_count"), mappings < 80_000, "{run}");
    let script = "-c 'import numpy as n; print(n.linalg.inv(n.eye(99) * 2).sum())'";
    assert_eq!(program.finds(&format!("/usr/bin/python3 {script}"), 0, &[]).stdout, "49.5\n");
}

#[test]
fn a_program_with_its_own_allocator_does_not_pass_for_checked() {
    let sandbox = Sandbox::with(&[]);
    let source = "char pool[1 << 20], *next = pool;\nvoid free(void *block) {}\nint main() {}\n\
                  void *malloc(unsigned long size) { return (next += size + 15 & ~15) - (size + 15 & ~15); }\n";
    sandbox.write("pool.c", source);
    sandbox.sh("gcc -w pool.c -o app");
    let run = sandbox.rankscope("--check memory ./app");
    assert!(
        run.status == 0 && run.stderr.contains("did not check app: it has a `malloc` of its own"),
        "{run}"
    );
}

#[test]
#[ignore = "slow: takes a gigabyte"]
fn ten_million_blocks_may_be_live() {
    assert!(correct_program().finds("./app many 10000000", 0, &[]).stderr.contains("watched 1000000"));
}

#[test]
fn the_profile_is_in_stacks_and_survives_a_kill() {
    let Program { sandbox, source } = Program::build("ranks.c", "mpicc.openmpi {}");
    let job = sandbox.start("exec rankscope run --output report.json mpirun.openmpi -n 3 ./app profile");
    let pid: i32 = wait_until("rank 1", || sandbox.read("ready").strip_suffix('\n')?.parse().ok());
    let check = |report: &Report| {
        let megabytes: Vec<_> =
            report.heap.ranks.iter().map(|it| (it.peak_bytes >> 20, it.last_bytes >> 20)).collect();
        assert_eq!(megabytes, [(10, 10), (100, 40), (10, 10)]);
        let line = |marker| {
            let number = Some(sandbox.line_of(source, marker));
            report
                .heap
                .lines
                .iter()
                .find(|it| it.location.as_ref().is_some_and(|it| it.line == number))
                .unwrap()
        };
        let (passing, held) = (line("@passing"), line("@held"));
        assert_eq!((passing.peak.total >> 20, passing.last.total, passing.ranks.len()), (100, 0, 1));
        assert_eq!((held.last.total >> 20, held.last.most_rank, held.last.least >> 20), (60, Rank(1), 10));
    };
    let other = Sandbox::with(&[]);
    let look = other.run(&format!("rankscope stacks --output report.json {}", job.pid()));
    check(look.report());
    assert!(look.stdout.contains("rank 1's heap had the highest peak"), "{look}");
    signal(pid, libc::SIGKILL);
    check(job.finish().report());
}

#[test]
fn growth_towards_the_limit_is_warned_of_once() {
    let Program { sandbox, source } = Program::build("ranks.c", "mpicc.openmpi {}");
    let job = sandbox.start("SLURM_MEM_PER_NODE=100 exec rankscope run mpirun.openmpi -n 1 ./app grow");
    wait_until("the warning", || sandbox.read("stderr").contains("rankscope: warning").then_some(()));
    sandbox.write("stop", "");
    let run = job.finish();
    assert_eq!((run.status, run.stderr.matches("reaches the limit of 100 MB").count()), (0, 1), "{run}");
    assert!(run.stderr.contains(&format!("{source}:{}", sandbox.line_of(source, "@grow"))), "{run}");
}

#[test]
fn growth_while_mpi_starts_is_not_warned_of() {
    let Program { sandbox, .. } = Program::build("ranks.c", "mpicc.openmpi {}");
    let run = sandbox.run("SLURM_MEM_PER_NODE=110 exec rankscope run mpirun.openmpi -n 2 ./app start");
    assert_eq!((run.status, run.stderr.as_str()), (0, ""), "{run}");
}

//! Every way in which one process ends is told apart and explained.

use crate::support::Sandbox;
use rankscope_model::Kind;

/// A mode of `faults.c`, its kind, and words that the verdict must have.
const FAULTS: [(&str, Kind, &str); 21] = [
    ("null", Kind::Segfault, "write through a null pointer"),
    ("wild", Kind::Segfault, "the text \"overflow\""),
    ("read_only", Kind::Segfault, "read-only memory, in `table`"),
    ("past_block", Kind::Segfault, "past the end of a block of 1 MB allocated at faults.c"),
    ("misaligned", Kind::Segfault, "not aligned to 16 bytes"),
    ("null_call", Kind::Segfault, "call through a null function pointer"),
    ("smash", Kind::Segfault, "smashed stack"),
    ("smash_with_zeros", Kind::Segfault, "smashed stack"),
    ("big_frame", Kind::StackOverflow, "ulimit -s"),
    ("short_file", Kind::BusError, "has 100 bytes, and the access was at byte 50000"),
    ("divide", Kind::Arithmetic, "integer division by zero"),
    ("divide_smallest", Kind::Arithmetic, "integer overflow"),
    ("other_cpu", Kind::IllegalInstruction, "`vprotd xmm0, xmm0, 7`: this CPU lacks XOP"),
    ("trap", Kind::IllegalInstruction, "ud2"),
    ("assertion", Kind::Abort, "assertion `zero > 2` failed"),
    ("double_free", Kind::Abort, "double free"),
    ("gives_up", Kind::Exit, "exited with status 3"),
    ("hidden", Kind::Segfault, "then exited with status 0"),
    ("in_handler", Kind::Segfault, "null pointer"),
    ("abort_handled", Kind::Abort, "called abort"),
    ("broken_pipe", Kind::Killed, "SIGPIPE"),
];

fn build(compiler: &str) -> Sandbox {
    let sandbox = Sandbox::with(&["run/faults.c"]);
    sandbox.sh(&format!("{compiler} -w -fno-stack-protector -pthread faults.c -lm -o app"));
    sandbox
}

fn check_faults(compiler: &str, leave_out: &[&str]) {
    let sandbox = build(compiler);
    for (mode, kind, words) in FAULTS.iter().filter(|(mode, ..)| !leave_out.contains(mode)) {
        let line = sandbox.line_of("faults.c", &format!("@{mode}"));
        sandbox.rankscope(&format!("./app {mode}")).blames(*kind, "0").says(words).at(line);
    }
}

#[test]
fn faults_from_gcc() {
    check_faults("gcc -g -O0", &[]);
}

#[test]
fn faults_from_optimising_gcc() {
    check_faults("gcc -g -O2", &[]);
}

#[test]
fn faults_from_optimising_clang() {
    check_faults("clang -g -O2", &[]);
}

#[test]
fn faults_in_a_static_program() {
    // Heap blocks are known only to the probe.
    check_faults("gcc -g -O1 -static", &["past_block"]);
}

#[test]
fn an_overrun_names_the_static_array() {
    let sandbox = build("gcc -g -O1 -no-pie -fno-pie");
    sandbox.rankscope("./app past_array").blames(Kind::Segfault, "0").says("past the end of `field`");
}

#[test]
fn recursion_is_folded_and_names_the_limit_to_raise() {
    let sandbox = build("gcc -g -O1");
    let run = sandbox.rankscope("./app recursion");
    run.blames(Kind::StackOverflow, "0")
        .says("the recursion of even, odd has filled the stack of 8 MB")
        .says("ulimit -s");
    let frames = &run.cause().frames;
    assert!(
        frames.len() < 10 && frames.iter().any(|frame| frame.repeat.is_some_and(|it| it.times > 100_000)),
        "{run}"
    );
    assert_eq!(frames.last().unwrap().function(), "main");
    sandbox
        .rankscope("./app thread_recursion")
        .blames(Kind::StackOverflow, "0")
        .says("pthread_attr_setstacksize");
}

#[test]
fn a_handler_that_faults_itself_does_not_hide_the_first_fault() {
    let sandbox = build("gcc -g -O1");
    sandbox
        .rankscope("./app handler_faults")
        .blames(Kind::Segfault, "0")
        .at(sandbox.line_of("faults.c", "@handler_faults"));
}

#[test]
fn the_stack_leads_through_a_signal_frame() {
    let sandbox = build("gcc -g -O2");
    let run = sandbox.rankscope("./app in_handler");
    let lines: Vec<_> = run.cause().frames.iter().filter_map(|frame| frame.location.line).collect();
    assert_eq!(
        lines[..2],
        ["@in_handler", "@raised"].map(|marker| sandbox.line_of("faults.c", marker)),
        "{run}"
    );
    assert!(run.cause().frames.iter().any(|frame| frame.interrupted));
}

#[test]
fn a_null_pointer_is_traced_to_the_allocation_that_failed() {
    let sandbox = build("gcc -g -O1");
    let line = sandbox.line_of("faults.c", "@failed");
    sandbox.rankscope("./app no_memory").says(&format!("an allocation of 1 PB failed at faults.c:{line}"));
}

#[test]
fn the_stack_protector_names_the_function() {
    let sandbox = Sandbox::with(&["run/faults.c"]);
    sandbox.sh("gcc -w -g -O1 -fstack-protector-all -pthread faults.c -lm -o app");
    let run = sandbox.rankscope("./app smash");
    run.blames(Kind::Abort, "0").says("smashed stack");
    assert_eq!(run.cause().location.as_ref().unwrap().function.as_deref(), Some("smash"));
}

#[test]
fn a_return_from_main_has_no_line() {
    let run = build("gcc -g").rankscope("./app returns");
    run.blames(Kind::Exit, "0").says("returned 4 from main");
    assert_eq!((run.status, &run.cause().location), (4, &None));
}

#[test]
fn a_full_dev_shm_is_named() {
    let sandbox = build("gcc -g -O1");
    let small =
        "unshare --map-root-user --mount sh -c 'mount -t tmpfs -o size=1m shm /dev/shm && exec \"$@\"' sh";
    if sandbox.run(&format!("{small} true")).status != 0 {
        return eprintln!("skipped: this user may not make a mount namespace");
    }
    let run = sandbox.run(&format!("{small} rankscope run --output report.json ./app full_shm"));
    run.blames(Kind::BusError, "0").says("/dev/shm is full").at(sandbox.line_of("faults.c", "@full_shm"));
}

#[test]
fn trap_fp_stops_where_the_number_is_born() {
    let sandbox = build("gcc -g -O1");
    for (mode, words) in [("bad_logarithm", "NaN"), ("infinity", "division by zero")] {
        let line = sandbox.line_of("faults.c", &format!("@{mode}"));
        sandbox
            .rankscope(&format!("--trap-fp ./app {mode}"))
            .blames(Kind::Arithmetic, "0")
            .says(words)
            .at(line);
        sandbox.rankscope(&format!("./app {mode}")).is_clean();
    }
}

#[test]
fn trap_fp_passes_over_libraries_and_comparisons() {
    let (sandbox, installed) = (Sandbox::with(&[]), Sandbox::with(&[]));
    installed.write("check.c", "volatile double zero; double ieee_check(void) { return zero / zero; }");
    installed.sh("gcc -g -shared -fPIC check.c -o libcheck.so");
    let program = "double ieee_check(void); volatile double zero;\nint main(int n, char **v) {\n\
                   for (int i = 0; i < 9; i++) if (ieee_check() < 1) return 1;\nreturn n > 1 && 1 / zero; }";
    sandbox.write("app.c", program);
    sandbox.sh(&format!("gcc -g app.c {} -o app", installed.path("libcheck.so").display()));
    sandbox.rankscope("--trap-fp ./app").is_clean();
    sandbox.rankscope("--trap-fp ./app divide").blames(Kind::Arithmetic, "0").at(4);
}

#[test]
fn uncaught_exceptions_have_type_message_and_throw_site() {
    let sandbox = Sandbox::with(&["run/throws.cpp"]);
    let line = |marker| sandbox.line_of("throws.cpp", marker);
    for compiler in ["g++ -O0", "g++ -O2", "clang++ -O2"] {
        sandbox.sh(&format!("{compiler} -g -pthread throws.cpp -o app"));
        sandbox
            .rankscope("./app at")
            .blames(Kind::Exception, "0")
            .says("std::out_of_range: vector")
            .at(line("@at"));
        for mode in ["noexcept", "thread", "rethrow"] {
            let run = sandbox.rankscope(&format!("./app {mode}"));
            run.blames(Kind::Exception, "0").at(line("@step"));
            assert!(run.cause().summary.ends_with("uncaught Diverged: residual is 1e300"), "{run}");
            assert_eq!(run.cause().location.as_ref().unwrap().function.as_deref(), Some("solver::step"));
        }
        // The exception that was caught earlier has nothing to do with these.
        sandbox.rankscope("./app unjoined").blames(Kind::Abort, "0").says("std::thread");
        sandbox.rankscope("./app abort").blames(Kind::Abort, "0").at(line("@abort"));
    }
}

#[test]
fn fortran_ends() {
    let sandbox = Sandbox::with(&["run/ends.f90"]);
    let line = |marker| sandbox.line_of("ends.f90", marker);
    for level in ["-O0", "-O3"] {
        sandbox.sh(&format!(
            "gfortran -g {level} -fopenmp -fstack-arrays -fstack-clash-protection ends.f90 -o app"
        ));
        let run = sandbox.rankscope("./app index");
        run.blames(Kind::Segfault, "0").at(line("@deposit"));
        assert_eq!(
            run.cause().frames.iter().map(|it| it.function()).collect::<Vec<_>>(),
            ["deposit", "ends"]
        );
        sandbox.rankscope("./app file").blames(Kind::RuntimeError, "0").says("grid.dat").at(line("@file"));
        sandbox
            .rankscope("./app error")
            .blames(Kind::Exit, "0")
            .says("ERROR STOP no convergence")
            .at(line("@error"));
        sandbox.rankscope("./app stop").blames(Kind::Exit, "0").says("STOP 3").at(line("@stop"));
        sandbox
            .rankscope("env OMP_STACKSIZE=1M ./app worker")
            .blames(Kind::StackOverflow, "0")
            .says("OMP_STACKSIZE");
    }
    sandbox.sh("gfortran -g -fcheck=bounds ends.f90 -o app");
    sandbox
        .rankscope("./app index")
        .blames(Kind::RuntimeError, "0")
        .says("above upper bound of 10")
        .at(line("@deposit"));
}

#[test]
fn programs_that_cannot_start() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("app.c", "int solve(void); int main(void) { return solve(); }");
    sandbox.write("dos.sh", "#!/bin/sh\r\ntrue\r\n");
    sandbox.sh("chmod +x dos.sh; echo 'int solve(void) { return 0; }' | gcc -xc -shared -o libsolver.so -; gcc app.c -L. -lsolver -o app");
    let cases = [
        ("./app", "libsolver.so", 127),
        ("./absent", "does not exist", 127),
        ("./app.c", "chmod", 126),
        ("./dos.sh", "Windows", 127),
    ];
    for (program, words, status) in cases {
        assert_eq!(sandbox.rankscope(program).blames(Kind::LaunchFailure, "0").says(words).status, status);
    }
    sandbox.rankscope("env LD_LIBRARY_PATH=. ./app").is_clean();
}

#[test]
fn scripts_that_were_saved_on_windows_are_named_as_such() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("job.sh", "exec ./app\r\n");
    sandbox.write("marked.sh", "\u{feff}#!/bin/sh\ntrue\n");
    sandbox.sh("chmod +x marked.sh; cp /bin/true app");
    sandbox.rankscope("sh job.sh").blames(Kind::LaunchFailure, "0").says("Windows line endings");
    let run = sandbox.rankscope("mpirun.openmpi -n 1 ./marked.sh");
    run.blames(Kind::LaunchFailure, "0").says("byte order mark");
}

#[test]
fn paths_may_have_spaces_and_bytes_that_are_not_utf_8() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("crash.c", "\u{feff}int main(void) {\r\n  int *halo = 0;\r\n  return *halo;\r\n}\r\n");
    let within = |command: &str| {
        sandbox.run(&format!(r#"n=$(printf 'caf\351 au lait'); mkdir -p "$n"; cd "$n"; {command}"#))
    };
    assert_eq!(within(r#"cp ../crash.c "$n.c"; gcc -g "$n.c" -o "$n""#).status, 0);
    let live = within(r#"rankscope run -o "$n.json" --my-code . --save-cores="$n.d" -- "./$n" "$n""#);
    let saved = within(r#"rankscope report "$n.json" >&2"#);
    let dead = within(r#"rankscope core "$n.d""#);
    let moved = within(r#"mv "$n" "$n.old"; rankscope core --binary "$n.old" "$n.d""#);
    for run in [live, saved, dead, moved] {
        assert!(run.stderr.contains("3 |   return *halo;\n") && run.stderr.contains("halo = NULL"), "{run}");
    }
}

#[test]
fn a_command_that_is_gone_before_the_agent_hears_of_it_is_still_blamed() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("job.sh", "until [ -e go ]; do sleep 0.02; done\n./absent\n");
    let job = sandbox.start("exec rankscope run --output report.json sh job.sh");
    crate::support::wait_until("the first report", || sandbox.report());
    // Its own timer wakes it within a second.
    crate::support::signal(sandbox.agent(), libc::SIGSTOP);
    sandbox.write("go", "");
    job.finish().blames(Kind::LaunchFailure, "0").says("./absent does not exist");
}

#[test]
fn a_program_in_the_launchers_own_folder_is_not_called_missing() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("mkdir there; cp /bin/true there/app");
    for folder in ["-wdir there", "--wdir=there"] {
        let run = sandbox.rankscope(&format!("mpirun.openmpi {folder} --map-by nonsense -n 1 ./app"));
        run.blames(Kind::LaunchFailure, "0").says("before it had started a rank");
    }
}

#[test]
fn a_rank_whose_main_thread_has_left_is_still_looked_at() {
    let sandbox = Sandbox::with(&["run/headless.c"]);
    sandbox.sh("gcc -g -pthread headless.c -o app");
    let run = sandbox.rankscope("mpirun.mpich -n 2 ./app");
    run.blames(Kind::Segfault, "0").at(sandbox.line_of("headless.c", "@crash"));
    assert_eq!((run.ranks_in("work"), run.report().missing.len()), ("1".into(), 0), "{run}");
}

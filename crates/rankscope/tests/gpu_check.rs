//! `--check gpu`, with a stand-in for compute-sanitizer that replays logs recorded on an H100.

use crate::support::{MPIS, Run, Sandbox, signal, wait_until};
use rankscope_model::{Confidence, Finding, Kind};

const CHECK: &str = "rankscope run --output report.json --check gpu";

fn sandbox() -> Sandbox {
    let files =
        ["flaws.cu", "app.c", "compute-sanitizer", "recorded.tar.xz"].map(|it| format!("gpu_check/{it}"));
    let sandbox = Sandbox::with(&files.each_ref().map(String::as_str));
    sandbox.sh("tar -xf recorded.tar.xz && gcc -g app.c -o app");
    sandbox
}

fn with_tool(command: &str) -> String {
    format!("PATH=$PWD:$PATH; {command}")
}

fn replay(sandbox: &Sandbox, recording: &str, rest: &str) -> Run {
    sandbox.run(&with_tool(&format!("REPLAY={recording} {CHECK} {rest}")))
}

fn related(finding: &Finding, role: &str) -> Option<u32> {
    finding.related.iter().find(|it| it.role == role)?.location.line
}

#[test]
fn an_overrun_is_one_finding_with_its_line_thread_allocation_and_launch() {
    let sandbox = sandbox();
    let line = |marker| sandbox.line_of("flaws.cu", marker);
    let run = replay(&sandbox, "O_memcheck_overwrite", "./app fail");
    run.blames(Kind::GpuFault, "0").at(line("@overwrite"));
    run.says("in kernel fill: 4-byte write past the end of an allocation")
        .says("thread (58,0,0) of block (3,0,0)");
    run.says("0x7f71808003e8 is just past the end of the nearest allocation, which has 1000 bytes")
        .says("6 times");
    run.says("afterwards, the program").says("status 3");
    assert_eq!((run.status, related(run.cause(), "launched")), (3, Some(line("@overwrite-launch"))));
    assert!(run.stderr.contains("field[cell + shift] = cell"), "{run}");

    for recording in ["O_memcheck_overread", "G_memcheck_overread"] {
        let run = replay(&sandbox, recording, "./app");
        run.blames(Kind::GpuFault, "0").at(line("@overread")).says("in kernel smooth: 4-byte read");
        assert_eq!(run.cause().frames[1].location.line, Some(line("@inlined")));
    }
    replay(&sandbox, "N_memcheck_overread", "./app").says("in kernel smooth").says("-lineinfo");
}

#[test]
fn a_finding_sets_the_chosen_status_unless_it_is_suppressed() {
    let sandbox = sandbox();
    assert_eq!(replay(&sandbox, "O_racecheck_race", "--error-exitcode 42 ./app").status, 42);
    sandbox.write("known.supp", "{\nknown\nRankscope:data-race\nsrc:flaws.cu\n}\n");
    replay(&sandbox, "O_racecheck_race", "--error-exitcode 42 --suppressions known.supp ./app").is_clean();
}

#[test]
fn each_kind_of_error_has_its_words() {
    let sandbox = sandbox();
    let cases = [
        ("O_memcheck_underwrite", Kind::GpuFault, "@overwrite", "4 bytes before the nearest allocation"),
        ("O_memcheck_many", Kind::GpuFault, "@overwrite", "at least 200 times"),
        ("O_memcheck_freed", Kind::GpuFault, "@copy", "has not been freed"),
        ("O_memcheck_null", Kind::GpuFault, "@copy", "read through a null pointer"),
        ("O_memcheck_misaligned", Kind::GpuFault, "@copy", "misaligned 4-byte read"),
        ("O_memcheck_shared", Kind::GpuFault, "@tile-write", "write outside the block's shared memory"),
        ("O_memcheck_atomic", Kind::GpuFault, "@atomic", "4-byte atomic operation"),
        ("O_memcheck_double-free", Kind::GpuFault, "@double-free", "double free"),
        ("O_memcheck_trap", Kind::GpuFault, "@trap", "ran a trap"),
        ("G_synccheck_mask", Kind::GpuFault, "@mask", "misused a barrier"),
        (
            "O_initcheck_unset",
            Kind::Uninitialized,
            "@copy",
            "4-byte read of global memory that nothing has written",
        ),
        ("O_initcheck_unset-copy", Kind::Uninitialized, "@unset-copy", "512-byte copy"),
        ("O_racecheck_race", Kind::DataRace, "@tile-write", "3072 times"),
        ("midway", Kind::GpuFault, "@overwrite", "6 times"),
    ];
    for (recording, kind, marker, words) in cases {
        replay(&sandbox, recording, "./app")
            .blames(kind, "0")
            .at(sandbox.line_of("flaws.cu", marker))
            .says(words);
    }
}

#[test]
fn what_the_tool_does_not_know_is_not_claimed() {
    let sandbox = sandbox();
    let run = replay(&sandbox, "assert", "./app fail");
    run.blames(Kind::GpuAssert, "0").says("failed an assertion on the GPU: ").says("thread (3,0,0)");
    let run = replay(&sandbox, "warp_race", "./app");
    run.blames(Kind::DataRace, "0").says("__syncwarp()");
    assert_eq!(run.cause().confidence, Confidence::Likely);
}

#[test]
fn a_race_names_both_accesses_and_both_threads() {
    let sandbox = sandbox();
    let line = |marker| Some(sandbox.line_of("flaws.cu", marker));
    let run = replay(&sandbox, "race_all", "--gpu-tool racecheck --gpu-tool-option=--print-limit=200 ./app");
    run.blames(Kind::DataRace, "0")
        .says(") of block (0,0,0), against thread (")
        .says("may hide other errors");
    assert_eq!(related(run.cause(), "other read"), line("@tile-read"));
    assert_eq!(related(run.cause(), "launched"), line("@race-launch"));
    let call = sandbox.read("calls");
    assert!(call.contains("--tool racecheck") && call.matches("--print-limit").count() == 1, "{call}");
}

#[test]
fn ranks_are_checked_one_by_one_and_merged_in_both_forms() {
    let sandbox = sandbox();
    sandbox.write("wrapper", "ls >/dev/null; ./app \"$@\" >/dev/null 2>&1 || exit 1");
    for mpi in MPIS {
        sandbox.sh(&format!("mpicc.{mpi} -g -DWITH_MPI app.c -o app"));
        let launch = format!("mpirun.{mpi} -n 3");
        for command in [format!("{CHECK} -- {launch} sh wrapper fail 2"), format!("{launch} {CHECK} ./app")] {
            let replay = "rm -f calls; REPLAY=O_memcheck_overwrite REPLAY_RANKS='0 2'";
            let run = sandbox.run(&with_tool(&format!("{replay} {command}")));
            let findings = sandbox.final_report().findings;
            let found: Vec<_> = findings.iter().map(|it| (it.kind, it.ranks.to_string())).collect();
            assert_eq!(found, [(Kind::GpuFault, "0,2".to_owned())], "{run}");
            assert!(findings[0].evidence.iter().any(|it| it.contains("12 times")), "{run}");
            // Neither the launcher nor the wrapper's tools were checked.
            assert_eq!(sandbox.read("calls").lines().count(), 3, "{run}");
        }
    }
}

#[test]
fn a_clean_program_keeps_its_arguments_streams_and_status() {
    let sandbox = sandbox();
    // A failed call that the program handles is no error.
    let run = sandbox.run(&with_tool(&format!("echo input | REPLAY=api {CHECK} ./app echo -- '' '--a b'")));
    assert_eq!(run.is_clean().stdout, "[./app][echo][--][][--a b]input\n");
    let run = replay(&sandbox, "O_memcheck_clean", "./app fail");
    run.blames(Kind::Exit, "0").at(sandbox.line_of("app.c", "@fail"));
    assert_eq!(run.status, 3);
    let run = replay(&sandbox, "O_memcheck_clean", "./app crash");
    run.blames(Kind::Segfault, "0").at(sandbox.line_of("app.c", "@crash"));
    assert_eq!(run.status, 128 + libc::SIGSEGV);
    assert!(!run.stderr.contains("wrapper"), "{run}");
    assert!(!sandbox.sh("ls").contains("rankscope-sanitizer"));
}

#[test]
fn signals_reach_the_program() {
    let sandbox = sandbox();
    let start = |prefix: &str| {
        let job = sandbox.start(&with_tool(&format!("{prefix} exec {CHECK} ./app wait")));
        (job, wait_until("the program", || sandbox.read("stdout").strip_suffix('\n')?.parse::<i32>().ok()))
    };
    let (job, _) = start("");
    signal(job.pid(), libc::SIGUSR2);
    assert!(job.finish().is_clean().stdout.ends_with("signals 100\n"));

    // As a rank, the process that was started is the one that a launcher would kill.
    let (job, program) = start("export PMI_RANK=0 PMI_SIZE=1;");
    signal(job.pid(), libc::SIGKILL);
    let is_gone =
        || std::fs::read_to_string(format!("/proc/{program}/stat")).map_or(true, |it| it.contains(") Z "));
    wait_until("the program's end", || is_gone().then_some(()));
}

#[test]
fn a_check_that_did_not_take_place_is_never_silent() {
    let sandbox = sandbox();
    let run = replay(&sandbox, "refuse", "./app echo");
    assert_eq!((run.status, run.stdout.as_str()), (0, "[./app][echo]"), "{run}");
    assert!(run.stderr.contains("./app runs unchecked: compute-sanitizer did not start it"), "{run}");

    sandbox.write("recorded/old.log", "========= COMPUTE-SANITIZER\n========= Error: Device not supported\n");
    let run = replay(&sandbox, "old", "./app");
    assert!(run.report().findings.is_empty() && run.stderr.contains("Device not supported"), "{run}");
    assert!(replay(&sandbox, "api", "true").stderr.contains("checked nothing"));
}

#[test]
fn mistakes_in_the_options_are_refused_before_the_job_starts() {
    let sandbox = sandbox();
    let cases = [
        (format!("RANKSCOPE_COMPUTE_SANITIZER=/nowhere {CHECK}"), "/nowhere, which is not a program"),
        (with_tool(&format!("{CHECK} --gpu-tool-option=--log-file=x")), "cannot pass `--log-file=x`"),
        ("rankscope run --gpu-tool racecheck".to_owned(), "belong to --check gpu"),
    ];
    let is_installed = rankscope_sass::toolkit_programs("compute-sanitizer").next().is_some();
    let missing = (!is_installed).then(|| (CHECK.to_owned(), "compute-sanitizer, which was not found"));
    for (command, words) in cases.into_iter().chain(missing) {
        let run = sandbox.run(&format!("{command} ./app echo"));
        assert!(run.status == 2 && run.stdout.is_empty() && run.stderr.contains(words), "{run}");
    }
}

#[test]
fn an_instruction_is_explained_on_request() {
    let sandbox = Sandbox::with(&[]);
    assert!(sandbox.sh("rankscope explain CALL.ABS.NOINC R6").contains("calls a function"));
    assert_eq!(sandbox.run("rankscope explain 'what is this'").status, 2);
}

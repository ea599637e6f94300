//! Valgrind's tools, the compilers' sanitizers, suppressions and `--error-exitcode`.

use crate::support::{MPIS, Run, Sandbox};
use rankscope_model::{Finding, Kind, Report};

const BLUNDERS: &str = "blunders.c";
const EXCHANGE: &str = "exchange.c";

fn blunders(compiler: &str) -> Sandbox {
    let sandbox = Sandbox::with(&["checkers/blunders.c"]);
    sandbox.sh(&format!("{compiler} -g -w -pthread blunders.c -o app"));
    sandbox
}

fn exchange(mpi: &str, flags: &str) -> Sandbox {
    let sandbox = Sandbox::with(&["checkers/exchange.c"]);
    sandbox.sh(&format!("mpicc.{mpi} -g {flags} exchange.c -o app"));
    sandbox
}

fn line(finding: &Finding) -> u32 {
    finding.location.as_ref().and_then(|it| it.line).unwrap_or(0)
}

/// The findings are exactly these, each with its kind, its ranks and the marker of its line.
#[track_caller]
fn has(report: &Report, sandbox: &Sandbox, file: &str, expected: &[(Kind, &str, &str)]) {
    let found: Vec<_> = report.findings.iter().map(|it| (it.kind, it.ranks.to_string(), line(it))).collect();
    let expected: Vec<_> = expected
        .iter()
        .map(|(kind, ranks, mark)| (*kind, (*ranks).to_owned(), sandbox.line_of(file, mark)))
        .collect();
    assert_eq!(found, expected, "{}", sandbox.read("stderr"));
}

fn related(finding: &Finding, role: &str) -> Option<u32> {
    finding.related.iter().find(|it| it.role == role)?.location.line
}

#[track_caller]
fn refuses(run: Run, words: &str) {
    assert!(run.status == 2 && run.stderr.contains(words) && run.stdout.is_empty(), "{run}");
}

#[test]
fn memcheck_gives_one_finding_for_each_mistake_and_leaves_the_status_alone() {
    let sandbox = blunders("clang");
    sandbox.write("wrapper.sh", "./app uofdl\necho after\n");
    let run = sandbox.rankscope("--check memcheck sh wrapper.sh");
    let expected = [
        (Kind::Uninitialized, "0", "@unset"),
        (Kind::HeapOverflow, "0", "@overflow"),
        (Kind::UseAfterFree, "0", "@dangling"),
        (Kind::InvalidFree, "0", "@twice"),
        (Kind::Leak, "0", "@lost"),
    ];
    has(run.report(), &sandbox, BLUNDERS, &expected);
    let findings = &run.report().findings;
    assert_eq!(related(&findings[0], "allocated"), Some(sandbox.line_of(BLUNDERS, "@allocated")));
    assert!(findings[1].evidence.iter().any(|it| it.contains("5 times")), "{run}");
    assert_eq!(related(&findings[2], "freed"), Some(sandbox.line_of(BLUNDERS, "@freed")));
    assert!(findings[4].summary.contains("300 bytes, in 3 blocks"), "{run}");
    assert_eq!((run.status, run.stdout.as_str()), (0, "done\nafter\n"), "{run}");
}

#[test]
fn a_crash_under_valgrind_has_its_usual_verdict_after_what_may_have_caused_it() {
    let sandbox = blunders("gcc");
    let run = sandbox.rankscope("--check memcheck ./app os");
    has(
        run.report(),
        &sandbox,
        BLUNDERS,
        &[(Kind::HeapOverflow, "0", "@overflow"), (Kind::Segfault, "0", "@null")],
    );
    assert!(
        run.report().findings[1].variables.iter().any(|it| it.name == "ten" && it.value == "10"),
        "{run}"
    );
    assert_eq!(run.status, 139);
}

fn memcheck_leaves_out_the_noise_of(mpi: &str) {
    let sandbox = exchange(mpi, "");
    let run = sandbox.rankscope(&format!("--check memcheck --error-exitcode 42 mpirun.{mpi} -n 2 ./app ucl"));
    let expected = [
        (Kind::Uninitialized, "1", "@unset"),
        (Kind::HeapOverflow, "1", "@count"),
        (Kind::Leak, "0-1", "@lost"),
    ];
    has(run.report(), &sandbox, EXCHANGE, &expected);
    assert_eq!(run.status, 42, "{run}");
}

#[test]
fn memcheck_is_merged_over_ranks_without_the_noise_of_mpich() {
    memcheck_leaves_out_the_noise_of("mpich");
}

#[test]
fn the_inside_form_checks_chosen_ranks_and_gives_the_status_through_rank_0() {
    let sandbox = exchange("openmpi", "");
    let options = "--output report.json --check memcheck --check-ranks 1 --error-exitcode 42";
    let run = sandbox.run(&format!("mpirun.openmpi -n 2 rankscope run {options} ./app l"));
    has(&sandbox.final_report(), &sandbox, EXCHANGE, &[(Kind::Leak, "1", "@lost")]);
    assert_eq!((run.status, run.stdout.as_str()), (42, "1199640\n"), "{run}");
}

#[test]
#[ignore = "slow: MPI under Valgrind"]
fn memcheck_is_merged_over_ranks_without_the_noise_of_open_mpi() {
    memcheck_leaves_out_the_noise_of("openmpi");
}

#[test]
#[ignore = "slow: MPI under Valgrind"]
fn helgrind_finds_nothing_in_mpi_and_a_deadlock_is_still_proven() {
    for mpi in MPIS {
        let sandbox = exchange(mpi, "");
        let run = sandbox.rankscope(&format!("--check threads mpirun.{mpi} -n 2 ./app h"));
        has(run.report(), &sandbox, EXCHANGE, &[(Kind::Deadlock, "0-1", "@stuck")]);
    }
}

#[test]
fn openmp_without_a_race_gives_no_finding() {
    let sandbox = Sandbox::with(&["checkers/orderly.c"]);
    for (build, check) in [("gcc", "--check threads"), ("gcc -O2 -fsanitize=thread", "")] {
        sandbox.sh(&format!("{build} -g -fopenmp orderly.c -o app"));
        let run = sandbox.rankscope(&format!("{check} --error-exitcode 42 ./app"));
        assert_eq!(run.is_clean().stdout, "6918 3 3 6 247 143 143 279\n");
    }
}

#[test]
fn races_in_openmp_are_found_with_both_accesses() {
    let sandbox = Sandbox::with(&["checkers/racy.c"]);
    sandbox.sh("gcc -g -fopenmp racy.c -o app");
    let run = sandbox.rankscope("--check threads ./app");
    let at = |mark| sandbox.line_of("racy.c", mark);
    let [sum, temporary, nowait] = &run.report().findings[..] else { panic!("{run}") };
    assert_eq!((line(sum), line(temporary)), (at("@sum"), at("@temporary")), "{run}");
    assert!(
        sum.advice[0].contains("`sum` a reduction") && temporary.advice[0].contains("private(scaled)"),
        "{run}"
    );
    let mut lines = [line(nowait), nowait.related[0].location.line.unwrap()];
    lines.sort();
    assert_eq!(lines, [at("@early"), at("@late")], "{run}");
    assert!(nowait.kind == Kind::DataRace && nowait.summary.contains("`result`"), "{run}");
}

#[test]
fn what_valgrind_cannot_run_is_explained() {
    let sandbox = blunders("gcc");
    let run = sandbox.rankscope("--check memcheck ./app z");
    run.blames(Kind::IllegalInstruction, "0")
        .at(sandbox.line_of(BLUNDERS, "@wide"))
        .says("AVX-512")
        .says("-march");

    sandbox.write("huge.c", "char cells[3000000000]; int main(int count) { return cells[count]; }");
    sandbox.sh("gcc -w -mcmodel=medium huge.c -o huge && gcc -w -static blunders.c -o static");
    let gated = |program| sandbox.rankscope(&format!("--check memcheck --error-exitcode 42 {program}"));
    gated("./huge").blames(Kind::LaunchFailure, "0").says("static arrays take 2.8 GB");
    assert_eq!(
        gated("./static -").blames(Kind::LaunchFailure, "0").says("linked statically").stdout,
        "done\n"
    );
    assert_eq!(gated("--check-ranks 3 ./app l").says("nothing was checked").status, 42);
}

#[test]
fn address_sanitizer_gives_findings_with_values() {
    for compiler in ["gcc", "gcc -static-libasan", "clang"] {
        let sandbox = blunders(&format!("{compiler} -fsanitize=address"));
        let run = sandbox.rankscope("./app o");
        run.blames(Kind::HeapOverflow, "0")
            .at(sandbox.line_of(BLUNDERS, "@overflow"))
            .says("block of 40 bytes");
        assert_eq!(related(run.cause(), "allocated"), Some(sandbox.line_of(BLUNDERS, "@allocated")), "{run}");
        assert!(run.cause().variables.iter().any(|it| it.name == "ten" && it.value == "10"), "{run}");
        assert!(
            run.cause().original.as_ref().unwrap().contains("WRITE of size 4")
                && !run.stderr.contains("WRITE")
        );

        sandbox.rankscope("./app k").at(sandbox.line_of(BLUNDERS, "@stack")).says("past the end of `row`");
        sandbox.rankscope("./app l").blames(Kind::Leak, "0").at(sandbox.line_of(BLUNDERS, "@lost"));
        sandbox.rankscope("./app s").blames(Kind::Segfault, "0").at(sandbox.line_of(BLUNDERS, "@null"));
        let run = sandbox.rankscope("./app cf");
        has(run.report(), &sandbox, BLUNDERS, &[(Kind::UseAfterFree, "0", "@dangling")]);
        assert_eq!(sandbox.rankscope("./app c").is_clean().stdout, "done\n");
        // A wrapper's own options take ours away.
        sandbox.rankscope("env ASAN_OPTIONS=detect_leaks=0 ./app l").is_clean();
        let run = sandbox.rankscope("env ASAN_OPTIONS=log_path=stderr ./app f");
        assert!(run.stderr.contains("ERROR: AddressSanitizer: heap-use-after-free"), "{run}");
    }
}

#[test]
fn the_other_sanitizers_give_findings_and_keep_their_status() {
    for compiler in ["gcc", "clang"] {
        let cases = [
            ("thread", "r", Kind::DataRace, "@race", 66),
            ("undefined", "w", Kind::Arithmetic, "@wraps", 0),
            ("leak", "l", Kind::Leak, "@lost", 23),
        ];
        for (sanitizer, letter, kind, mark, status) in cases {
            let sandbox = blunders(&format!("{compiler} -fsanitize={sanitizer}"));
            let run = sandbox.rankscope(&format!("./app {letter}"));
            has(run.report(), &sandbox, BLUNDERS, &[(kind, "0", mark)]);
            assert_eq!(run.status, status, "{run}");
        }
    }
}

#[test]
fn fortrans_allocatables_do_not_leak_but_its_pointers_do() {
    let sandbox = Sandbox::with(&["checkers/cells.f90"]);
    sandbox.sh("gfortran -g -fsanitize=address cells.f90 -o app");
    has(sandbox.rankscope("./app").report(), &sandbox, "cells.f90", &[(Kind::Leak, "0", "@lost")]);
}

#[test]
fn sanitized_ranks_are_merged_and_mpis_own_leaks_do_not_fail_the_job() {
    for (mpi, linking) in [("openmpi", ""), ("openmpi", "-static-libasan"), ("mpich", "")] {
        let sandbox = exchange(mpi, &format!("-fsanitize=address {linking}"));
        let launch = |letters| sandbox.rankscope(&format!("mpirun.{mpi} -n 2 ./app {letters}"));
        assert_eq!(launch("-").is_clean().stdout, "1199640\n");
        has(launch("l").report(), &sandbox, EXCHANGE, &[(Kind::Leak, "0-1", "@lost")]);
        launch("o").blames(Kind::HeapOverflow, "1").at(sandbox.line_of(EXCHANGE, "@overflow"));
    }
}

#[test]
fn profiles_name_the_top_line_and_keep_the_tools_files() {
    let sandbox = Sandbox::with(&["checkers/hungry.c"]);
    sandbox.sh("gcc -g hungry.c -o app");
    for (tool, mark) in
        [("massif", "@large"), ("dhat", "@large"), ("cachegrind", "@busy"), ("callgrind", "@busy")]
    {
        // Ranks need no MPI to be ranks.
        let run = sandbox.rankscope(&format!("--profile {tool} --check-ranks 0,2 mpirun.mpich -n 3 ./app"));
        let profile = run.report().profiles.first().unwrap_or_else(|| panic!("{run}"));
        let (top, line) = (&profile.lines[0], sandbox.line_of("hungry.c", mark));
        assert_eq!(
            (top.location.line, top.spread.ranks.to_string()),
            (Some(line), "0,2".to_owned()),
            "{run}"
        );
        assert!(top.spread.most_on == 2 && top.spread.most / top.spread.least >= 2, "{run}");
        assert!(!profile.is_bytes || (top.spread.least, top.spread.most) == (1 << 20, 3 << 20), "{run}");
        assert!(profile.files.len() == 2 && profile.files.iter().all(|it| !sandbox.read(it).is_empty()));
        assert!(run.status == 0 && run.stderr.contains(&format!("hungry.c:{line}")), "{run}");
    }
}

#[test]
fn one_suppression_file_serves_valgrind_and_the_other_checks() {
    let file = "# known\n{\n old\n Memcheck:Leak\n match-leak-kinds: definite\n fun:malloc\n fun:lo?e\n ...\n fun:main\n}\n\
                {\n types\n Rankscope:mpi-*\n ...\n src:exchange.c\n}\n";
    for (compiler, check) in
        [("gcc", "--check memcheck"), ("gcc -fsanitize=leak", ""), ("gcc", "--check memory")]
    {
        let sandbox = blunders(compiler);
        // As editors on Windows write it: with a byte order mark, CRLF, and a name in Latin-1.
        let text = file.replace('\n', "\r\n").into_bytes();
        let latin = b"{\r\n caf\xe9\r\n Memcheck:Free\r\n fun:caf\xe9\r\n}\r\n";
        std::fs::write(sandbox.path("known.supp"), [&b"\xef\xbb\xbf"[..], latin, &text].concat()).unwrap();
        let run =
            sandbox.rankscope(&format!("{check} --suppressions known.supp --error-exitcode 42 ./app l"));
        assert_eq!((run.status, run.report().findings.len()), (0, 0), "{run}");
        sandbox.write("known.supp", &file.replace("lo?e", "other"));
        let run =
            sandbox.rankscope(&format!("{check} --suppressions known.supp --error-exitcode 42 ./app l"));
        assert_eq!((run.status, run.cause().kind), (42, Kind::Leak), "{run}");
    }
    let sandbox = exchange("mpich", "");
    sandbox.write("known.supp", file);
    let launch = |more| {
        sandbox.rankscope(&format!("--check mpi --error-exitcode 42 {more} mpirun.mpich -n 2 ./app t"))
    };
    assert_eq!(launch("").blames(Kind::MpiMismatch, "0").status, 42);
    launch("--suppressions known.supp").is_clean();
}

#[test]
fn the_waiter_in_front_of_rank_0_passes_on_only_what_the_rank_has_not_got() {
    let sandbox = Sandbox::with(&["run/delicate.c"]);
    sandbox.sh("gcc -w -pthread delicate.c -o app");
    let inside = "mpirun.mpich -n 1 rankscope run --error-exitcode 42";
    let run = sandbox.run(&format!("{inside} ./app group_signal"));
    assert_eq!(run.status, 0, "{run}");
    sandbox.write("rank.sh", "trap 'echo got; exit' USR1\nkill -USR1 $PPID\nwhile sleep 0.1; do :; done\n");
    assert_eq!(sandbox.run(&format!("{inside} sh rank.sh")).stdout, "got\n");
}

#[test]
fn mistakes_in_the_options_are_refused_before_the_job_starts() {
    let sandbox = Sandbox::with(&[]);
    let run = |options: &str| sandbox.rankscope(&format!("{options} echo started"));
    sandbox.write("bad.supp", "{\n name\n Memcheck:Leak\n fun:malloc\n function:main\n}\n");
    refuses(run("--suppressions bad.supp"), "bad.supp:5: expected a frame");
    refuses(run("--check memcheck,threads"), "cannot run memcheck and helgrind at once");
    refuses(run("--check-ranks 1"), "belong to --check memcheck");
    refuses(run("--check memcheck --valgrind-option=--xml-file=x"), "cannot pass `--xml-file=x`");
    refuses(run("--check memcheck --valgrind-option=--trak-origins=no"), "--trak-origins");
    refuses(
        sandbox.run("RANKSCOPE_VALGRIND=/nowhere rankscope run --profile massif echo started"),
        "not a program",
    );
}

#[test]
#[ignore = "slow: MPI under Valgrind, on a cluster"]
fn another_nodes_findings_reach_the_report_and_the_status() {
    let sandbox = exchange("mpich", "");
    let run = "rankscope run -o report.json --check memcheck --check-ranks 1 --error-exitcode 42";
    let launcher = "mpirun.mpich -hosts node1,node2 -n 2";
    for line in [format!("{run} {launcher} ./app u"), format!("{launcher} {run} ./app u")] {
        let Some(run) = sandbox.on_cluster("--nodes 2", &line) else { return };
        assert_eq!(run.blames(Kind::Uninitialized, "1").says("ran on node2").status, 42, "{run}");
    }
}

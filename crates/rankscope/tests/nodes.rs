//! One verdict for a job on several nodes, on the private cluster.

use crate::support::{Run, Sandbox};
use rankscope_model::{Kind, Report};

const RUN: &str = "rankscope run -o report.json";
/// Each puts two ranks on each of three nodes, and comes with the program for its MPI.
const SRUN: (&str, &str) = ("srun -K -N3 --ntasks-per-node=2 --mpi=pmix", "./openmpi");
const OPEN_MPI: (&str, &str) = ("mpirun.openmpi -H node1:2,node2:2,node3:2", "./openmpi");
const HYDRA: (&str, &str) = ("mpirun.mpich -hosts node1,node2,node3 -ppn 2 -n 6", "./mpich");

fn outer((launcher, program): (&str, &str), options: &str, arguments: &str) -> String {
    format!("{RUN} {options} -- {launcher} {program} {arguments}")
}

fn inside((launcher, program): (&str, &str), options: &str, arguments: &str) -> String {
    format!("{launcher} {RUN} {options} {program} {arguments}")
}

fn on_cluster(options: &str, script: &str) -> Option<(Sandbox, Run)> {
    let sandbox = Sandbox::with(&["nodes/spread.c"]);
    let mpi = if script.contains("./mpich") { "mpich" } else { "openmpi" };
    sandbox.sh(&format!("mpicc.{mpi} -g spread.c -o {mpi}"));
    let run = sandbox.on_cluster(&format!("--nodes 3 {options}"), script)?;
    let files = std::fs::read_dir(sandbox.path(".")).unwrap().flatten();
    let reports = files.filter(|it| it.file_name().to_string_lossy().ends_with(".json"));
    assert_eq!(reports.count(), 1, "{run}");
    Some((sandbox, run))
}

fn missing(run: &Run) -> Vec<String> {
    run.report().missing.iter().map(|it| format!("{}: {}", it.ranks, it.reason)).collect()
}

fn crash_has_one_verdict(line: &str) {
    let Some((sandbox, run)) = on_cluster("", line) else { return };
    run.blames(Kind::Segfault, "3").at(sandbox.line_of("spread.c", "@crash")).says("rank 3 ran on node2");
    assert_eq!((run.ranks_in("main"), missing(&run)), ("0-5".into(), vec![]), "{run}");
    let hosts: Vec<_> =
        run.report().job.hosts.iter().map(|(host, ranks)| format!("{host} {ranks}")).collect();
    assert_eq!(hosts, ["node1 0-1", "node2 2-3", "node3 4-5"]);
    assert_eq!(run.stderr.matches("*halo = rank;").count(), 1, "{run}");
}

#[test]
fn a_crash_under_srun() {
    crash_has_one_verdict(&inside(SRUN, "", "crash 3 3"));
    crash_has_one_verdict(&outer(SRUN, "", "crash 3 3"));
}

#[test]
fn a_crash_under_open_mpi_over_ssh() {
    crash_has_one_verdict(&inside(OPEN_MPI, "", "crash 3 3"));
    crash_has_one_verdict(&outer(OPEN_MPI, "", "crash 3 3"));
}

#[test]
fn a_crash_under_hydra_over_ssh() {
    crash_has_one_verdict(&inside(HYDRA, "", "crash 3 3"));
    crash_has_one_verdict(&outer(HYDRA, "", "crash 3 3"));
}

#[test]
fn ranks_that_the_launcher_kills_afterwards_are_not_blamed() {
    let Some((_, run)) = on_cluster("", &inside(HYDRA, "", "kill 5 5")) else { return };
    run.blames(Kind::Killed, "5");
}

#[test]
fn an_early_exit_is_told_before_the_launcher_stops_listening() {
    let Some((sandbox, run)) = on_cluster("", &inside(OPEN_MPI, "", "leave 3 3")) else { return };
    run.blames(Kind::Exit, "3").at(sandbox.line_of("spread.c", "@leave"));
    assert!(run.stderr.contains("exit(0);"), "{run}");
}

#[test]
fn a_deadlock_round_all_nodes_is_proven() {
    let Some((sandbox, run)) = on_cluster("", &outer(SRUN, "", "receive 0 5")) else { return };
    run.blames(Kind::Deadlock, "0-5").at(sandbox.line_of("spread.c", "@receive"));
    assert_eq!(run.status, 124, "{run}");
}

#[test]
fn a_hang_is_blamed_on_the_rank_that_the_other_nodes_wait_for() {
    let Some((sandbox, run)) = on_cluster("", &inside(OPEN_MPI, "--hang-after 3", "wait 4 4")) else {
        return;
    };
    run.blames(Kind::Hang, "4").at(sandbox.line_of("spread.c", "@await"));
}

#[test]
fn nodes_that_wait_for_work_on_another_do_not_hang() {
    let script = format!(
        "{} && test -z \"$(ls ~/.cache/rankscope/jobs)\"",
        outer(OPEN_MPI, "--hang-after 3", "work 5 5")
    );
    let Some((_, run)) = on_cluster("", &script) else { return };
    run.is_clean();
}

#[test]
fn a_signal_for_the_job_finds_all_ranks() {
    let line = inside(SRUN, "", "wait 2 2");
    let script = format!("{line} & until [ -e ready ]; do sleep 0.1; done; scancel -u alice; wait $!");
    let Some((_, run)) = on_cluster("--set KillWait=30", &script) else { return };
    assert_eq!((run.cause().ranks.to_string(), run.report().findings.len()), ("0-5".into(), 1), "{run}");
    assert_eq!((run.ranks_in("main"), run.ranks_in("await")), ("0-5".into(), "2".into()), "{run}");
}

#[test]
fn a_cut_link_costs_only_that_node() {
    let line = outer(OPEN_MPI, "", "late-crash 1 1");
    let script = format!(
        "on login {line} & until grep -qs node3 report.json && [ -e ready ]; do sleep 0.1; done
         ip link set node3 down; touch go
         until grep -qs segfault report.json; do sleep 0.1; done; cp report.json first
         ip link set node3 up; wait $!; status=$?; mv first report.json; exit $status"
    );
    let Some((_, run)) = on_cluster("--admin", &script) else { return };
    run.blames(Kind::Segfault, "1");
    assert_eq!(missing(&run), ["4-5: no answer from the agent on node3"]);
    assert_eq!(run.ranks_in("main"), "0-3");
}

#[test]
fn nodes_without_a_route_to_the_root_answer_through_the_folder() {
    let line =
        format!("on login srun -K -N3 {RUN} sh -c 'sleep 1; [ $SLURM_PROCID = 1 ] && exit 3; sleep 60'");
    let script = format!(
        "root=$(on node1 ip -4 -br address show eth0 | grep -o '10[0-9.]*')
         for node in node2 node3; do on --user root $node ip route add blackhole $root/32 || exit; done
         {line}"
    );
    let Some((_, run)) = on_cluster("--admin", &script) else { return };
    run.blames(Kind::Exit, "1").says("rank 1 ran on node2");
    assert_eq!((missing(&run), run.report().job.hosts.len()), (vec![], 3), "{run}");
}

#[test]
fn mpirun_may_start_its_daemons_through_slurm() {
    let line = outer(("mpirun.openmpi -n 6 --map-by ppr:2:node", "./openmpi"), "", "crash 2 3");
    let Some((_, run)) = on_cluster("", &format!("salloc -N3 {line}")) else { return };
    run.blames(Kind::Segfault, "2-3").says("all failures are on one of the 3 nodes: node2");
}

#[test]
fn a_node_whose_ranks_have_finalized_and_gone_is_part_of_a_deadlock() {
    let Some((_, run)) = on_cluster("", &outer(SRUN, "", "skip 4 5")) else { return };
    assert_eq!((run.cause().kind, run.status), (Kind::Deadlock, 124), "{run}");
    assert!(!run.cause().summary.contains("each other"), "{run}");
}

/// Sends a small job the way that one above 4,096 ranks goes.
const AS_IF_HUGE: &str = "export RANKSCOPE_FULL_RECORDS=2";

#[test]
fn a_job_too_large_for_its_records_gets_the_same_verdicts() {
    let script = format!(
        "{AS_IF_HUGE}; {}; mv report.json ring; {}; mv report.json hang; {}",
        outer(SRUN, "", "receive 0 5"),
        outer(SRUN, "--hang-after 3", "wait 4 4"),
        inside(SRUN, "", "crash 3 3")
    );
    let Some((sandbox, run)) = on_cluster("", &script) else { return };
    for (name, kind, ranks, marker, waiters) in [
        ("ring", Kind::Deadlock, "0-5", "@receive", "0-5 for 0-5"),
        ("hang", Kind::Hang, "4", "@await", "0-3,5 for 4"),
        ("report.json", Kind::Segfault, "3", "@crash", "0-2,4-5 for 3"),
    ] {
        let report: Report = serde_json::from_str(&sandbox.read(name)).unwrap();
        let (cause, waiting) = (&report.findings[0], &report.mpi.waiters[0]);
        let line = cause.location.as_ref().and_then(|it| it.line);
        assert_eq!(
            (cause.kind, cause.ranks.to_string(), line),
            (kind, ranks.into(), Some(sandbox.line_of("spread.c", marker))),
            "{run}"
        );
        assert_eq!(format!("{} for {}", waiting.ranks, waiting.waits_for), waiters, "{run}");
        assert!(report.notes.iter().any(|it| it.contains("in a job of this size")), "{run}");
    }
}

#[test]
fn calls_are_checked_against_those_on_other_nodes() {
    let Some((sandbox, run)) = on_cluster("", &outer(SRUN, "--check mpi", "mistype 3 4")) else { return };
    let (cause, line) = (run.cause(), Some(sandbox.line_of("spread.c", "@take-float")));
    assert_eq!(
        (cause.kind, cause.ranks.to_string(), run.status),
        (Kind::MpiMismatch, "4".into(), 0),
        "{run}"
    );
    assert_eq!(cause.location.as_ref().and_then(|it| it.line), line, "{run}");
    let sent = Some(sandbox.line_of("spread.c", "@send-int"));
    assert!(run.cause().related.iter().any(|it| it.location.line == sent), "{run}");
    assert!(!run.report().notes.iter().any(|it| it.contains("one node")), "{run}");
}

#[test]
fn stacks_of_a_job_say_whom_all_nodes_wait_for() {
    let script = format!(
        "{} & until [ -e ready ]; do sleep 0.1; done; sleep 1
         rankscope stacks --job $(squeue -h -o %i) -o look.json && mv look.json look; touch go; wait $!",
        inside(SRUN, "", "wait 4 4")
    );
    let Some((sandbox, run)) = on_cluster("", &script) else { return };
    let look: Report = serde_json::from_str(&sandbox.read("look")).unwrap_or_else(|_| panic!("{run}"));
    let waiters =
        Vec::from_iter(look.mpi.waiters.iter().map(|it| format!("{} for {}", it.ranks, it.waits_for)));
    assert_eq!(waiters, ["0-3,5 for 4"], "{run}");
    run.is_clean();
}

#[test]
fn without_ptrace_all_nodes_still_give_stacks_values_and_waits() {
    let sandbox = Sandbox::with(&["nodes/spread.c", "restricted/forbid.c"]);
    sandbox.sh("gcc forbid.c -o forbid && mpicc.openmpi -g spread.c -o openmpi");
    let line = format!("{} ./forbid all {RUN} ./openmpi crash 3 3", SRUN.0);
    let Some(run) = sandbox.on_cluster("--nodes 3", &line) else { return };
    run.blames(Kind::Segfault, "3").at(sandbox.line_of("spread.c", "@crash"));
    assert!(run.cause().variables.iter().any(|it| it.name == "halo" && it.value == "NULL"), "{run}");
    assert_eq!((run.ranks_in("main"), missing(&run)), ("0-5".into(), vec![]), "{run}");
    assert_eq!(run.report().mpi.waiters[0].ranks.to_string(), "0-2,4-5", "{run}");
    assert!(run.report().notes.iter().any(|it| it.contains("a seccomp filter refuses it")), "{run}");
}

#[test]
fn a_program_that_no_node_can_watch_is_explained() {
    let script = format!(
        "RANKSCOPE_CACHE=/tmp/anybodys {RUN} -- srun -N2 printenv LD_PRELOAD
         RANKSCOPE_CACHE=/tmp/anybodys salloc -N2 {RUN} -- sh -c 'srun printenv LD_PRELOAD'
         echo 'int main(void) {{ return 3; }}' | gcc -static -x c - -o alone
         {RUN} -- srun -N2 ./alone; {RUN} -- srun -N 2 --mpi=none ./absent"
    );
    let Some((_, run)) = on_cluster("", &script) else { return };
    assert!(run.stdout.is_empty() && run.stderr.contains("on other nodes may be another user's"), "{run}");
    assert!(run.stderr.contains("./alone is static, so on other nodes only the inside form"), "{run}");
    assert!(run.cause().kind == Kind::LaunchFailure && run.cause().summary.contains("absent"), "{run}");
}

#[test]
fn another_user_can_read_neither_the_folder_nor_the_key() {
    let line = outer(SRUN, "", "wait 4 4");
    let script = format!(
        "on login mkdir -m 755 cache; on login env RANKSCOPE_CACHE=$PWD/cache {line} &
         until [ -e ready ]; do sleep 0.1; done; job=$(echo cache/jobs/*)
         for user in alice bob; do
           on --user $user node2 ls $job >/dev/null && echo $user lists
           on --user $user node2 cat $job/card >/dev/null && echo $user reads
         done; touch go; wait $!"
    );
    let Some((_, run)) = on_cluster("--admin", &script) else { return };
    assert_eq!(run.stdout, "alice lists\nalice reads\n", "{run}");
}

#[test]
fn doctor_tries_the_way_between_the_nodes() {
    let script = "try() { on login salloc -Q -N3 env \"$@\" rankscope doctor nodes; }
        try; try RANKSCOPE_CACHE=/dev/shm/own
        root=$(on login ip -4 -br address show eth0 | grep -o '10[0-9.]*')
        on --user root node2 ip rule add pref 1 sport 6818 lookup main
        on --user root node2 ip rule add pref 2 to $root dport 32768-60999 prohibit; try";
    let Some(run) =
        Sandbox::with(&[]).on_cluster("--nodes 3 --admin --set SrunPortRange=20001-21000", script)
    else {
        return;
    };
    for words in [
        "3 nodes found the key",
        "node1, node2, node3 cannot see /dev/shm/own",
        "node2 cannot connect to login",
    ] {
        assert!(run.stdout.contains(words), "{words}: {run}");
    }
}

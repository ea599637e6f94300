//! Many agents of one job, without a cluster: who reads debug info, and who reports when the root is lost.

use std::fs;

use crate::support::{Job, Sandbox, signal, wait_until};
use rankscope_model::{Kind, Report};

/// The program has its debug info in a file of its own. `None` where namespaces cannot be made.
fn built() -> Option<Sandbox> {
    let sandbox = Sandbox::with(&["nodes/many.c", "nodes/launch.sh"]);
    sandbox.sh("gcc -g many.c -o many && objcopy --only-keep-debug many many.debug && \
                objcopy --strip-debug --add-gnu-debuglink=many.debug many");
    (sandbox.run("unshare --net --uts true").status == 0).then_some(sandbox)
}

fn launch<'a>(sandbox: &'a Sandbox, count: u32, command: &str) -> Job<'a> {
    let job = sandbox.start(&format!("exec unshare --net sh launch.sh {count} {command}"));
    report_when(sandbox, |it| it.job.hosts.len() == count as usize && !it.stacks.is_empty());
    job
}

fn report_when(sandbox: &Sandbox, is_ready: impl Fn(&Report) -> bool) -> Report {
    wait_until("the report", || sandbox.report().filter(&is_ready))
}

/// The pids of the agents that run in the sandbox, each with its node's rank and its mappings.
fn agents(sandbox: &Sandbox) -> Vec<(i32, u32, String)> {
    let folder = sandbox.path(".").canonicalize().unwrap();
    let agent = |entry: fs::DirEntry| {
        let read = |name| fs::read_to_string(entry.path().join(name)).ok();
        fs::read_link(entry.path().join("cwd")).ok().filter(|it| *it == folder)?;
        read("comm").filter(|it| it.trim() == "rankscope-agent")?;
        let rank = read("environ")?
            .split('\0')
            .find_map(|it| it.strip_prefix("OMPI_COMM_WORLD_RANK=")?.parse().ok())?;
        Some((entry.file_name().to_str()?.parse().ok()?, rank, read("maps")?))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(agent).collect()
}

/// Lets the last rank crash. Returns the verdict, and how many agents had then opened the debug info.
fn crash(sandbox: &Sandbox, job: Job, last: u32) -> (Report, usize) {
    sandbox.write("go", "");
    let report = report_when(sandbox, |it| !it.findings.is_empty());
    // A file stays mapped for as long as its agent lives.
    let readers =
        agents(sandbox).iter().filter(|(_, rank, maps)| *rank != last && maps.contains("many.debug")).count();
    sandbox.write("end", "");
    job.finish();
    let cause = &report.findings[0];
    let line = cause.location.as_ref().and_then(|it| it.line);
    assert_eq!(
        (cause.kind, cause.ranks.to_string(), line),
        (Kind::Segfault, last.to_string(), Some(sandbox.line_of("many.c", "@crash")))
    );
    (report, readers)
}

/// The groups of ranks that are at the line in the inlined function.
fn waiting(sandbox: &Sandbox, report: &Report) -> String {
    let line = Some(sandbox.line_of("many.c", "@await"));
    let stacks =
        report.stacks.iter().filter(|it| it.frames.iter().any(|it| it.location.line == line && it.inlined));
    stacks.map(|it| &it.ranks).collect::<rankscope_model::RankSet>().to_string()
}

#[test]
fn few_agents_read_debug_info_and_all_ranks_get_their_lines() {
    let Some(sandbox) = built() else { return };
    let (report, readers) =
        crash(&sandbox, launch(&sandbox, 28, "rankscope run -o report.json ./many 27"), 27);
    assert_eq!(waiting(&sandbox, &report), "0-26");
    assert!((1..=17).contains(&readers), "{readers} have read it, and not only the root and 16 more");
}

#[test]
fn nodes_read_it_themselves_if_the_root_has_not_got_their_program() {
    let Some(sandbox) = built() else { return };
    // Rank 0 runs another program, and only the other nodes have the folder `own`.
    let script = "[ $OMPI_COMM_WORLD_RANK = 0 ] && exec rankscope run -o report.json ./many 21
        exec unshare --mount sh -c 'mount -t tmpfs own own && cp many many.debug own && exec rankscope run -o report.json own/many 21'";
    sandbox.write("rank.sh", script);
    sandbox.sh("mkdir own");
    let (report, _) = crash(&sandbox, launch(&sandbox, 22, "sh rank.sh"), 21);
    assert_eq!(waiting(&sandbox, &report), "0-20");
}

#[test]
fn another_agent_reports_when_the_root_is_killed() {
    let Some(sandbox) = built() else { return };
    let job = launch(&sandbox, 4, "rankscope run -o report.json ./many 3");
    let (root, ..) = agents(&sandbox).into_iter().find(|(_, rank, _)| *rank == 0).unwrap();
    signal(root, libc::SIGKILL);
    let (report, _) = crash(&sandbox, job, 3);
    assert_eq!(waiting(&sandbox, &report), "1-2");
    assert_eq!(Vec::from_iter(report.missing.iter().map(|it| it.ranks.to_string())), ["0"]);
    assert!(report.notes.iter().any(|it| it.contains("took over")), "{:?}", report.notes);
    wait_until("the agents to leave", || agents(&sandbox).is_empty().then_some(()));
    assert_eq!(sandbox.sh("find . -name 'report.node*' -o -path './cache/jobs/*'"), "");
}

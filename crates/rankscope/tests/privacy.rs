//! What another user of the node can get of a job, and what a job leaves behind.

use std::os::unix::fs::PermissionsExt;

use crate::support::Sandbox;

#[test]
fn whatever_the_umask_others_can_neither_change_the_probe_nor_read_an_unasked_report() {
    let sandbox = Sandbox::with(&["site/divide.c"]);
    sandbox.sh("gcc -g divide.c -o divide && mkdir tmp work && mkdir -m 755 cache");
    let start = "umask 0; export RANKSCOPE_CACHE=$PWD/cache TMPDIR=$PWD/tmp; cd work";
    sandbox.run(&format!("{start}; rankscope run --save-cores ../divide crash"));
    let modes = |folder| -> Vec<u32> {
        let entries = std::fs::read_dir(sandbox.path(folder)).unwrap().flatten();
        entries.map(|it| it.metadata().unwrap().permissions().mode() & 0o777).collect()
    };
    assert_eq!((modes("cache"), modes("work"), modes("tmp")), (vec![0o644], vec![0o600; 3], vec![]));
}

#[test]
fn a_link_in_the_place_of_a_draft_is_not_followed() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("precious", "mine");
    sandbox
        .run("ln -s precious .rankscope-$(uname -n)-$$.tmp; exec rankscope run -o report.json true")
        .is_clean();
    assert_eq!(sandbox.read("precious"), "mine");
}

#[test]
fn another_user_gets_nothing_from_the_agent_or_the_record() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: only root can be two users");
    }
    let sandbox = Sandbox::with(&["site/stranger.c"]);
    sandbox.sh(
        "chmod 755 . && gcc stranger.c -o stranger && cp \"$(command -v rankscope)\" . && mkdir -m 777 work",
    );
    let user = |id| format!("setpriv --reuid {id} --regid {id} --clear-groups");
    let (owner, other) = (user(61001), user(61002));
    let job = "echo $RANKSCOPE_AGENT $$ > new; mv new names; until [ -e done ]; do sleep 0.05; done";
    let seen = sandbox.sh(&format!(
        "cd work; RANKSCOPE_CACHE=$PWD/cache {owner} ../rankscope run -- sh -c '{job}' & \
         until [ -e names ]; do sleep 0.05; done; read agent job < names; \
         {other} ../stranger $agent && echo dropped; \
         grep -q memfd:rankscope /proc/$job/maps && echo recorded; \
         {other} ls /proc/$job/map_files /proc/$job/fd cache 2>&1 | grep -c denied; \
         touch done; wait $! && ! grep $agent /proc/net/unix && ls -A"
    ));
    assert_eq!(seen, "dropped\nrecorded\n3\ncache\ndone\nnames\n");

    // The name of the inside form can be foreseen. A job whose name is taken runs, and says what is wrong.
    let rank = format!(
        "RANKSCOPE_CACHE=$PWD/cache PMIX_RANK=0 PMIX_NAMESPACE=$PWD {owner} ../rankscope run sh -c 'echo job $RANKSCOPE_AGENT'"
    );
    let run = sandbox.run(&format!(
        "cd work; set -- $({rank}); while grep -q $2 /proc/net/unix; do sleep 0.05; done; \
         {other} ../stranger $2 held & until [ -e held ]; do sleep 0.05; done; {rank}; kill $!"
    ));
    assert!(run.stdout == "job\n" && run.stderr.contains("another user's process holds"), "{run}");
}

#[test]
fn a_probe_below_a_public_folder_is_not_passed_to_other_nodes() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("srun", "#!/bin/sh\necho ${LD_PRELOAD:+probe}\n");
    sandbox.write("spread.sh", "#!/usr/bin/env bash\ntrue && \\\n  ./srun -N2 app\n");
    sandbox.write("local.sh", "# not with srun\necho ${LD_PRELOAD:+probe}\n");
    sandbox.sh("chmod +x srun spread.sh; mkdir -m 1777 public");
    let output = |job: &str| {
        sandbox.sh(&format!(
            "unset RANKSCOPE_CACHE XDG_CACHE_HOME HOME; TMPDIR=$PWD/public/mine rankscope run {job}"
        ))
    };
    let jobs = ["./srun app", "./spread.sh", "bash spread.sh", "sh -c 'cd .;./srun app'", "sh local.sh"];
    assert_eq!(jobs.map(output), ["\n", "\n", "\n", "\n", "probe\n"]);
}

//! Deadlocks are proven and ended, hangs are followed to their cause, and slow jobs are left alone.

use crate::support::{MPIS, Run, Sandbox, signal, wait_until};
use rankscope_model::{Confidence, Kind};

/// Long enough for every rank to reach its place on a loaded machine.
const HANG_AFTER: &str = "--hang-after 3";

fn built(program: &str, mpi: &str) -> Sandbox {
    let sandbox = Sandbox::with(&[&format!("hangs/{program}"), "hangs/tool.c"]);
    sandbox.sh(&format!("mpicc.{mpi} -g -pthread {program} -o app"));
    sandbox
}

/// The jobs mostly wait, so those of both libraries run at once.
fn with_each_mpi(test: impl Fn(&'static str) + Sync) {
    std::thread::scope(|scope| {
        MPIS.into_iter().for_each(|mpi| {
            let test = &test;
            scope.spawn(move || test(mpi));
        })
    });
}

/// Runs a case of `stuck.c`, and hands over the run and the line of `marker`.
fn stuck(case: &str, options: &str, marker: &str, check: impl Fn(&Run, u32) + Sync) {
    with_each_mpi(|mpi| {
        let sandbox = built("stuck.c", mpi);
        check(
            &sandbox.rankscope(&format!("{options} -- mpirun.{mpi} -n 4 ./app {case}")),
            sandbox.line_of("stuck.c", marker),
        );
    });
}

#[track_caller]
fn proven<'a>(run: &'a Run, ranks: &str) -> &'a Run {
    assert_eq!((run.status, run.cause().confidence), (124, Confidence::Proven), "{run}");
    run.blames(Kind::Deadlock, ranks)
}

fn related_lines(run: &Run) -> Vec<u32> {
    run.cause().related.iter().filter_map(|it| it.location.line).collect()
}

#[test]
fn a_ring_of_receives_is_ended_with_its_cycle() {
    stuck("ring", "", "@ring", |run, line| {
        proven(run, "0-3").at(line).says("0 -> 3 -> 2 -> 1 -> 0");
        assert_eq!(run.ranks_in("MPI_Recv"), "0-3");
        assert_eq!(run.report().mpi.receives.len(), 4);
    });
}

#[test]
fn sends_too_large_to_be_buffered() {
    stuck("large_sends", "", "@large", |run, line| _ = proven(run, "0-1").at(line).says("MPI_Sendrecv"));
}

#[test]
fn a_wrong_tag_is_found_among_thousands() {
    stuck("old_tag", "", "@tag", |run, line| {
        proven(run, "1")
            .at(line)
            .says("waits for tag 71 from rank 0; a message with tag 17 from rank 0 is unmatched");
    });
}

#[test]
fn a_message_on_another_communicator() {
    stuck("other_communicator", "", "@communicator", |run, line| {
        proven(run, "3")
            .at(line)
            .says("on the communicator `reversed`; such a message is unmatched on MPI_COMM_WORLD");
        assert!(related_lines(run).contains(&(line - 1)), "{run}");
    });
}

#[test]
fn collectives_that_disagree_or_are_skipped() {
    stuck("fifth_collective", "", "@fifth", |run, line| {
        _ = proven(run, "2").at(line).says("the 5th collective")
    });
    stuck("roots", "", "@roots", |run, line| _ = proven(run, "0").at(line).says("with root 1"));
    stuck("skipped", "", "@finalize", |run, line| {
        _ = proven(run, "2").at(line).says("gone on to MPI_Finalize")
    });
}

#[test]
fn the_words_fit_the_fault() {
    stuck("overtaking", "", "@order", |run, line| {
        _ = proven(run, "1").at(line).says("blocked sending tag 1")
    });
    stuck("lost_result", "", "@lost", |run, line| _ = proven(run, "0").at(line).says("0 came from rank 2"));
    stuck("uneven_scatter", "", "@scatter", |run, line| {
        proven(run, "0").at(line).says("ranks 1-3 wait for rank 0 in MPI_Scatterv");
        assert!(!run.stderr.contains("collective on"), "{run}");
    });
}

#[test]
fn other_threads_neither_hide_a_deadlock_nor_take_the_blame() {
    for case in ["beside_a_logger", "behind_a_join"] {
        stuck(case, "", "@ring", |run, line| _ = proven(run, "0-3").at(line));
    }
}

#[test]
fn communicators_taken_in_another_order() {
    stuck("communicators_in_another_order", "", "@either", |run, line| {
        _ = proven(run, "1").at(line).says("on another communicator")
    });
}

#[test]
fn the_library_is_suspected_only_where_all_have_done_their_part() {
    stuck("half_an_intercommunicator", HANG_AFTER, "@half", |run, line| {
        run.blames(Kind::Hang, "0").at(line).says("it is unknown what the call waits for");
    });
    with_each_mpi(|mpi| {
        let sandbox = built("stuck.c", mpi);
        sandbox.write("lost.c", "int pause(void); int MPI_Allreduce(void) { return pause(); }");
        sandbox.sh("cc -shared -fPIC lost.c -o libmpi_dbg.so");
        let launch = format!("mpirun.{mpi} -n 4 ./app fifth_collective");
        let run = sandbox.run(&format!(
            "LD_PRELOAD=$PWD/libmpi_dbg.so exec rankscope run -o report.json {HANG_AFTER} -- {launch}"
        ));
        run.blames(Kind::Hang, "0-3").says("inside MPI_Allreduce: suspect the MPI library or the network");
    });
}

#[test]
fn a_cycle_across_an_intercommunicator() {
    stuck("intercommunicator", "", "@inter", |run, line| _ = proven(run, "1,3").at(line));
}

#[test]
fn one_sided_epochs_and_locks() {
    stuck("epochs", "", "@epoch", |run, line| _ = proven(run, "0-1").at(line));
    stuck("window_lock", "", "@epoch", |run, _| {
        _ = proven(run, "1").says("rank 1 waits for rank 0 in MPI_Win_")
    });
}

#[test]
fn a_cycle_through_a_mutex_and_a_message() {
    stuck("through_a_mutex", "", "@mutex", |run, line| {
        _ = proven(run, "0").at(line).says("queue_lock").says("MPI_Recv")
    });
}

#[test]
fn recording_goes_on_after_a_jump_out_of_a_call_and_covers_large_counts() {
    stuck("after_a_jump", "", "@ring", |run, line| _ = proven(run, "0-3").at(line));
    stuck("large_counts", "", "@ring", |run, _| _ = proven(run, "0-3"));
}

#[test]
fn ranks_that_ignore_sigterm_are_ended_too() {
    stuck("deaf_to_sigterm", "", "@ring", |run, _| _ = proven(run, "0-3"));
}

#[test]
fn the_inside_form_proves_it_too() {
    with_each_mpi(|mpi| {
        let sandbox = built("stuck.c", mpi);
        let mut run =
            sandbox.run(&format!("exec mpirun.{mpi} -n 4 rankscope run --output report.json ./app ring"));
        run.report = Some(sandbox.final_report());
        assert_eq!(run.cause().kind, Kind::Deadlock, "{run}");
        run.at(sandbox.line_of("stuck.c", "@ring"));
    });
}

#[test]
fn polling_ranks_count_as_waiting() {
    stuck("polls_for_a_pipe", HANG_AFTER, "@pipe", |run, line| {
        run.blames(Kind::Hang, "3")
            .at(line)
            .says("results.fifo")
            .says("rank 0 waits for rank 1, polling with MPI_Iprobe");
        assert_eq!(run.status, 124);
    });
    stuck("polling_ring", HANG_AFTER, "@polls", |run, line| {
        assert_eq!(run.blames(Kind::Deadlock, "0-3").at(line).cause().confidence, Confidence::Likely);
    });
}

#[test]
fn the_earliest_event_is_the_cause() {
    stuck("stopped", HANG_AFTER, "@stopped", |run, line| {
        _ = run.blames(Kind::Hang, "1").at(line).says("stopped")
    });
    stuck("in_its_handler", "", "@crash", |run, line| {
        _ = run.blames(Kind::Segfault, "2").at(line).says("never returned")
    });
}

#[test]
fn fatal_errors_are_explained_from_the_record() {
    stuck("truncated", "", "@sender", |run, line| {
        run.blames(Kind::MpiError, "2").says("rank 0 sent 16 MPI_DOUBLE").says("room for only 8 MPI_DOUBLE");
        assert!(related_lines(run).contains(&line), "{run}");
    });
    stuck("wrapped", "", "@sender", |run, _| {
        _ = run.blames(Kind::MpiError, "1").says("what 3000000000 becomes")
    });
    // Open MPI allows so many that it would take minutes.
    let sandbox = built("stuck.c", "mpich");
    let run = sandbox.rankscope("-- mpirun.mpich -n 4 ./app leaky");
    run.blames(Kind::MpiError, "0")
        .says(&format!("were made by MPI_Comm_dup at stuck.c:{}", sandbox.line_of("stuck.c", "@leak")));
}

#[test]
fn every_fortran_binding_gives_its_own_lines() {
    with_each_mpi(|mpi| {
        let sandbox = Sandbox::with(&["hangs/halo.F90"]);
        let line = |marker| sandbox.line_of("halo.F90", marker);
        for binding in [77, 90, 2008] {
            sandbox.sh(&format!("mpif90.{mpi} -g -DBINDING={binding} halo.F90 -o app"));
            let run = sandbox.rankscope(&format!("-- mpirun.{mpi} -n 2 ./app"));
            proven(&run, "1").at(line("@wait")).says("tag 17");
            assert!(
                [line("@receive"), line("@send")].iter().all(|it| related_lines(&run).contains(it)),
                "{run}"
            );
        }
    });
}

#[test]
fn python_ranks_that_wait_for_each_other_or_for_one_that_raised() {
    let sandbox = Sandbox::with(&["hangs/stuck.py"]);
    let launch = "-- mpirun.openmpi -n 2 /usr/bin/python3 stuck.py";
    proven(&sandbox.rankscope(&format!("{launch} waits")), "0-1").at(sandbox.line_of("stuck.py", "@recv"));
    let run = sandbox.rankscope(&format!("{launch} raises"));
    assert_eq!(run.blames(Kind::Exception, "1").at(sandbox.line_of("stuck.py", "@raise")).status, 124);
}

#[test]
fn another_profiling_tool_works_beside_us() {
    with_each_mpi(|mpi| {
        let sandbox = built("stuck.c", mpi);
        sandbox.sh(&format!("mpicc.{mpi} -shared -fPIC tool.c -o libtool.so && mpicc.{mpi} -g -pthread stuck.c tool.c -o linked"));
        let run = sandbox.run(&format!(
            "LD_PRELOAD=$PWD/libtool.so exec rankscope run -o report.json -- mpirun.{mpi} -n 4 ./app ring"
        ));
        proven(&run, "0-3").at(sandbox.line_of("stuck.c", "@ring"));
        assert_eq!(
            sandbox.rankscope(&format!("-- mpirun.{mpi} -n 4 ./linked none")).is_clean().stdout,
            "0 barriers\n"
        );
    });
}

#[test]
fn an_unknown_mpi_runs_untouched_and_its_calls_are_progress() {
    let sandbox = Sandbox::with(&["hangs/unknown_mpi.c"]);
    sandbox.sh("cc -shared -fPIC -DLIBRARY unknown_mpi.c -o libmpi.so.99 && cc -g unknown_mpi.c ./libmpi.so.99 -o app");
    assert_eq!(sandbox.rankscope(&format!("{HANG_AFTER} -- ./app")).is_clean().stdout, "506\n");
    let run = sandbox.rankscope(&format!("{HANG_AFTER} -- ./app stuck"));
    run.blames(Kind::Hang, "0").at(sandbox.line_of("unknown_mpi.c", "@recv")).says("not recorded");
}

#[test]
fn the_standard_interface_is_not_taken_for_that_of_the_library_behind_it() {
    let sandbox = Sandbox::with(&["hangs/unknown_mpi.c"]);
    sandbox.sh("mpicc.openmpi -shared -fPIC -DLIBRARY unknown_mpi.c -Wl,--no-as-needed -o libmpi_abi.so
         cc -g unknown_mpi.c ./libmpi_abi.so -o app");
    let run = sandbox.rankscope(&format!("{HANG_AFTER} -- ./app stuck"));
    run.blames(Kind::Hang, "0").at(sandbox.line_of("unknown_mpi.c", "@recv")).says("not recorded");
}

fn patient(case: &str, options: &str, output: &str) {
    with_each_mpi(|mpi| {
        let run = built("patient.c", mpi).rankscope(&format!("{options} -- mpirun.{mpi} -n 3 ./app {case}"));
        assert_eq!(run.is_clean().stdout, output);
    });
}

#[test]
fn a_cycle_that_another_thread_will_break_is_none() {
    patient("another_thread_sends", "", "0\n");
    patient("mutex_as_gate", "", "0\n");
    patient("cancelled_by_another_thread", "", "0\n");
}

#[test]
fn slow_callbacks_are_no_deadlock() {
    patient("slow_operation", "", "3\n");
    patient("callback_in_finalize", "", "3\n");
}

#[test]
fn odd_requests_and_polls_that_give_up_are_no_deadlock() {
    patient("odd_requests", "", "2\n");
    patient("gives_up_polling", "", "0\n");
}

#[test]
fn bytes_on_a_socket_are_progress() {
    let sandbox = Sandbox::with(&["hangs/download.py"]);
    sandbox.rankscope(&format!("{HANG_AFTER} -- /usr/bin/python3 download.py")).is_clean();
}

#[test]
fn messages_are_progress() {
    patient("streams", HANG_AFTER, "1\n");
    patient("keeps_talking", HANG_AFTER, "0\n");
}

#[test]
fn a_stall_is_noticed_once_and_left_alone() {
    let sandbox = built("stuck.c", "mpich");
    let job = sandbox
        .start("exec rankscope run -o report.json --notice-after 1 -- mpirun.mpich -n 4 ./app reads_a_pipe");
    wait_until("the notice", || sandbox.read("stderr").contains("left to run").then_some(()));
    std::fs::write(
        wait_until("the pipe", || Some(sandbox.path("results.fifo")).filter(|it| it.exists())),
        "",
    )
    .unwrap();
    let run = job.finish();
    assert_eq!(
        (run.status, run.report().findings.len(), run.stderr.matches("rankscope:").count()),
        (0, 0, 1),
        "{run}"
    );
}

#[test]
fn a_suspended_job_is_not_hung() {
    let sandbox = Sandbox::with(&[]);
    let job = sandbox.start("exec rankscope run -o report.json --hang-after 2 -- sh -c 'echo >ready; until [ -e go ]; do sleep 0.1; done'");
    wait_until("the job", || sandbox.path("ready").exists().then_some(()));
    signal(-job.pid(), libc::SIGSTOP);
    std::thread::sleep(std::time::Duration::from_secs(4));
    sandbox.write("go", "");
    signal(-job.pid(), libc::SIGCONT);
    job.finish().is_clean();
}

#[test]
fn a_bad_time_is_refused() {
    let run = Sandbox::with(&[]).run("rankscope run --hang-after 5min -- true");
    assert!(run.status == 2 && run.stderr.contains("number of seconds"), "{run}");
}

#[test]
fn a_small_limit_on_files_costs_only_the_details_of_mpi() {
    let sandbox = built("stuck.c", "mpich");
    sandbox.write("limited", "exec prlimit --fsize=10000000 ./app \"$@\"");
    let run = |case| sandbox.rankscope(&format!("{HANG_AFTER} -- mpirun.mpich -n 1 sh limited {case}"));
    run("none").is_clean();
    run("leaky").blames(Kind::MpiError, "0").at(sandbox.line_of("stuck.c", "@leak"));
}

//! `rankscope core` and `run --save-cores`, on cores from the kernel, from GDB and from ourselves.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use crate::support::{Run, Sandbox};
use rankscope_model::Kind;

/// With `program` built from `source`.
fn built(compiler: &str, source: &str) -> Sandbox {
    let sandbox = Sandbox::with(&[&format!("cores/{source}")]);
    sandbox.sh(&format!("{compiler} -g -Wl,--build-id -o program {source}"));
    sandbox
}

/// Has the kernel dump a command that crashes.
fn dump(sandbox: &Sandbox, command: &str, name: &str) {
    let run = sandbox.run(&format!(
        "mkdir dump && cd dump && ulimit -S -c $(ulimit -H -c) && ({command}; mv core* ../{name}) && cd .. && rm -r dump"
    ));
    assert_eq!(
        run.status, 0,
        "these tests need a core_pattern of `core` and a hard `ulimit -c` above 0: {run}"
    );
}

fn crashed_halo() -> Sandbox {
    let sandbox = built("gcc", "halo.c");
    dump(&sandbox, "../program", "crash");
    sandbox
}

fn core(sandbox: &Sandbox, arguments: &str) -> Run {
    sandbox.run(&format!("unset DEBUGINFOD_URLS; exec rankscope core --output report.json {arguments}"))
}

#[track_caller]
fn blames<'a>(run: &'a Run, kind: Kind, ranks: &str) -> &'a Run {
    let found: Vec<_> = run.report().findings.iter().map(|it| (it.kind, it.ranks.to_string())).collect();
    assert_eq!((run.status, found), (0, vec![(kind, ranks.to_owned())]), "{run}");
    run
}

#[track_caller]
fn assert_notes(run: &Run, words: &str) {
    assert!(run.report().notes.iter().any(|note| note.contains(words)), "no note says {words:?}: {run}");
}

#[track_caller]
fn assert_refused(run: &Run, words: &str) {
    assert!(run.status == 2 && run.report.is_none() && run.stderr.contains(words), "{run}");
}

#[track_caller]
fn variable<'a>(run: &'a Run, name: &str) -> &'a rankscope_model::report::Variable {
    let found = run.cause().variables.iter().find(|it| it.name == name);
    found.unwrap_or_else(|| panic!("{name} is not shown: {run}"))
}

#[test]
fn a_core_gives_the_verdict_of_run() {
    let sandbox = crashed_halo();
    let live = sandbox.rankscope("--print 'tile->name' ./program");
    sandbox.sh("gdb -nx -batch -ex run -ex 'gcore from-gdb' ./program");
    for name in ["crash", "from-gdb"] {
        let run = core(&sandbox, &format!("--print 'tile->name' {name}"));
        blames(&run, Kind::Segfault, "0").at(sandbox.line_of("halo.c", "@here"));
        let (ours, theirs) = (run.cause(), live.cause());
        assert_eq!(
            (&ours.summary, &ours.frames, &ours.source),
            (&theirs.summary, &theirs.frames, &theirs.source)
        );
        assert_eq!(variable(&run, "tile->halo").value, "NULL");
        // A string constant is in the executable, and not in the core.
        assert!(variable(&run, "tile->name").value.contains("north"), "{run}");
        assert_eq!(run.report().notes, [""; 0]);
    }
}

#[test]
fn the_debugger_opens_a_core_that_claims_billions_of_ranks() {
    let sandbox = built("gcc", "halo.c");
    dump(&sandbox, "PMI_RANK=2 PMI_SIZE=4000000000 ../program 2", "crash");
    let said = sandbox.sh("rankscope debug --core crash -batch -ex status");
    assert!(said.contains("[0-1,3-3999999999] lost") && said.contains("[2] halo.c"), "{said}");
}

#[test]
fn a_folder_of_cores_is_merged_by_the_ranks_in_their_environments() {
    let sandbox = built("gcc", "halo.c");
    sandbox
        .sh("mkdir -p cores/node2 && echo text > cores/job.log && cp program cores/ && : > cores/core.empty");
    dump(&sandbox, "PMI_RANK=0 PMI_SIZE=2 ../program 0", "cores/core.of-an-older-job");
    sandbox.sh("touch -d yesterday cores/core.of-an-older-job");
    dump(&sandbox, "PMI_RANK=2 PMI_SIZE=6 ../program 2", "cores/node2/core.z");
    for (rank, name) in [(0, "c"), (1, "b"), (4, "a")] {
        let gdb = "gdb -nx -batch -ex 'catch syscall pause' -ex run";
        sandbox.sh(&format!(
            "PMI_RANK={rank} PMI_SIZE=6 {gdb} -ex 'gcore cores/core.{name}' --args ./program 2"
        ));
    }
    let quit = "mkfifo ready; PMI_RANK=3 PMI_SIZE=6 env --default-signal ../program 2 > ready & read line < ready; \
                kill -QUIT $!; wait";
    dump(&sandbox, quit, "cores/core.told-to-quit");

    let run = core(&sandbox, "cores cores/core.a");
    blames(&run, Kind::Segfault, "2").says("rank 2 of 6");
    assert_eq!(run.ranks_in("wait_for_others"), "0-1,3-4");
    assert_eq!(run.report().missing[0].ranks.to_string(), "5");
    assert_notes(&run, "core.of-an-older-job");
    assert_notes(&run, "core.empty is empty");
    assert_eq!(run.report().notes.len(), 2, "{run}");

    let snapshots = core(&sandbox, "cores/core.a cores/core.b");
    assert!(
        snapshots.report().findings.is_empty() && snapshots.stderr.contains("wait_for_others"),
        "{snapshots}"
    );
}

#[test]
fn more_cores_than_may_be_open_are_merged() {
    let sandbox = built("gcc", "halo.c");
    sandbox.sh("mkdir cores");
    dump(&sandbox, "PMI_RANK=000 PMI_SIZE=300 ../program", "crash");
    let original = fs::read(sandbox.path("crash")).unwrap();
    let at = original.windows(12).rposition(|it| it == b"PMI_RANK=000").unwrap() + 9;
    for rank in 0..300 {
        let bytes = [&original[..at], format!("{rank:03}").as_bytes(), &original[at + 3..]].concat();
        fs::write(sandbox.path(&format!("cores/core.{}", 300 - rank)), bytes).unwrap();
    }
    let run = sandbox.run("ulimit -n 256; rankscope core --output report.json cores");
    blames(&run, Kind::Segfault, "0-299").at(sandbox.line_of("halo.c", "@here"));
}

#[test]
fn a_signal_raised_again_is_traced_to_the_fault() {
    let sandbox = built("gcc", "handlers.c");
    let after = |way| {
        dump(&sandbox, &format!("../program {way}"), "crash");
        core(&sandbox, "crash")
    };
    for way in ["plain", "info", "nodefer", "altstack", "altstack-nodefer-info", "abort"] {
        let run = after(way);
        blames(&run, Kind::Segfault, "0").at(sandbox.line_of("handlers.c", "@here")).says("null pointer");
        assert_eq!(run.cause().frames.len(), 1, "{run}");
    }
    blames(&after("divide"), Kind::Arithmetic, "0").at(sandbox.line_of("handlers.c", "@divides"));
    after("sent").at(sandbox.line_of("handlers.c", "@sent")).says("sent itself");
}

#[test]
fn the_handlers_of_open_mpi_and_libgfortran_are_seen_through() {
    let sandbox = built("mpicc.openmpi", "ranks.c");
    dump(&sandbox, "mpirun.openmpi -n 3 ../program", "crash");
    let run = core(&sandbox, "crash");
    blames(&run, Kind::Segfault, "2")
        .at(sandbox.line_of("ranks.c", "@here"))
        .says("null pointer")
        .says("of 3");

    let sandbox = built("gfortran", "wild_index.f90");
    dump(&sandbox, "../program", "crash");
    blames(&core(&sandbox, "crash"), Kind::Segfault, "0")
        .at(sandbox.line_of("wild_index.f90", "@here"))
        .says("write");
}

#[test]
fn an_uncaught_exception_has_its_type_and_message() {
    let sandbox = built("g++ -O2", "uncaught.cpp");
    dump(&sandbox, "../program", "crash");
    let run = core(&sandbox, "crash");
    blames(&run, Kind::Exception, "0").at(sandbox.line_of("uncaught.cpp", "@here"));
    run.says("MeshError: cell 7 is inverted");
}

#[test]
fn compressed_cores_are_read_whole_and_cut_short() {
    let sandbox = crashed_halo();
    let plain = core(&sandbox, "crash");
    for tool in ["zstd", "lz4", "gzip", "xz"] {
        // Parallel compressors write several streams, one after another.
        sandbox
            .sh(&format!("head -c 200000 crash | {tool} > packed; tail -c +200001 crash | {tool} >> packed"));
        let run = core(&sandbox, "packed");
        assert_eq!((&run.cause().frames, &run.report().notes), (&plain.cause().frames, &vec![]), "{tool}");
    }
    for tool in ["zstd", "lz4 -B4", "gzip", "xz --block-size=65536"] {
        sandbox.sh(&format!("{tool} < crash | head -c -1500 > packed"));
        let run = core(&sandbox, "packed");
        assert_notes(run.at(sandbox.line_of("halo.c", "@here")), "packed is cut short");
    }
}

#[test]
fn a_truncated_core_gives_what_it_holds() {
    let sandbox = crashed_halo();
    sandbox.sh("head -c 100000 crash > short; head -c 700 crash > shorter");
    let run = core(&sandbox, "short");
    blames(&run, Kind::Segfault, "0").at(sandbox.line_of("halo.c", "@here")).says("null pointer");
    assert_notes(&run, "the stack, the environment");
    assert!(!run.stderr.contains("damaged") && !run.stderr.contains("overwr"), "{run}");
    assert_refused(&core(&sandbox, "shorter"), "before the registers");

    // The frame of the handler is lost with the stack, so nothing is known of the address.
    let sandbox = built("gcc", "handlers.c");
    dump(&sandbox, "../program plain", "crash");
    sandbox.sh("head -c 100000 crash > short");
    let run = core(&sandbox, "short");
    blames(&run, Kind::Segfault, "0").at(sandbox.line_of("handlers.c", "@here")).says("lost part");
    assert_eq!(run.cause().summary, "the program was ended with SIGSEGV");
}

#[test]
fn damaged_cores_give_a_verdict_or_an_error() {
    let sandbox = crashed_halo();
    let original = fs::read(sandbox.path("crash")).unwrap();
    let mut state = 1_u64;
    let mut random = |below: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % below
    };
    for _ in 0..150 {
        let mut bytes = original.clone();
        for _ in 0..12 {
            // The headers and notes, or the stack.
            let at = if random(4) > 0 { random(4096) } else { bytes.len() - 8 - random(16384) } & !3;
            let value = [0, u64::MAX, u64::MAX - 4095, 1 << 63, 1 << 40, random(1 << 20) as u64][random(6)];
            bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
        }
        fs::write(sandbox.path("damaged"), bytes).unwrap();
        let run = core(&sandbox, "damaged");
        assert!(matches!(run.status, 0 | 2) && run.stderr.contains("rankscope:"), "{run}");
    }
}

#[test]
fn what_is_no_core_is_refused() {
    let sandbox = built("gcc", "halo.c");
    sandbox.sh("mkdir nothing; mkfifo pipe");
    assert_refused(&core(&sandbox, "program"), "is not a core file");
    assert_refused(&core(&sandbox, "absent"), "absent cannot be read");
    assert_refused(&core(&sandbox, "pipe"), "not a regular file");
    assert_refused(&core(&sandbox, "nothing"), "found no core file");
    assert_refused(&core(&sandbox, "--source-map nothing program"), "OLD=NEW");
}

#[test]
fn a_binary_is_accepted_by_its_build_id_alone() {
    let sandbox = crashed_halo();
    let line = sandbox.line_of("halo.c", "@here");
    sandbox.sh("mkdir old; cp program old/; mv program renamed; gcc -g -O1 -Wl,--build-id -o program halo.c");
    let run = core(&sandbox, "crash");
    assert_notes(&run, "program was not used: its build id is");
    assert!(run.cause().frames.iter().all(|frame| frame.location.line.is_none()), "{run}");
    assert_refused(&core(&sandbox, "--binary program crash"), "is not a binary of these cores");
    core(&sandbox, "--executable renamed crash").at(line);
    core(&sandbox, "--binary old crash").at(line);
    sandbox.sh("rm program");
    assert_notes(&core(&sandbox, "crash"), "program was not found");
}

#[test]
fn binaries_and_sources_are_found_where_they_have_moved() {
    let sandbox = crashed_halo();
    let shows_source =
        |run: Run| run.cause().source.iter().flat_map(|it| &it.lines).any(|it| it.contains("@here"));
    sandbox.sh("mkdir -p root$(pwd -P) sources; mv program root$(pwd -P)/; mv halo.c sources/");
    assert!(!shows_source(core(&sandbox, "--sysroot root crash")));
    assert!(shows_source(core(&sandbox, "--sysroot root --source-map $(pwd -P)=sources crash")));
    sandbox.sh("mv sources/halo.c root$(pwd -P)/");
    assert!(shows_source(core(&sandbox, "--sysroot root crash")));
}

/// A debuginfod server on loopback. Gives its port, and the requests that it has had.
fn serve(executable: Vec<u8>, debug_info: Vec<u8>) -> (u16, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, requests) = (listener.local_addr().unwrap().port(), Arc::new(Mutex::new(Vec::new())));
    let log = requests.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let kind = head[0].split(' ').nth(1).unwrap().rsplit('/').next().unwrap();
            log.lock().unwrap().push(kind.to_owned());
            let body = if kind == "executable" { &executable } else { &debug_info };
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len())
                .unwrap();
            stream.write_all(body).unwrap();
        }
    });
    (port, requests)
}

#[test]
fn debuginfod_is_asked_only_where_it_is_set_up() {
    let sandbox = crashed_halo();
    sandbox.sh("objcopy --only-keep-debug program symbols; strip -o stripped program; rm program");
    let read = |name| fs::read(sandbox.path(name)).unwrap();
    let (port, requests) = serve(read("stripped"), read("symbols"));
    let with_servers = |urls: &str| {
        let settings = format!("no_proxy=127.0.0.1 DEBUGINFOD_CACHE_PATH=$PWD/cache DEBUGINFOD_URLS={urls}");
        sandbox.run(&format!("{settings} rankscope core --output report.json crash"))
    };
    with_servers(&format!("http://127.0.0.1:{port}")).at(sandbox.line_of("halo.c", "@here"));
    assert_eq!(*requests.lock().unwrap(), ["executable", "debuginfo"]);
    assert_notes(&with_servers(""), "program was not found");
}

#[test]
fn saved_cores_are_small_and_give_the_same_verdict_and_open_in_gdb() {
    for mpi in crate::support::MPIS {
        let sandbox = built(&format!("mpicc.{mpi}"), "ranks.c");
        let live = sandbox.run(&format!(
            "ulimit -c 0; rankscope run --output report.json --save-cores=cores mpirun.{mpi} -n 4 ./program 100"
        ));
        live.blames(Kind::Segfault, "2");
        assert_notes(&live, "saved the core of rank 2");
        let sizes: Vec<u64> = fs::read_dir(sandbox.path("cores"))
            .unwrap()
            .map(|it| it.unwrap().metadata().unwrap().len())
            .collect();
        assert!((2..=4).contains(&sizes.len()) && sizes.iter().all(|&size| size < 50 << 20), "{sizes:?}");

        let run = core(&sandbox, "--print steps_done --print own_step cores");
        blames(&run, Kind::Segfault, "2");
        assert_eq!(
            (&run.cause().summary, &run.cause().frames),
            (&live.cause().summary, &live.cause().frames)
        );
        assert_eq!(variable(&run, "tile->weights[3]").value, "2.5");
        assert_eq!((&*variable(&run, "steps_done").value, &*variable(&run, "own_step").value), ("41", "17"));
        assert_eq!(
            run.report().stacks.iter().filter(|it| !it.worker).map(|it| it.ranks.len()).sum::<u64>(),
            sizes.len() as u64
        );

        let prints = ["tile->weights[3]", "steps_done", "own_step", "$xmm0.v2_double[0]"]
            .map(|it| format!("-ex 'print {it}'"));
        let gdb = format!(
            "gdb -nx -batch -ex bt {} -ex 'info sharedlibrary' program cores/core.rank2.* 2>&1",
            prints.join(" ")
        );
        let said = sandbox.sh(&gdb);
        let place = format!("ranks.c:{}", sandbox.line_of("ranks.c", "@here"));
        for words in ["SIGSEGV", &place, " in main ", "$1 = 2.5", "$2 = 41", "$3 = 17", "$4 = 10.5", "libmpi"]
        {
            assert!(said.contains(words), "GDB does not say {words:?}: {said}");
        }
    }
}

#[test]
fn saved_cores_keep_ends_that_the_kernel_does_not_dump_whole() {
    let cases = [
        ("mpicc.openmpi", "ranks.c", "mpirun.openmpi -n 3 ./program 1 abort", Kind::MpiAbort, "2"),
        ("gcc", "overflow.c", "./program", Kind::StackOverflow, "0"),
        ("g++", "uncaught.cpp", "./program", Kind::Exception, "0"),
        ("gcc", "handlers.c", "./program abort", Kind::Segfault, "0"),
        ("gcc -static", "halo.c", "./program", Kind::Segfault, "0"),
    ];
    for (compiler, source, launch, kind, rank) in cases {
        let sandbox = built(compiler, source);
        let live = sandbox.rankscope(&format!("--save-cores=cores {launch}"));
        let run = core(&sandbox, "cores");
        blames(&run, kind, rank);
        assert_eq!(run.cause().evidence, live.cause().evidence);
        assert_eq!(
            (&run.cause().summary, &run.cause().location),
            (&live.cause().summary, &live.cause().location)
        );
    }
}

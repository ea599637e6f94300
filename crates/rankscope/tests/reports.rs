//! Saved reports, and mistakes on the command line.

use crate::support::Sandbox;

fn crashed() -> Sandbox {
    let sandbox = Sandbox::with(&["run/nested.c"]);
    sandbox.sh("gcc -g -O2 nested.c -o app");
    sandbox
}

#[test]
fn the_json_has_the_fields_of_the_contract() {
    let sandbox = crashed();
    sandbox.rankscope("./app");
    let json: serde_json::Value = serde_json::from_str(&sandbox.read("report.json")).unwrap();
    let (finding, stack) = (&json["findings"][0], &json["stacks"][0]);
    assert_eq!(
        (&json["format"], &finding["kind"], &finding["ranks"]),
        (&1.into(), &"segfault".into(), &"0".into())
    );
    assert!(
        finding["summary"].is_string()
            && ["evidence", "advice", "related", "variables"].iter().all(|it| finding[it].is_array())
    );
    for place in [&finding["location"], &stack["frames"][0]] {
        assert!(place["file"].as_str().unwrap().ends_with("/nested.c"));
        assert_eq!(
            (&place["line"], &place["function"]),
            (&sandbox.line_of("nested.c", "@store").into(), &"store".into())
        );
    }
}

#[test]
fn a_saved_report_shows_without_its_sources() {
    let sandbox = crashed();
    sandbox.run("rankscope run -o saved.json -o saved.txt ./app");
    let shown = sandbox.sh("rm app nested.c; rankscope report saved.json");
    assert_eq!(shown, sandbox.read("saved.txt"));
    assert!(shown.contains("= value; // @store") && !shown.contains('\x1b'), "{shown}");
    sandbox.sh("rankscope report saved.json -o copy.json && cmp saved.json copy.json");
}

#[test]
fn without_output_only_a_failure_leaves_a_file() {
    let sandbox = crashed();
    assert_eq!(sandbox.sh("rankscope run true; ls -A | grep -c rankscope; true"), "0\n");
    let run = sandbox.run("rankscope run ./app; rankscope report rankscope-*.json");
    assert!(run.stderr.contains("full report: rankscope-") && run.stdout.contains("null pointer"), "{run}");
}

#[test]
fn a_bad_output_is_refused_before_the_job_starts() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("mkdir folder.json");
    for (output, words) in [
        ("absent/r.json", "cannot write"),
        ("folder.json", "cannot write"),
        ("/proc/r.txt", "cannot write"),
        ("r.pdf", ".json or .txt"),
    ] {
        let run = sandbox.run(&format!("rankscope run --output {output} touch started"));
        assert!(run.status == 2 && run.stderr.contains(words) && !sandbox.path("started").exists(), "{run}");
    }
    assert!(sandbox.run("rankscope run").stderr.contains("help: put the launch line"));
}

#[test]
fn a_bad_report_gets_a_clear_error() {
    let sandbox = Sandbox::with(&[]);
    let cases = [
        ("{\"format\": 1, \"find", "is not a report"),
        ("{}", "no `format`"),
        ("{\"format\": 99}", "a newer one"),
        ("{\"format\": 1, \"stacks\": [{\"ranks\": \"7-2\"}]}", "not a set of ranks"),
    ];
    for (text, words) in cases {
        sandbox.write("bad.json", text);
        let run = sandbox.run("rankscope report bad.json");
        assert!(run.status == 2 && run.stderr.contains(words), "{run}");
    }
}

#[test]
fn reports_of_format_1_still_open() {
    let kept = [
        ("format-1.json", ["rank 11 of 16 crashed", "MPI_Allreduce"]),
        ("format-1-deadlock.json", ["waits for tag 71", "sent, and not received"]),
        ("format-1-gpu.json", ["failed an assertion on the GPU", "H100"]),
        ("format-1-heap.json", ["just past the end of `cells`", "leaked 300 bytes"]),
        ("format-1-memcheck.json", ["never set", "read a freed block"]),
        ("format-1-profile.json", ["massif, bytes at the peak", "blunders.c"]),
        ("format-1-stacks.json", ["sleep (process 57)", "nanosleep"]),
        ("format-1-trace.json", ["12 visits by ranks 0-11", "rank = 7"]),
    ];
    for (name, words) in kept {
        let sandbox = Sandbox::with(&[&format!("../reports/{name}")]);
        let shown = sandbox.sh(&format!("rankscope report {name} -o again.json; rankscope report {name}"));
        assert!(words.iter().all(|it| shown.contains(it)), "{shown}");
        let read = |name| serde_json::from_str::<serde_json::Value>(&sandbox.read(name)).unwrap();
        assert_eq!(read("again.json"), read(name));
    }
}

#[test]
fn a_page_of_format_1_still_gives_its_whole_report() {
    let sandbox = Sandbox::with(&["../reports/format-1-page.html.xz", "../reports/format-1-trace.json"]);
    sandbox.sh("xz --decompress *.xz && rankscope report format-1-page.html -o again.json");
    let read = |name| serde_json::from_str::<serde_json::Value>(&sandbox.read(name)).unwrap();
    assert_eq!(read("again.json"), read("format-1-trace.json"));
}

//! The verdict quotes the message with which a program has given up, however C's library has written it.

use crate::support::Sandbox;
use rankscope_model::Kind;

const CELLS: &str = "Error: cells 1 2 3 4 5 6 7 8 overlap at 0.1 0.2 0.3 0.4 0.5 0.6 0.7 0.8 0.9 2.5: \
    Numerical argument out of domain";
const MESH: &str = "FATAL: no mesh";

#[test]
fn formatted_messages_are_quoted_and_stay_as_they_are() {
    let sandbox = Sandbox::with(&["run/complain.c"]);
    let ways = [
        ("fprintf", Some(CELLS)),
        ("printf-lines", Some(CELLS)),
        ("printf", Some(CELLS)),
        ("printf-lost", Some(CELLS)),
        ("puts-lines", Some(MESH)),
        ("in-parts", Some(MESH)),
        ("fprintf-early", None),
        ("printf-early", None),
    ];
    for flags in ["-U_FORTIFY_SOURCE", "-O2 -D_FORTIFY_SOURCE=2"] {
        sandbox.sh(&format!("cc -g {flags} complain.c -o app"));
        for (how, message) in ways {
            let (run, alone) =
                (sandbox.rankscope(&format!("./app {how}")), sandbox.run(&format!("./app {how}")));
            let quotes =
                run.blames(Kind::Exit, "0").cause().evidence.iter().find(|it| it.contains("had written"));
            assert_eq!(quotes.cloned(), message.map(|it| format!("it had written \"{it}\"")), "{how}: {run}");
            assert!(run.stdout == alone.stdout && run.stderr.starts_with(&alone.stderr), "{how}: {run}");
        }
    }
}

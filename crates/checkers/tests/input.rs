//! What the readers make of input that is cut short, damaged or made up.

use std::path::Path;

use proptest::prelude::*;
use rankscope_checkers::{Namer, Suppressions, profiles, sanitizer, valgrind};
use rankscope_inspect::ownership::UserCode;
use rankscope_inspect::{Binaries, Context, Target};
use rankscope_model::checker::Checker;
use rankscope_model::{Frame, Kind, Location, Owner, Rank};

/// Pieces of each format, which lead deeper into a reader than random bytes would.
const PIECES: &str = "<error>|</error>|<kind>Race</kind>|<what>|</what>|<stack>|</stack>|<frame>|</frame>|<ip>0x|\
    <auxwhat>Address 0x1 is |</auxwhat>|==1==ERROR: AddressSanitizer: |WARNING: ThreadSanitizer: data race|\
    : runtime error: |Direct leak of |#0 |0x| in |(a+0x|)|:| is located | of size |[|, |<== Memory access at offset |\
    SUMMARY: |\nsnapshot=|mem_heap_B=|\nn0: |\n n1: |events: Ir|positions:|\nfn=|\nfl=|(1)|calls=|+|-|*|{|}|...|\
    Memcheck:Leak|fun:|src:|18446744073709551615|4294967295|7|é| |\n|\n";

fn any_text() -> impl Strategy<Value = String> {
    let pieces = prop::sample::select(PIECES.split('|').collect::<Vec<_>>());
    prop::collection::vec(pieces, 0..60).prop_map(|pieces| pieces.concat())
}

proptest! {
    #[test]
    fn no_text_breaks_a_reader(text in any_text(), is_whole: bool) {
        let target = Target::without_memory(&Context::new(&[], &[]), Vec::new(), "app");
        let code = UserCode::find("app", None, &[]);
        let namer = Namer { target: &target, code: &code, folder: "/nowhere", ages: Default::default() };
        let (errors, length) = valgrind::errors(text.as_bytes(), Checker::Helgrind);
        let contents = sanitizer::read(text.as_bytes(), is_whole);
        prop_assert!(length.max(contents.length) <= text.len());
        errors.into_iter().chain(contents.errors).for_each(|told| drop(told.named(&namer)));
        for tool in ["massif", "dhat", "callgrind"] {
            let profiles = profiles::read(tool, "file", &text, Rank(0), &namer);
            prop_assert!(profiles.iter().all(|it| it.lines.iter().all(|line| line.spread.sum <= it.total.sum)));
        }
        drop(Suppressions::default().add(Path::new("file"), &text));
    }
}

#[test]
fn a_report_that_is_still_being_written_is_read_once_and_whole() {
    let log = b"a.c:3:1: runtime error: division by zero\n    #0 0x10 in f a.c:3\n    #1 0x20 in main a.c:9\n\n\
                ==1==ERROR: AddressSanitizer: attempting double-free on 0x60\n    #0 0x30 in g a.c:5\n\nSUMMARY: x\n";
    for cut in 0..log.len() {
        let first = sanitizer::read(&log[..cut], false);
        let rest = sanitizer::read(&log[first.length..], true);
        let depths: Vec<_> = first.errors.iter().chain(&rest.errors).map(|it| it.stack.len()).collect();
        assert_eq!(depths, [2, 1], "cut at {cut}");
    }
}

#[test]
fn a_variable_that_thread_sanitizer_cannot_name_has_no_name() {
    for name in ["<null>", "??"] {
        let log =
            format!("WARNING: ThreadSanitizer: data race\n  Location is global '{name}' at 0x0 (app+0x40)\n");
        let object = sanitizer::read(log.as_bytes(), true).errors.remove(0).error.object;
        assert_eq!(object.map(|it| it.name), Some(None));
    }
}

#[test]
fn suppressions_in_utf16_or_with_marks_become_plain_text() {
    let units = || "\u{feff}{\r\né\r\n".encode_utf16();
    let (little, big) = (units().flat_map(u16::to_le_bytes), units().flat_map(u16::to_be_bytes));
    for bytes in [little.collect(), big.collect(), Vec::from("\u{feff}{\r\n\u{feff}é\r\n")] {
        assert_eq!(rankscope_checkers::suppressions::plain_text(&bytes), "{\r\né\r\n".as_bytes());
    }
}

#[test]
fn suppressions_match_from_the_innermost_frame_outwards() {
    let frame = |function: &str, owner| {
        let location = Location {
            function: Some(function.to_owned()),
            file: Some("/src/grid.c".to_owned()),
            line: Some(12),
            ..Location::default()
        };
        Frame { location, owner, ..Frame::default() }
    };
    let stack = [frame("strdup", Owner::Runtime), frame("name", Owner::User), frame("main", Owner::User)];
    let hides = |kind, lines: &str| {
        let mut suppressions = Suppressions::default();
        suppressions.add(Path::new("file"), &format!("{{\nname\n{}\n}}", lines.replace(' ', "\n"))).unwrap();
        suppressions.hide(kind, &stack, &Binaries::new(&[]))
    };
    assert!(hides(Kind::Leak, "Memcheck:Leak fun:malloc fun:strdup fun:name fun:main fun:__libc_start_main"));
    assert!(hides(Kind::Leak, "Helgrind,Memcheck:Leak ... fun:m*n"));
    assert!(hides(Kind::HeapOverflow, "Memcheck:Addr4 src:grid.c:12"));
    assert!(!hides(Kind::HeapOverflow, "Memcheck:Addr4 src:grid.c:13"));
    assert!(!hides(Kind::Leak, "Memcheck:Leak fun:malloc fun:main"));
    assert!(!hides(Kind::Leak, "Memcheck:Leak match-leak-kinds:reachable fun:name"));
    assert!(!hides(Kind::UseAfterFree, "Memcheck:Param write(buf) fun:name"));
}

//! Why Valgrind could not check a program.

use crate::finding::subject;
use rankscope_model::checker::{Cause, Obstacle};
use rankscope_model::units::{Bytes, file_name};
use rankscope_model::{Finding, Kind, Observation, RankSet};

/// By the first byte that is no prefix.
fn instruction_family(bytes: &[u8]) -> &'static str {
    match bytes.iter().find(|it| ![0x66, 0x67, 0xf2, 0xf3, 0x2e, 0x3e, 0x64, 0x65].contains(it)) {
        Some(0x62) => "an AVX-512 instruction",
        _ => "an instruction",
    }
}

pub fn explain_obstacle(
    Obstacle { program, cause }: &Obstacle,
    ranks: &RankSet,
    seen: &Observation,
) -> Finding {
    let name = file_name(program);
    let (summary, advice) = match cause {
        Cause::TooLarge(bytes) => (
            format!("Valgrind cannot load {name}, whose static arrays take {}, so it ran unchecked", Bytes(*bytes)),
            "Valgrind has room for about 1.3 GB: make the largest arrays allocatable or smaller, or use --check \
             memory or -fsanitize=address"
                .to_owned(),
        ),
        Cause::Static => (
            format!("Valgrind cannot check {name}, which is linked statically, so it ran unchecked"),
            "link it without -static".to_owned(),
        ),
        Cause::Sanitized => (
            format!("Valgrind cannot run {name}, which was built with a sanitizer, so only that checked it"),
            "build it without -fsanitize, or leave the option out: a sanitizer's reports become findings anyway".to_owned(),
        ),
        Cause::UnknownInstruction(bytes) => (
            format!("Valgrind stopped {name} at {} that it does not know", instruction_family(bytes)),
            "build it and its libraries for an older processor, as with -march=x86-64-v3 or -mno-avx512f, or use \
             --check memory or -fsanitize=address"
                .to_owned(),
        ),
        Cause::UnreadableDebugInfo => (
            format!("Valgrind cannot read the debug info of {name} or of one of its libraries, and ended it"),
            "compile with -gdwarf-4, or use a newer Valgrind".to_owned(),
        ),
        Cause::GaveUp(words) => (
            format!("Valgrind gave up on {name}: {words}"),
            "mend any error that it found before; else try fewer ranks with --check-ranks, or a newer Valgrind".to_owned(),
        ),
        Cause::NoProgram => (
            "no program ran under Valgrind, so nothing was checked".to_owned(),
            "see that --check-ranks names ranks of this job; a command in /usr/bin is checked only if it uses MPI, \
             OpenMP or Fortran, or is the first word after `--`"
                .to_owned(),
        ),
    };
    let mut finding = Finding {
        kind: if matches!(cause, Cause::UnknownInstruction(_)) {
            Kind::IllegalInstruction
        } else {
            Kind::LaunchFailure
        },
        ranks: ranks.clone(),
        summary,
        check: Some("valgrind".to_owned()),
        advice: vec![advice],
        ..Finding::default()
    };
    finding.evidence.extend((seen.size > 1).then(|| format!("this concerns {}", subject(ranks, seen))));
    if let Cause::UnknownInstruction(bytes) = cause {
        let bytes: Vec<String> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        finding.evidence.push(format!("its bytes start with {}", bytes.join(" ")));
    }
    finding
}

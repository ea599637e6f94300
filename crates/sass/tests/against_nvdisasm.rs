//! Holds our reading of real code against `nvdisasm`'s own chart of the registers that each instruction writes.
//! `RANKSCOPE_TEST_CUBINS` names a folder of other cubins to try.

mod support;

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use rankscope_sass::{Instruction, Register};

/// A chart has a column for each kind of register in use, with a mark for each register after a count.
fn written(chart: &str, kinds: &[String]) -> BTreeSet<Register> {
    let mut registers = BTreeSet::new();
    for (column, kind) in chart.split('|').skip(1).zip(kinds) {
        let marks = column.trim_start().trim_start_matches(|it: char| it.is_ascii_digit()).chars().skip(1);
        for (number, _) in (0..=255).zip(marks).filter(|(_, mark)| matches!(mark, '^' | 'x')) {
            registers.insert(match kind.as_str() {
                "GPR" => Register::General(number),
                "PRED" => Register::Predicate(number),
                "UGPR" => Register::Uniform(number),
                _ => Register::UniformPredicate(number),
            });
        }
    }
    registers
}

#[test]
fn every_instruction_of_real_code_is_understood() {
    let own = support::unpacked("tests/recorded/cubins.tar.xz");
    let folder =
        std::env::var_os("RANKSCOPE_TEST_CUBINS").map_or(own.path().join("cuda13"), std::path::PathBuf::from);
    let (mut complaints, mut opcodes, mut count) = (BTreeMap::new(), BTreeSet::new(), 0);
    for cubin in support::files_in(&folder, "cubin") {
        let output =
            Command::new(support::nvdisasm()).args(["-c", "-lrm", "narrow"]).arg(&cubin).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let mut kinds = Vec::new();
        for (code, chart) in
            String::from_utf8_lossy(&output.stdout).lines().filter_map(|it| it.rsplit_once("// "))
        {
            if chart.contains("GPR") {
                kinds = chart.split('|').skip(1).map(|kind| kind.trim().to_string()).collect();
            }
            if !code.trim_start().starts_with("/*") {
                continue;
            }
            let instruction = Instruction::parse(code).unwrap_or_else(|| panic!("cannot parse {code}"));
            let mut complain =
                |about: String| _ = complaints.entry(about).or_insert(instruction.text.clone());
            let (ours, theirs) = (instruction.writes().iter().copied().collect(), written(chart, &kinds));
            // The chart gives a call what its function writes.
            if !theirs.is_subset(&ours) && instruction.opcode != "CALL" {
                complain(format!("{} {:?} writes more", instruction.opcode, instruction.modifiers));
            }
            for part in instruction.explain(None) {
                if part.meaning.contains("not known here") || part.meaning.contains("not among") {
                    let name: String = part.part.chars().filter(|it| !it.is_ascii_digit()).collect();
                    complain(format!("{} {name} is not explained", instruction.opcode));
                }
            }
            opcodes.insert(instruction.opcode);
            count += 1;
        }
    }
    assert!(complaints.is_empty(), "{complaints:#?}");
    println!("{count} instructions, {} opcodes: {opcodes:?}", opcodes.len());
    assert!(opcodes.len() > 80, "only {opcodes:?}");
}

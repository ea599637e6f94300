//! Listing functions, and explaining their instructions.

mod support;

use std::os::unix::fs::PermissionsExt;

use proptest::prelude::*;
use rankscope_sass::{Disassembler, Instruction, Listing, ListingError, Register, Replay, exception};

/// NVIDIA's tables for Turing, Ampere, Ada and Hopper.
const OPCODES: &str = "FADD FADD32I FCHK FFMA32I FFMA FMNMX FMUL FMUL32I FSEL FSET FSETP FSWZADD MUFU HADD2 HADD2_32I \
    HFMA2 HFMA2_32I HMMA HMNMX2 HMUL2 HMUL2_32I HSET2 HSETP2 DADD DFMA DMMA DMUL DSETP BMMA BMSK BREV FLO IABS IADD \
    IADD3 IADD32I IDP IDP4A IMAD IMMA IMNMX IMUL IMUL32I ISCADD ISCADD32I ISETP LEA LOP LOP3 LOP32I POPC SHF SHL SHR \
    VABSDIFF VABSDIFF4 VHMNMX VIADD VIADDMNMX VIMNMX VIMNMX3 F2F F2I I2F I2I I2IP I2FP F2IP FRND MOV MOV32I MOVM PRMT \
    SEL SGXT SHFL PLOP3 PSETP P2R R2P FENCE LD LDC LDG LDGDEPBAR LDGMC LDGSTS LDL LDS LDSM STSM ST STG STL STS STAS \
    SYNCS MATCH QSPC ATOM ATOMS ATOMG RED REDAS REDG CCTL CCTLL ERRBAR MEMBAR CCTLT R2UR REDUX S2UR UBMSK UBREV \
    UCGABAR_ARV UCGABAR_WAIT UCLEA UF2FP UFLO UIADD3 UIMAD UISETP ULDC ULEA ULEPC ULOP ULOP3 ULOP32I UMOV UP2UR UPLOP3 \
    UPOPC UPRMT UPSETP UR2UP USEL USETMAXREG USGXT USHF USHL USHR VOTEU BGMMA HGMMA IGMMA QGMMA WARPGROUP \
    WARPGROUPSET UBLKCP UBLKPF UBLKRED UTMACCTL UTMACMDFLUSH UTMALDG UTMAPF UTMAREDG UTMASTG TEX TLD TLD4 TMML TXD TXQ \
    SUATOM SULD SURED SUST ACQBULK BMOV BPT BRA BREAK BRX BRXU BSSY BSYNC CALL CGAERRBAR ELECT ENDCOLLECTIVE EXIT JMP \
    JMX JMXU KILL NANOSLEEP PREEXIT RET RPCMOV RTT WARPSYNC YIELD B2R BAR CS2R DEPBAR GETLMEMBASE LEPC NOP PMTRIG R2B \
    S2R SETCTAID SETLMEMBASE VOTE";

fn explained(text: &str, replay: Option<&Replay>) -> Vec<String> {
    let parts = Instruction::parse(text).unwrap().explain(replay);
    parts.into_iter().map(|it| format!("{}: {}", it.part, it.meaning)).collect()
}

#[test]
fn every_opcode_has_a_meaning() {
    for opcode in OPCODES.split_whitespace() {
        assert!(!explained(opcode, None)[0].contains("not among"), "{opcode}");
    }
    assert!(explained("UTCHMMA.NEW R0", None).concat().contains("not among those of sm_75 to sm_90"));
}

#[test]
fn call_abs_noinc_is_explained() {
    let mut replay = Replay::default();
    replay.registers = vec![(Register::General(6), Some(0xc9e0_0400)), (Register::General(7), Some(0x7f32))];
    assert_eq!(
        explained("=> 0x7f32d77add00 <_Z5limitPfi+1024>:\tCALL.ABS.NOINC R6", Some(&replay)),
        [
            "CALL: calls a function",
            ".ABS: the address is absolute, not a distance within this code",
            ".NOINC: the hardware's count of nested calls is not raised; nothing is pushed, and the compiler has \
             put the return address in registers",
            "R6: the function: registers R6 and R7 (held 0x7f32c9e00400)",
        ]
    );
}

#[test]
fn guards_types_and_addresses_are_explained() {
    assert_eq!(
        explained("/*00a0*/ @!P0 LDG.E.S8 R4, [R2.U32+UR4+-0x10] ; /* 0x0000000402047981 */", None),
        [
            "@!P0: runs only where the predicate P0 is false",
            "LDG: loads from global memory",
            ".E: the address has 64 bits",
            ".S8: the value is a signed byte",
            "R4: receives the result: register R4",
            "[R2.U32+UR4+-0x10]: the source: global memory at R2, plus UR4 and UR5, minus 16",
        ]
    );
}

#[test]
fn cubins_of_cuda_12_and_13_are_listed_a_function_at_a_time() {
    let folder = support::unpacked("tests/recorded/cubins.tar.xz");
    for name in ["cuda12/variety_sm_75", "cuda12/variety_sm_80", "cuda13/variety_sm_90a"] {
        let cubin = std::fs::read(folder.path().join(format!("{name}.cubin"))).unwrap();
        let listing = support::disassembler().list_function(&cubin, "chosen").unwrap();
        let at = |opcode: &str| listing.instructions().iter().find(|it| it.opcode == opcode).unwrap().address;
        assert!(listing.instructions().len() < 50, "{name}");
        // Without the jump's table, the code before it could have run again.
        let written = listing.written_between(at("BRX"), at("STG")).unwrap();
        assert!(!written.contains(&Register::STACK_POINTER), "{name}: {written:?}");
        assert_eq!(listing.written_between(at("STG"), at("BRX")), None, "{name}");
    }
}

#[test]
fn bad_input_gets_an_error_that_says_what_is_wrong() {
    let folder = support::unpacked("tests/recorded/cubins.tar.xz");
    let cubin = std::fs::read(folder.path().join("cuda13/variety_sm_86.cubin")).unwrap();
    for length in (0..cubin.len() / 2).step_by(997) {
        assert!(matches!(support::disassembler().list(&cubin[..length], 0), Err(ListingError::NoCode)));
    }
    let old = folder.path().join("nvdisasm");
    assert!(matches!(Disassembler::at(old.clone()), Err(ListingError::NotAProgram(_))));
    std::fs::write(&old, "#!/bin/sh\necho \"nvdisasm fatal   : Value '$2' is not defined\" >&2; exit 1")
        .unwrap();
    std::fs::set_permissions(&old, std::fs::Permissions::from_mode(0o755)).unwrap();
    // Another test's child may still hold the file open for writing, between its `fork` and its `exec`.
    let attempts =
        std::iter::repeat_with(|| Disassembler::at(old.clone()).unwrap().list(&cubin, 0).err().unwrap());
    let error = attempts.take(1000).find(|error| !matches!(error, ListingError::CannotRun { .. })).unwrap();
    assert!(error.to_string().ends_with("could not list the code: Value 'SM86' is not defined"), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
    #[test]
    fn no_text_makes_it_panic(
        guard in "(@!?U?P[0-9T] )?",
        opcode in prop::sample::select(OPCODES.split_whitespace().collect::<Vec<_>>()),
        modifiers in "(\\.(64|128|E|HI|WIDE|X|64x999x16|16816|F64|é)){0,3}",
        operands in "( [-!~|]?(U?[RP](Z|T|[0-9]{1,3})|0x[0-9a-f]{1,17}|(c\\[0x0\\]|desc\\[UR4\\])?\\[R25[0-9](\\.64|\\.X4)?\\+-?0x8000000000000000\\]|\\PC{0,4}),?){0,7}",
    ) {
        let line = format!("/*0*/ {guard}{opcode}{modifiers}{operands}");
        if let Some(listing) = Listing::parse(&line, 90) {
            let instruction = &listing.instructions()[0];
            prop_assert!(instruction.explain(None).len() > instruction.modifiers.len());
            prop_assert!(!instruction.fault(14, None).is_empty());
            prop_assert!(listing.written_between(0, 0).is_some());
        }
    }
}

#[test]
fn only_registers_that_exist_have_names() {
    assert_eq!(
        ["r254", "up6"].map(Register::named),
        [Register::General(254), Register::UniformPredicate(6)].map(Some)
    );
    assert_eq!(["r255", "p7", "p9", "up200", "r", "%r1"].map(Register::named), [None; 6]);
}

#[test]
fn faults_are_worded_from_the_instruction() {
    let cases = [
        ("ST.E.64 desc[UR4][R8.64], R4", 4, "8-byte write to an invalid address"),
        ("LDS.U8 R0, [R2.X4]", 5, "1-byte read outside the block's shared memory"),
        ("STL.128 [R1+0x10], R4", 5, "stack overflow (16-byte write outside the thread's stack)"),
        ("REDG.E.ADD.F64.RN.STRONG.GPU desc[UR4][R2.64], R4", 6, "misaligned 8-byte atomic operation"),
        ("CALL.ABS.NOINC R6", 4, "call through a bad function pointer"),
        ("WARPSYNC R0", 4, "shuffle, vote or __syncwarp whose mask leaves out a lane that runs it"),
        ("BAR.SYNC 0x1, R0", 4, "barrier with an invalid number or count of threads"),
        ("CALL.REL.NOINC 0x100", exception::usual(35), "stack overflow in a call"),
        ("BPT.TRAP 0x1", 0, "trap"),
    ];
    for (text, exception, words) in cases {
        assert_eq!(Instruction::parse(text).unwrap().fault(exception, None), words);
    }
}

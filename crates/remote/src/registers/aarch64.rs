//! The registers of aarch64 as the protocol has them, from and to those of the kernel.

use std::ops::Range;
use std::sync::LazyLock;

use super::Packet;

pub const PC_IN_PACKET: usize = 32 * 8;
/// Where the packet's parts are in [`Loan::Registers`](rankscope_debug::Loan::Registers): x0 to the flags, the vector
/// registers with their two control registers, and the thread pointer.
const PARTS: [Range<usize>; 3] = [0..33 * 8 + 4, 35 * 8..35 * 8 + 520, 34 * 8..35 * 8];

pub static DESCRIPTION: LazyLock<String> = LazyLock::new(|| {
    let register = |name: &str, bits: u32, kind: &str| {
        format!("<reg name=\"{name}\" bitsize=\"{bits}\" type=\"{kind}\"/>")
    };
    let feature = |name: &str, inside: &[String]| {
        format!("<feature name=\"org.gnu.gdb.aarch64.{name}\">{}</feature>", inside.concat())
    };
    let general = (0..31).map(|index| register(&format!("x{index}"), 64, "int")).collect();
    let core = [
        general,
        register("sp", 64, "data_ptr"),
        register("pc", 64, "code_ptr"),
        register("cpsr", 32, "int"),
    ];
    let views = [("d", "ieee_double", 2), ("s", "ieee_single", 4), ("u", "uint64", 2), ("b", "uint8", 16)];
    let fpu = [
        views
            .map(|(name, element, count)| {
                format!("<vector id=\"v{name}\" type=\"{element}\" count=\"{count}\"/>")
            })
            .concat(),
        format!(
            "<union id=\"vector\">{}</union>",
            views.map(|(name, ..)| format!("<field name=\"{name}\" type=\"v{name}\"/>")).concat()
        ),
        (0..32).map(|index| register(&format!("v{index}"), 128, "vector")).collect(),
        register("fpsr", 32, "int"),
        register("fpcr", 32, "int"),
    ];
    [
        "<?xml version=\"1.0\"?><target version=\"1.0\"><architecture>aarch64</architecture><osabi>GNU/Linux</osabi>".to_owned(),
        feature("core", &core),
        feature("fpu", &fpu),
        feature("tls", &[register("tpidr", 64, "data_ptr")]),
        feature("pauth", &[register("pauth_dmask", 64, "int"), register("pauth_cmask", 64, "int")]),
        "</target>".to_owned(),
    ]
    .concat()
});

impl Packet {
    pub fn from_kernel(bytes: &[u8]) -> Option<Self> {
        let parts = PARTS.into_iter().map(|part| bytes.get(part)).collect::<Option<Vec<_>>>()?;
        // The two registers that end it tell GDB which bits of a return address are a signature. Those lie above
        // the addresses, and the stack pointer or the thread pointer is near the top of these.
        let word = |index: usize| Some(u64::from_le_bytes(*bytes.get(8 * index..)?.first_chunk()?));
        let width = (word(31)? | word(34)?).checked_ilog2().map_or(48, |top| top + 1).clamp(39, 48);
        let signature_bits: u64 = (1 << 55) - (1 << width);
        Some(Self([parts.concat(), signature_bits.to_le_bytes().repeat(2)].concat()))
    }

    pub fn store_in_kernel(&self, bytes: &mut [u8]) -> Option<()> {
        let mut rest = &self.0[..];
        for part in PARTS {
            let value = rest.split_off(..part.len())?;
            bytes.get_mut(part)?.copy_from_slice(value);
        }
        Some(())
    }
}

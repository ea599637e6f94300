//! The registers of x86-64 as the protocol has them, from and to those of the kernel.

use std::sync::LazyLock;

use super::Packet;

pub const PC_IN_PACKET: usize = 16 * 8;
const GENERAL_BYTES: usize = 27 * 8;

struct Register {
    name: String,
    feature: &'static str,
    kind: &'static str,
    size: usize,
    /// Where it is in [`Loan::Registers`](rankscope_debug::Loan::Registers), and its size there.
    source: (usize, usize),
}

/// In GDB's own order, which its recording takes for granted.
static ALL: LazyLock<Vec<Register>> = LazyLock::new(|| {
    let mut all = Vec::new();
    let mut add = |name: &str, feature, kind, size, source| {
        all.push(Register { name: name.to_owned(), feature, kind, size, source })
    };
    let names = "rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip".split(' ');
    for (name, word) in names.zip([10, 5, 11, 12, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16]) {
        let kind = match name {
            "rip" => "code_ptr",
            "rbp" | "rsp" => "data_ptr",
            _ => "int64",
        };
        add(name, "core", kind, 8, (8 * word, 8));
    }
    for (name, word) in "eflags cs ss ds es fs gs".split(' ').zip([18, 17, 20, 23, 24, 25, 26]) {
        add(name, "core", "int32", 4, (8 * word, 4));
    }
    (0..8).for_each(|index| {
        add(&format!("st{index}"), "core", "i387_ext", 10, (GENERAL_BYTES + 32 + 16 * index, 10))
    });
    let controls = [(0, 2), (2, 2), (4, 1), (12, 4), (8, 4), (20, 4), (16, 4), (6, 2)];
    for (name, (at, size)) in "fctrl fstat ftag fiseg fioff foseg fooff fop".split(' ').zip(controls) {
        add(name, "core", "int", 4, (GENERAL_BYTES + at, size));
    }
    (0..16).for_each(|index| {
        add(&format!("xmm{index}"), "sse", "vec128", 16, (GENERAL_BYTES + 160 + 16 * index, 16))
    });
    add("mxcsr", "sse", "int", 4, (GENERAL_BYTES + 24, 4));
    add("orig_rax", "linux", "int64", 8, (8 * 15, 8));
    add("fs_base", "segments", "int64", 8, (8 * 21, 8));
    add("gs_base", "segments", "int64", 8, (8 * 22, 8));
    all
});

pub static DESCRIPTION: LazyLock<String> = LazyLock::new(|| {
    let mut text = "<?xml version=\"1.0\"?><target version=\"1.0\">".to_owned();
    text += "<architecture>i386:x86-64</architecture><osabi>GNU/Linux</osabi>";
    for group in ALL.chunk_by(|a, b| a.feature == b.feature) {
        text += &format!("<feature name=\"org.gnu.gdb.i386.{}\">", group[0].feature);
        if group[0].feature == "sse" {
            let views = [
                ("v4_float", "ieee_single", 4),
                ("v2_double", "ieee_double", 2),
                ("v16_int8", "int8", 16),
                ("v4_int32", "int32", 4),
                ("v2_int64", "int64", 2),
            ];
            text.extend(views.map(|(name, element, count)| {
                format!("<vector id=\"{name}\" type=\"{element}\" count=\"{count}\"/>")
            }));
            text += "<union id=\"vec128\">";
            text.extend(views.map(|(name, ..)| format!("<field name=\"{name}\" type=\"{name}\"/>")));
            text += "<field name=\"uint128\" type=\"uint128\"/></union>";
        }
        text.extend(group.iter().map(|it| {
            format!("<reg name=\"{}\" bitsize=\"{}\" type=\"{}\"/>", it.name, 8 * it.size, it.kind)
        }));
        text += "</feature>";
    }
    text + "</target>"
});

/// The processor saves one bit for each x87 register, set if it is in use; GDB has two, both set if not.
fn widen_tags(bits: u8) -> [u8; 2] {
    (0..8)
        .fold(0_u16, |tags, index| tags | if bits >> index & 1 == 0 { 3 << (2 * index) } else { 0 })
        .to_le_bytes()
}

fn narrow_tags(tags: u16) -> u8 {
    (0..8).fold(0, |bits, index| bits | u8::from(tags >> (2 * index) & 3 != 3) << index)
}

impl Packet {
    pub fn from_kernel(bytes: &[u8]) -> Option<Self> {
        let mut packet = Vec::new();
        for Register { name, size, source: (at, length), .. } in ALL.iter() {
            let (value, end) = (bytes.get(*at..at + length)?, packet.len() + size);
            if name == "ftag" {
                packet.extend(widen_tags(value[0]))
            } else {
                packet.extend(value)
            }
            packet.resize(end, 0);
        }
        Some(Self(packet))
    }

    pub fn store_in_kernel(&self, bytes: &mut [u8]) -> Option<()> {
        let mut rest = &self.0[..];
        for Register { name, size, source: (at, length), .. } in ALL.iter() {
            let (value, place) = (rest.split_off(..*size)?, bytes.get_mut(*at..at + length)?);
            match name.as_str() {
                "ftag" => place[0] = narrow_tags(u16::from_le_bytes([value[0], value[1]])),
                _ => place.copy_from_slice(&value[..*length]),
            }
        }
        Some(())
    }
}

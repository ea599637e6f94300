//! Where the registers of the PTX code live, instruction by instruction. The debug info names only those.

use std::collections::HashMap;

use gimli::Reader as _;
use rankscope_sass::Register;

use super::Reader;

/// Where 32 bits or fewer are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    Register(Register),
    /// The lower or the upper 16 bits of a register.
    Half(Register, bool),
    /// In local memory, at this distance from where a general register points.
    Spilled(u8, u16),
}

impl Home {
    /// The top byte is a class. Call frame information numbers registers in the same way.
    pub fn decode(place: u64) -> Option<Self> {
        let number = place & 0xff_ffff;
        let (whole, half, is_upper) =
            (u8::try_from(number).ok(), u8::try_from(number / 2).ok(), number % 2 == 1);
        Some(match place >> 24 {
            2 => Self::Register(Register::Predicate(whole?)),
            4 => Self::Half(Register::General(half?), is_upper),
            5 => Self::Register(Register::General(whole?)),
            7 => Self::Spilled((number >> 16) as u8, number as u16),
            9 => Self::Register(Register::UniformPredicate(whole?)),
            11 => Self::Register(Register::Uniform(whole?)),
            _ => return None,
        })
    }
}

struct Entry {
    /// Counts words from the low end.
    piece: u32,
    place: u32,
    /// The offset of the instruction that puts it there, and that of the last one to find it there.
    start: u32,
    end: u32,
}

/// Of one function.
pub struct RegisterMap {
    entries: HashMap<Vec<u8>, Vec<Entry>>,
}

impl RegisterMap {
    pub fn read(mut section: Reader, function: &str) -> Self {
        let mut entries = HashMap::<_, Vec<_>>::new();
        let mut scan = || -> gimli::Result<()> {
            while entries.is_empty() {
                let is_wanted = section.read_null_terminated_slice()?.slice() == function.as_bytes();
                for _ in 0..section.read_u32()? {
                    let (piece, name) = (section.read_u32()?, section.read_null_terminated_slice()?.slice());
                    let (place, start, end) = (section.read_u32()?, section.read_u32()?, section.read_u32()?);
                    if is_wanted {
                        entries.entry(name.to_vec()).or_default().push(Entry { piece, place, start, end });
                    }
                }
            }
            Ok(())
        };
        // The scan ends with an error at the section's end.
        let _ = scan();
        Self { entries }
    }

    /// The homes of a register's pieces just before the instruction at `offset` runs.
    pub fn homes(&self, name: &str, offset: u64) -> Option<Vec<Home>> {
        const MOST_PIECES: u32 = 4;
        let own = self.entries.get(name.as_bytes())?;
        let offset = u32::try_from(offset).ok()?;
        let home = |piece| {
            let of_piece = || own.iter().filter(move |it| it.piece == piece);
            // An entry also starts where a branch arrives, with the value in place already.
            let goes_on =
                |it: &Entry| of_piece().any(|earlier| earlier.place == it.place && earlier.end < it.start);
            let holds =
                |it: &&Entry| offset <= it.end && (it.start < offset || it.start == offset && goes_on(it));
            Home::decode(
                of_piece().filter(holds).max_by_key(|it| (it.start < offset, it.start))?.place.into(),
            )
        };
        (0..=own.iter().map(|it| it.piece).max()?.min(MOST_PIECES - 1)).map(home).collect()
    }
}

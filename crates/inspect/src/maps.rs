//! What is mapped where in a target.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub offset: u64,
    pub inode: u64,
    /// A file's path, a name such as `[heap]`, or empty.
    pub path: String,
    pub deleted: bool,
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = fields.next()?.split_once('-')?;
        let (permissions, offset, _device, inode) =
            (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
        let path = fields.next().unwrap_or("").trim_start();
        Some(Self {
            start: hex(start)?,
            end: hex(end)?,
            readable: permissions.contains('r'),
            writable: permissions.contains('w'),
            executable: permissions.contains('x'),
            offset: hex(offset)?,
            inode: inode.parse().ok()?,
            path: path.trim_end_matches(" (deleted)").to_owned(),
            deleted: path.ends_with(" (deleted)"),
        })
    }

    pub fn is_file(&self) -> bool {
        self.path.starts_with('/')
    }

    pub fn size(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }
}

/// Invariant: sorted by address.
#[derive(Clone, Debug, Default)]
pub struct Maps(Vec<Mapping>);

impl Maps {
    pub fn new(mut mappings: Vec<Mapping>) -> Self {
        mappings.sort_by_key(|mapping| mapping.start);
        Self(mappings)
    }

    /// From the text of `/proc/PID/maps`.
    pub fn parse(text: &str) -> Self {
        Self::new(text.lines().filter_map(Mapping::parse).collect())
    }

    pub fn all(&self) -> &[Mapping] {
        &self.0
    }

    /// The mappings that start at or below `address`, and those above it.
    pub fn split_at(&self, address: u64) -> (&[Mapping], &[Mapping]) {
        self.0.split_at(self.0.partition_point(|mapping| mapping.start <= address))
    }

    /// The last address that is mapped, or 0.
    pub fn highest(&self) -> u64 {
        self.all().last().map_or(0, |mapping| mapping.end.saturating_sub(1))
    }

    pub fn at(&self, address: u64) -> Option<&Mapping> {
        self.split_at(address).0.last().filter(|mapping| address < mapping.end)
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.at(address).is_some_and(|mapping| mapping.executable)
    }
}

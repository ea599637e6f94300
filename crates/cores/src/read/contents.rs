//! A core's bytes. A compressed one is unpacked into a sparse file without a name.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rankscope_inspect::elf::open_regular;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use super::CoreError;

const CHUNK: usize = 64 * 1024;

pub struct Contents {
    pub file: File,
    pub length: u64,
    /// How much room its unpacked copy takes.
    pub scratch_bytes: u64,
    /// What was wrong with the compressed stream.
    pub damage: Option<String>,
}

/// Reads all frames of a zstd stream, and gives what it has decoded even if the stream breaks off.
struct Zstd {
    input: BufReader<File>,
    frame: Option<FrameDecoder>,
    is_broken: bool,
}

impl Read for Zstd {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(frame) = &mut self.frame {
                while frame.can_collect() == 0 && !frame.is_finished() {
                    let one_block = BlockDecodingStrategy::UptoBlocks(1);
                    if frame.decode_blocks(&mut self.input, one_block).is_err() {
                        // The decoder holds megabytes back until it has seen a last block and a checksum.
                        const EMPTY_LAST_BLOCK: &[u8] = &[1, 0, 0, 0, 0, 0, 0];
                        self.is_broken = true;
                        frame
                            .decode_blocks(EMPTY_LAST_BLOCK, BlockDecodingStrategy::All)
                            .map_err(io::Error::other)?;
                    }
                }
                let (stated, actual) = match frame.read(buffer)? {
                    0 if self.is_broken => return Err(io::Error::other("a block cannot be decoded")),
                    0 => (frame.get_checksum_from_data(), frame.get_calculated_checksum()),
                    length => return Ok(length),
                };
                if stated.is_some() && stated != actual {
                    return Err(io::Error::other("wrong checksum"));
                }
            }
            self.frame = None;
            if self.input.fill_buf()?.is_empty() {
                return Ok(0);
            }
            let mut frame = FrameDecoder::new();
            match frame.reset(&mut self.input) {
                Ok(()) => self.frame = Some(frame),
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => self.input.seek_relative(length.into())?,
                Err(error) => return Err(io::Error::other(error)),
            }
        }
    }
}

/// The decoder reports an end after each frame.
struct Lz4(lz4_flex::frame::FrameDecoder<BufReader<File>>);

impl Read for Lz4 {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.0.read(buffer)?;
            if length > 0 || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(length);
            }
        }
    }
}

/// `None` if the file is not compressed.
pub fn decoder(file: &File) -> io::Result<Option<Box<dyn Read>>> {
    let mut magic = [0; 6];
    file.read_at(&mut magic, 0)?;
    let input = BufReader::new(file.try_clone()?);
    Ok(Some(match magic {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(Zstd { input, frame: None, is_broken: false })
        }
        [0x04, 0x22, 0x4d, 0x18, ..] | [0x02, 0x21, 0x4c, 0x18, ..] => {
            Box::new(Lz4(lz4_flex::frame::FrameDecoder::new(input)))
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0] => Box::new(lzma_rust2::XzReader::new(input, true)),
        _ => return Ok(None),
    }))
}

/// By `e_type`, in either byte order.
fn starts_a_core(start: &[u8]) -> bool {
    start.starts_with(b"\x7fELF") && matches!(start.get(16..18), Some([4, 0] | [0, 4]))
}

impl Contents {
    pub fn open(path: &Path) -> Result<Self, CoreError> {
        let file = open_regular(path)?;
        let length = file.metadata()?.len();
        if length == 0 {
            return Err(CoreError::Empty);
        }
        let Some(decoder) = decoder(&file)? else {
            let contents = Self { file, length, scratch_bytes: 0, damage: None };
            return if starts_a_core(&contents.bytes(0, 64)) {
                Ok(contents)
            } else {
                Err(CoreError::NotACore)
            };
        };
        Self::unpack(decoder)
    }

    fn unpack(mut decoder: Box<dyn Read>) -> Result<Self, CoreError> {
        let file = tempfile::tempfile().map_err(CoreError::NoRoom)?;
        let mut contents = Self { file, length: 0, scratch_bytes: 0, damage: None };
        let mut chunk = Vec::with_capacity(CHUNK);
        loop {
            chunk.clear();
            contents.damage =
                decoder.by_ref().take(CHUNK as u64).read_to_end(&mut chunk).err().map(|it| it.to_string());
            if contents.length == 0 && !starts_a_core(&chunk) {
                return Err(contents.damage.map_or(CoreError::NotACore, CoreError::BadCompression));
            }
            if chunk.iter().any(|&byte| byte != 0) {
                contents.file.write_all_at(&chunk, contents.length).map_err(CoreError::NoRoom)?;
                contents.scratch_bytes += chunk.len() as u64;
            }
            contents.length += chunk.len() as u64;
            if chunk.len() < CHUNK || contents.damage.is_some() {
                contents.file.set_len(contents.length).map_err(CoreError::NoRoom)?;
                return Ok(contents);
            }
        }
    }

    /// Returns how many bytes the file has there.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let length = self.length.saturating_sub(offset).min(buffer.len() as u64) as usize;
        self.file.read_exact_at(&mut buffer[..length], offset).map_or(0, |()| length)
    }

    /// As many of the `length` bytes as the file has. The caller bounds `length`.
    pub fn bytes(&self, offset: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; self.length.saturating_sub(offset).min(length) as usize];
        let length = self.read(offset, &mut bytes);
        bytes.truncate(length);
        bytes
    }
}
